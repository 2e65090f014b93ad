"""Checks of flags' values. Each gives the value's one spelling, or says what it takes."""

import math
import re
from collections.abc import Callable

from sweep.errors import SweepError, choose

Speller = Callable[[str], str]


def one_of(*choices: str) -> Speller:
    return lambda text: choose("value", text, choices)


def whole_number(low: int = 0, high: int = 2**31 - 1) -> Speller:
    def spell(text: str) -> str:
        if not re.fullmatch(r"[0-9]{1,18}", text) or not low <= int(text) <= high:
            raise SweepError(f"It takes a whole number from {low} to {high}.")
        return str(int(text))

    return spell


def positive_number(text: str) -> str:
    if not 0 < (number := _number(text)) < math.inf:
        raise SweepError("It takes a number above 0, such as 1000.")
    return repr(number).removesuffix(".0")


def share(text: str) -> str:
    if not 0 <= (number := _number(text)) <= 1:
        raise SweepError("It takes a number from 0 to 1, such as 0.5.")
    return f"{abs(number):g}"


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def on_or_off(text: str) -> str:
    """ONNX Runtime compares with "1", so it would read "true" as off."""
    meaning = {"0": "0", "1": "1", "false": "0", "true": "1", "off": "0", "on": "1"}
    if text.lower() not in meaning:
        raise SweepError("It takes 0 or 1.")
    return meaning[text.lower()]


def matching(pattern: str, expected: str) -> Speller:
    def spell(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise SweepError(f"It takes {expected}.")
        return text

    return spell


def free_text(text: str) -> str:
    if len(text) > 1000 or not text.isprintable():
        raise SweepError("It takes one line of printable text, of at most 1000 characters.")
    return text
