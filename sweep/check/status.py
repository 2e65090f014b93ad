"""What became of a trial."""

from sweep.documents import Word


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


FAULTS = (Status.WRONG_OUTPUT, Status.FAILED, Status.CRASHED, Status.TIMEOUT)
