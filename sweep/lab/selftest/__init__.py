"""`sweep doctor --self-test`: whether what sweep assumes of a device holds on this machine."""
