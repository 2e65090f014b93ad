"""How a run is going: a bar on a terminal, plain lines in a log."""

import sys
from datetime import datetime
from typing import Any, Self, TextIO

from tqdm import tqdm

from sweep.errors import printable
from sweep.report.streams import forgiving
from sweep.results.records import Cell
from sweep.results.wording.text import plural
from sweep.study.task import Progress
from sweep.targets.device import State

_BAR = "{percentage:3.0f}%|{bar:16}| {elapsed}, {remaining} left  {desc}"
_LOG_INTERVAL_S = 30.0
_FULLEST = 0.99
"""Confirming sessions can follow even the last cell, so the bar goes away before it is full."""


class Bar(Progress):
    """One unit a cell. Where stderr is a file, it draws twice a minute."""

    def __init__(self) -> None:
        self._bar: tqdm[Any] | None = None
        self._done = 0

    def start(self, cells: int) -> None:
        self._bar = tqdm(
            total=max(1, cells),
            bar_format=_BAR,
            leave=False,
            dynamic_ncols=True,
            smoothing=0,
            miniters=0,
            mininterval=0.5 if sys.stderr.isatty() else _LOG_INTERVAL_S,
        )

    def stage(self, label: str) -> None:
        if self._bar is not None:
            self._bar.set_description_str(printable(label), refresh=sys.stderr.isatty())

    def advance(self, share: float) -> None:
        if self._bar is not None:
            position = min(self._done + share, _FULLEST * (self._bar.total or 1))
            self._bar.update(max(0.0, position - self._bar.n))

    def finish(self, cell: Cell) -> None:
        if cell.device is None or cell.device.state is not State.ABSENT:
            self.advance(1.0)
            self._done += 1

    def say(self, message: str) -> None:
        tqdm.write(printable(message), file=sys.stderr)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class Stages(Progress):
    """One line on a terminal that says what is being done, for work of unknown length."""

    def __enter__(self) -> Self:
        self._line: tqdm[Any] = tqdm(bar_format="{elapsed}  {desc}", leave=False, disable=None)
        return self

    def __exit__(self, *_: object) -> None:
        self._line.close()

    def stage(self, label: str) -> None:
        self._line.set_description_str(printable(label))

    def say(self, message: str) -> None:
        tqdm.write(printable(message), file=sys.stderr)


class Log(Progress):
    """A line for each stage, with its time."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = forgiving(stream)

    def start(self, cells: int) -> None:
        self.say(f"Sweeping {plural(cells, 'cell')}")

    def stage(self, label: str) -> None:
        self.say(label)

    def finish(self, cell: Cell) -> None:
        self.say(f"{cell.model} on {cell.target}: {cell.error or f'done in {cell.wall_s:.0f} s'}")

    def say(self, message: str) -> None:
        stamp = datetime.now().astimezone().isoformat(timespec="seconds")
        print(stamp, printable(message), file=self._stream, flush=True)
