"""The user's real inputs, in any form, as files that workers read, split three ways."""

from sweep.workload.samples.load import SamplesArgument, load_samples
from sweep.workload.samples.store import Samples

__all__ = ["Samples", "SamplesArgument", "load_samples"]
