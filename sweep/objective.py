"""What a run minimizes."""

from sweep.documents import Word


class Objective(Word):
    LATENCY = "latency"
    CPU = "cpu"
    """Processor time for a run, over all threads."""
    MEMORY = "memory"
    """The peak of the process that holds the session."""
    STARTUP = "startup"
    """The time to create the session."""
    SIZE = "size"
    """Of the model's files."""
    ENERGY = "energy"
    """For a run, over the idle machine."""

    @property
    def noun(self) -> str:
        return {self.CPU: "processor time", self.STARTUP: "start-up time"}.get(self, self.value)
