"""The public functions that sweep, tune and compare. Their keywords are the commands' options."""

from collections.abc import Sequence
from typing import Any

from sweep.lab.loop import execute
from sweep.lab.order import make_order
from sweep.lab.request import COMPARE, RUN, TUNE, Request, shows_options
from sweep.results.records import Results
from sweep.study.task import Progress
from sweep.workspace import PathLike


def perform(request: Request, progress: Progress | None = None) -> Results:
    return execute(make_order(request), progress or Progress())


@shows_options
def run(catalog: PathLike | None = None, **options: Any) -> Results:
    """Sweep a catalog or some models, as `sweep run` does, and return the results document.

    A model that cannot be swept has an `error` in its cell. Bad arguments raise SweepError.
    """
    return perform(Request.of(RUN, options, catalog=catalog))


@shows_options
def tune(models: PathLike | Sequence[PathLike] = (), **options: Any) -> Results:
    """Search for the fastest configuration within the accuracy limits, as `sweep tune` does.

    Ctrl-C ends the search, and the results so far are returned with `run.complete` false.
    """
    return perform(Request.of(TUNE, options, models=models))


@shows_options
def compare(models: Sequence[PathLike], **options: Any) -> Results:
    """Time models against the first of them, as `sweep compare` does. `flags` apply to all."""
    return perform(Request.of(COMPARE, options, models=models))
