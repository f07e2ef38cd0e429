"""A fused epilogue of one's own, and a mixture of experts in one launch, on NumPy arrays."""

import numpy as np

import wavec as wv
from wavec.kernels.streamk import grouped_matmul, matmul

random = np.random.default_rng(0)
x, experts = random.standard_normal((100, 64)), random.standard_normal((4, 64, 32))


def soft_cap(total, bias, cap):
    return cap * wv.tanh((total + bias) / cap)


bias = random.standard_normal(32)
capped = matmul(x, experts[0], epilogue=soft_cap, operands=(bias, 5.0))
np.testing.assert_allclose(capped, 5 * np.tanh((x @ experts[0] + bias) / 5), atol=1e-12)
print(f"soft-capped logits lie within {np.abs(capped).max():.3f}")

sizes = np.array([30, 0, 69, 1])
routed = grouped_matmul(x, experts, sizes.cumsum())
np.testing.assert_allclose(routed, np.einsum("tk,tkn->tn", x, experts.repeat(sizes, axis=0)), atol=1e-12)
print(f"groups of {sizes.tolist()} rows give {routed.shape}")
