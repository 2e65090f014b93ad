"""About how long a cell takes, for the budget and for a dry run."""

from sweep.protocol import Protocol

PROCESS_S = 0.4
_CHECK_RUNS = 30
"""Building, loading and hashing a variant take about as long as this many of its runs."""
_EMULATED_RUNS = 500
"""The same for compiling it twice and running it once on the HTP emulator."""
_CLOSE_CALL_SESSIONS = 3
"""The extra sessions that a trial which changes nothing takes on average, where it gets any."""


def timing_s(protocol: Protocol, run_ms: float, candidates: int) -> float:
    """The sessions that every candidate gets, each at its full length."""
    return candidates * protocol.sessions * _session_s(protocol, run_ms)


def _session_s(protocol: Protocol, run_ms: float) -> float:
    return PROCESS_S + protocol.session_s(max(run_ms, 1e-3))


def cell_s(protocol: Protocol, cpu_run_ms: float, trials: int, preflight: bool) -> float:
    """With the CPU's latency for every target's, no trial a no-op and none to confirm."""
    runs = _EMULATED_RUNS if preflight else _CHECK_RUNS
    checks_s = (trials + 1) * (PROCESS_S + runs * cpu_run_ms / 1000)
    if preflight:
        return checks_s
    settling = trials and protocol.settles_close_calls(max(cpu_run_ms, 1e-3))
    sessions = protocol.sessions + (_CLOSE_CALL_SESSIONS if settling else 0)
    return checks_s + (trials + 2) * sessions * _session_s(protocol, cpu_run_ms)
