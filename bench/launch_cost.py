"""What a warm call costs on the CPU beside `torch.mm`, and what 10,000 calls on changing shapes leave behind.

python -m wavec.bench.launch_cost
"""

import gc
import random
import statistics
from collections.abc import Callable

import psutil
import torch

from wavec.bench.timing import interleave, speed_ratios
from wavec.kernels.streamk import linear, matmul

_SIDE, _ROUNDS, _CALLS = 64, 7, 10_000


def _time_calls() -> None:
    a, b, out = torch.randn(3, _SIDE, _SIDE).unbind()
    left, right, bias = a.numpy(), b.numpy(), torch.randn(_SIDE)
    torch.testing.assert_close(matmul(a, b), a @ b)
    rivals: dict[str, Callable[[], object]] = {
        "torch.mm": lambda: torch.mm(a, b),
        "matmul": lambda: matmul(a, b),
        "matmul with out": lambda: matmul(a, b, out=out),
        "matmul of NumPy arrays": lambda: matmul(left, right),
        "torch.ops.wavec.matmul": lambda: torch.ops.wavec.matmul(a, b),
        "linear with a bias": lambda: linear(a, b, bias),
    }
    for run in rivals.values():
        run()  # compiles
    seconds = interleave(rivals, _ROUNDS)
    print(f"{_SIDE}x{_SIDE}x{_SIDE} in f32, {_ROUNDS} rounds: median and best time, and speed as a share of torch.mm's")
    for name, times in seconds.items():
        ratio, _, _ = speed_ratios(times, seconds["torch.mm"])
        print(f"  {name:24}{statistics.median(times) * 1e6:7.1f} us{min(times) * 1e6:7.1f} us{ratio:6.2f}")


def _watch_memory() -> None:
    chance, process, resident = random.Random(0), psutil.Process(), []
    for _ in range(4):
        for _ in range(_CALLS):
            m, n, k = (chance.randint(1, _SIDE) for _ in range(3))
            matmul(torch.ones(m, k), torch.ones(k, n))
        gc.collect()
        resident.append(process.memory_info().rss / 2**20)
    print(f"Resident MiB after each {_CALLS:,} calls on random shapes: {', '.join(f'{each:.1f}' for each in resident)}")


if __name__ == "__main__":
    torch.set_num_threads(1)  # wavec uses one at this size
    _time_calls()
    _watch_memory()
