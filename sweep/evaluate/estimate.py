"""From a compiler's cycles to a range of milliseconds. It is an estimate, and never a verdict."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from sweep import cache
from sweep.device.job import Job
from sweep.device.supervisor import Worker
from sweep.evaluate.candidate import Estimate
from sweep.evaluate.compiled import before_compiling
from sweep.evaluate.inspector import Inspector
from sweep.evaluate.placement import Placement
from sweep.evaluate.setup import Model, Setup
from sweep.files import write_atomic
from sweep.graph.load import read_graph
from sweep.graph.traits import traits
from sweep.targets.target import Rates

_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")
_PROFILED_RUNS = 3
_PROCESSORS_DIFFER = 3.0
"""The factor by which the device's processor may be slower or faster than this one."""


def in_milliseconds(
    rates: Rates, cycles: int, quantized: bool, partitions: int = 1, on_cpu_ms: float = 0
) -> Estimate:
    crossings_ms, millions = rates.crossing_ms * max(0, partitions - 1), cycles / 1e6
    device_ms = crossings_ms + millions * (rates.quantized_ms if quantized else rates.float_ms)
    # Where the estimate cannot tell, the quantized model leads: it is the smaller one.
    hoped_ms = millions * (rates.quantized_at_best_ms if quantized else rates.float_ms)
    return Estimate(
        cycles,
        low_ms=device_ms / rates.spread + on_cpu_ms / _PROCESSORS_DIFFER,
        high_ms=device_ms * rates.spread + on_cpu_ms * _PROCESSORS_DIFFER,
        rank_ms=crossings_ms + hoped_ms + on_cpu_ms,
    )


def estimate_of(
    setup: Setup, inspector: Inspector, job: Job, cycles: int, placement: Placement
) -> Estimate:
    assert setup.target.cycles
    quantized = traits(read_graph(job.model)).quantized_activations
    fallen = {op: n for op, n in placement.fallback_ops.items() if op not in _CONVERSIONS}
    on_cpu_ms = _time_on_cpu_ms(setup.model, inspector, job, fallen) if fallen else 0
    rates = setup.target.cycles.rates
    return in_milliseconds(rates, cycles, quantized, placement.partitions, on_cpu_ms)


def _time_on_cpu_ms(
    model: Model, inspector: Inspector, job: Job, fallen: Mapping[str, int]
) -> float:
    """Nodes may have no names, so of each operator the slowest count as those that fall back."""

    def make(folder: Path) -> None:
        with cache.scratch() as scratch, Worker(job.runtime, inspector.log) as worker:
            profiled = replace(before_compiling(job), profile=scratch / "profile")
            worker.ask("load", inspector.timeout_s, job=profiled.to_json())
            worker.ask("time", inspector.timeout_s, lead_in=_PROFILED_RUNS, count=0, limit_s=0)
            trace = Path(worker.ask("end_profile", inspector.timeout_s))
            events = json.loads(trace.read_text(encoding="utf-8", errors="replace"))
        times_us: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for event in (each for each in events if each["name"].endswith("_kernel_time")):
            times_us[event["args"]["op_name"]][event["name"]].append(event["dur"])
        slowest = (sorted(map(min, times_us[op].values()))[-n:] for op, n in fallen.items())
        write_atomic(folder / "ms.json", json.dumps(sum(map(sum, slowest)) / 1000))

    # By the model and not the variant, so that noise cannot part two with the same fallback.
    folder = cache.entry("fallback", cache.key(model.content, model.inputs_key, fallen), make)
    return float(json.loads((folder / "ms.json").read_text(encoding="utf-8")))
