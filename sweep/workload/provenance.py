"""Where the inputs of a measurement came from."""

from sweep.documents import Word


class Provenance(Word):
    SAMPLES = "samples"
    INPUTS = "inputs"
    """One set of the user's."""
    GENERATED = "generated"
