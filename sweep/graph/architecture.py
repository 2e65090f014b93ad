"""The classes of model that the analyzer tells apart, and that a finding may speak of."""

from sweep.documents import Word


class Architecture(Word):
    HYBRID = "hybrid"
    TRANSFORMER = "transformer"
    CNN = "cnn"
    OTHER = "other"
