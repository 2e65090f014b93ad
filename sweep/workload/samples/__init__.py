"""The user's real inputs, in any form, as files that workers read, split three ways."""

from sweep.documents import Word


class Provenance(Word):
    """Where the inputs of a measurement came from."""

    SAMPLES = "samples"
    INPUTS = "inputs"
    """One set of the user's."""
    GENERATED = "generated"
