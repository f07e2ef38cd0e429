"""The stream-K GEMM."""

from wavec.kernels.streamk.config import GemmConfig
from wavec.kernels.streamk.gemm import matmul

__all__ = ["GemmConfig", "matmul"]
