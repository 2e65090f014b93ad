"""The words for a trial: sweep's own names, what became of it, and whose fault that was."""

from sweep.documents import Word

BASELINE = "baseline"
CONTROL = "control"
SAFE_BASELINE = "safe_baseline"
"""Stands in for a baseline that an optimizer breaks: the same, with that optimizer held off."""


class Status(Word):
    TIMED = "timed"
    ESTIMATED = "estimated"
    SKIPPED = "skipped"
    NO_OP = "no_op"
    WRONG_OUTPUT = "wrong_output"
    FAILED = "failed"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    UNAVAILABLE = "unavailable"
    PLANNED = "planned"


RAN = (Status.TIMED, Status.ESTIMATED)
FAULTS = (Status.WRONG_OUTPUT, Status.FAILED, Status.CRASHED, Status.TIMEOUT)


class Origin(Word):
    """Only `flag` says anything about a flag, and only `model` about a baseline."""

    FLAG = "flag"
    MODEL = "model"
    DEVICE = "device"
    MACHINE = "machine"
    SWEEP = "sweep"
