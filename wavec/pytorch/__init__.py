"""Kernels as PyTorch ops."""

# First and by itself: importing torch registers the shipped ops, which need the modules below.
import torch  # noqa: F401

from wavec.pytorch.embedding import embed_kernels
from wavec.pytorch.kernel_ops import register

__all__ = ["embed_kernels", "register"]
