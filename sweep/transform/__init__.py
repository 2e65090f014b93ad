"""From flags to a file: the registry, the rewrites and the quantizer."""
