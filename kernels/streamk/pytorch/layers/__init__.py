"""torch's layers on wavec. Saved models refer to the names here."""

import torch

from wavec.kernels.streamk.pytorch.layers import causal  # noqa: F401, for a converted model that is unpickled
from wavec.kernels.streamk.pytorch.layers.stand_ins import stand_in

Linear = stand_in(torch.nn.Linear)
