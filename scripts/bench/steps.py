"""How often the history marks a step in seeded noise, and how often it finds a real one."""

import numpy as np

from sweep.results.steps import find_steps

SERIES, SD = 1000, 0.03


def noise(kind: str, nights: int, rng: np.random.Generator) -> np.ndarray:
    logs = rng.normal(0, SD, nights)
    if kind == "one night in 20 is 50% slower":
        logs += np.log(1.5) * (rng.random(nights) < 0.05)
    if kind == "each night keeps half of the last":
        for night in range(1, nights):
            logs[night] = 0.5 * logs[night - 1] + np.sqrt(0.75) * logs[night]
    return logs


def rates(kind: str, nights: int, series: int = SERIES) -> tuple[float, float]:
    """The share with any mark where nothing steps, and with one within a night of a 20% step."""
    rng, middle, false, found = np.random.default_rng(0), nights // 2, 0, 0
    for _ in range(series):
        values = np.exp(noise(kind, nights, rng))
        false += bool(find_steps(values.tolist()))
        values[middle:] *= 1.2
        found += any(abs(start - middle) <= 1 for start, _ in find_steps(values.tolist()))
    return false / series, found / series


if __name__ == "__main__":
    for kind in (
        "independent",
        "one night in 20 is 50% slower",
        "each night keeps half of the last",
    ):
        row = (f"{n}: {{:.1%}}, {{:.0%}}".format(*rates(kind, n)) for n in (10, 30, 100))
        print(f"{kind:35}", " | ".join(row))
