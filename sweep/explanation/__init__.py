"""Why a model behaves as it does, node by node: time, placement, error and change."""
