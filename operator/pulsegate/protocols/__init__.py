"""Protocols translate between a wire format and the registry, and do nothing else."""
