"""Times wavec's GEMM on the CPU, with its default config, against the faster of its peers on each shape."""

import argparse
import functools
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from wavec.bench.harness.operands import Operands
from wavec.bench.harness.peers import library_peers
from wavec.bench.harness.shape import Shape
from wavec.bench.harness.shapes_file import read_shapes, suite
from wavec.bench.harness.turns import same_threads, take_turns
from wavec.bench.tables import WRONG, print_machine, print_table
from wavec.bench.timing import speed_ratios
from wavec.kernels.streamk import matmul


def selected(shape: Shape) -> bool:
    """From 10 MFLOP to 20 GFLOP, with operands that fit in 200 MB as f32."""
    return 10e6 <= shape.flops <= 20e9 and 4 * (shape.m + shape.n) * shape.k <= 200e6


def _rows(shapes: Sequence[Shape], rounds: int, ratios: dict[Shape, float]) -> Iterator[list[object]]:
    for shape in shapes:
        operands = Operands(shape)
        if operands.mistake(lambda a, b, out: matmul(a, b, out=out)):
            yield [shape.sizes, shape.layout, WRONG]
            continue
        peers = {name: make(operands) for name, make in library_peers(operands).items()}
        rivals = {"wavec": functools.partial(matmul, operands.a, operands.b, out=operands.out), **peers}
        seconds = defaultdict(list)
        for name, time in take_turns(rivals, rounds):
            seconds[name].append(time)
        speed = {name: shape.flops / statistics.median(times) / 1e9 for name, times in seconds.items()}
        peer = max(peers, key=speed.__getitem__)
        ratios[shape], least, most = speed_ratios(seconds["wavec"], seconds[peer])
        yield [
            shape.sizes,
            shape.layout,
            f"{speed['wavec']:.1f}",
            peer,
            f"{speed[peer]:.1f}",
            f"{ratios[shape]:.2f}",
            f"{least:.2f} to {most:.2f}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", metavar="SHAPES.csv", help="by default the suite named cpu")
    parser.add_argument("--dtype", nargs="+", default=["f32", "f16", "bf16"])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print_machine("torch", "numpy", "iree-base-compiler")
    with same_threads():
        for dtype in arguments.dtype:
            shapes = read_shapes(arguments.file, dtype=dtype) if arguments.file else suite("cpu", dtype=dtype)
            ratios: dict[Shape, float] = {}
            header = (dtype, "Layout", "wavec, GFLOP/s", "Peer", "Peer, GFLOP/s", "Speed ratio", "Range")
            print_table(header, _rows(list(filter(selected, shapes)), arguments.rounds, ratios))
            worst = min(ratios, key=ratios.__getitem__)
            print(
                f"{dtype}: geometric mean {statistics.geometric_mean(ratios.values()):.2f}, worst {ratios[worst]:.2f} ({worst})\n"
            )


if __name__ == "__main__":
    main()
