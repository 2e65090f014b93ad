"""From a compiler's cycles to a range of milliseconds. It is an estimate, and never a verdict."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from sweep import cache
from sweep.device.job import Job
from sweep.device.supervisor import Worker
from sweep.evaluate.cached import cached_json
from sweep.evaluate.candidate import Estimate
from sweep.evaluate.compiled import before_compiling
from sweep.evaluate.inspector import Inspector
from sweep.evaluate.placement import Placement
from sweep.evaluate.setup import Model, Setup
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

    def measure() -> float:
        times_us = _node_times_us(inspector, before_compiling(job))
        return sum(sum(times_us.get(op, [])[-count:]) for op, count in fallen.items()) / 1000

    # By the model and not the variant, so that noise cannot part two with the same fallback.
    return float(cached_json("fallback", (model.content, model.inputs_key, fallen), measure))


def _node_times_us(inspector: Inspector, job: Job) -> dict[str, list[int]]:
    """By operator, the best time of each of its nodes, in rising order."""
    with cache.scratch() as scratch, Worker(job.runtime, inspector.log) as worker:
        ask = partial(worker.ask, timeout_s=inspector.timeout_s)
        ask("load", job=replace(job, profile=scratch / "profile").to_json())
        ask("time", lead_in=_PROFILED_RUNS, count=0, limit_s=0)
        events = json.loads(Path(ask("end_profile")).read_text(encoding="utf-8", errors="replace"))
    times_us: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for event in (each for each in events if each["name"].endswith("_kernel_time")):
        times_us[event["args"]["op_name"]][event["name"]].append(event["dur"])
    return {op: sorted(map(min, nodes.values())) for op, nodes in times_us.items()}
