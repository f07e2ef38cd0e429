"""The GEMM family under `torch.ops.wavec`. Importing this package registers it."""

import importlib

import wrapt

from wavec.kernels.streamk.launch import routes
from wavec.kernels.streamk.pytorch import calls

routes.through_torch = calls.choose_route
# DTensor takes a second to import, so its rules wait for a program that uses it.
wrapt.register_post_import_hook(lambda _: importlib.import_module(f"{__name__}.sharding"), "torch.distributed.tensor")
wrapt.register_post_import_hook(lambda _: importlib.import_module(f"{__name__}.flops"), "torch.utils.flop_counter")
