"""Whose fault a failure is."""

from sweep.documents import Word


class Origin(Word):
    """Only `flag` says anything about a flag, and only `model` about a baseline."""

    FLAG = "flag"
    MODEL = "model"
    DEVICE = "device"
    MACHINE = "machine"
    SWEEP = "sweep"
