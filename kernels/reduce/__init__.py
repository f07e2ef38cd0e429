"""Reductions over the last dimension."""

from wavec.kernels.reduce.rows import reduce

__all__ = ["reduce"]
