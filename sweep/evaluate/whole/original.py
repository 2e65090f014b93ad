"""Running the original workload, whose failure is never a flag's fault."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sweep.device.deadline import OutOfTime
from sweep.device.supervisor import FaultKind, WorkerFault
from sweep.errors import ModelError, SweepError
from sweep.workload.pipelines.layout import Kind, Layout
from sweep.workload.samples.store import place_of


@contextmanager
def blaming(layout: Layout, sample: Path | None, longest_s: float = 0.0) -> Iterator[None]:
    """`longest_s` is the most that a sample has taken. Without a sample, it is being loaded."""
    start, on = time.monotonic(), f" on {place_of(sample)}" if sample else ""
    try:
        yield
    except OutOfTime:
        is_own = layout.kind is Kind.OWN
        if is_own and (error := layout.function.stuck(time.monotonic() - start, longest_s, on)):
            raise error from None
        raise
    except WorkerFault as fault:
        raise _explained(layout, fault, on, time.monotonic() - start) from fault


def _explained(layout: Layout, fault: WorkerFault, on: str, waited_s: float) -> SweepError:
    reason = fault.reason.rstrip(".")
    if layout.kind is not Kind.OWN:
        fix = "Correct the sample, or leave it out" if on else "Check its files with onnx.checker"
        return ModelError(f"The original {layout.kind} job does not run{on}: {reason}. {fix}.")
    how = {
        FaultKind.FAILED: f"failed{on}: {reason}",
        FaultKind.TIMEOUT: f"had not returned after {waited_s:.0f} s{on}",
        FaultKind.CRASHED: f"crashed{on}: its process {fault.ending}",
    }
    return layout.function.blamed(how[fault.kind], ", and repeat. A search takes --resume")
