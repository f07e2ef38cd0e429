"""Pictures of a sweep's results."""

import io
import textwrap
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.style
import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure, SubFigure

from wavec.bench.harness.results import Results, ranking_seconds
from wavec.bench.harness.shape import Shape, one_line
from wavec.bench.harness.space import DEFAULT, by
from wavec.bench.harness.table import basis, peer_ratios
from wavec.kernels.streamk.config import SCHEDULES, Choice, Tile
from wavec.kernels.streamk.ownership import Stint, stints
from wavec.kernels.streamk.problem import count_tiles
from wavec.runtime.files import write_atomically
from wavec.targets.amdgpu import GPUS

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a name may hold dollar signs
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}
_BLUE, _ORANGE, _GREEN, _INK = "#0072b2", "#d55e00", "#009e73", "#222222"
_SHADES = {False: ("#9ecae1", "#6baed6", "#4292c6"), True: ("#fdd0a2", "#fdae6b", "#fd8d3c")}
_LINES = {"data-parallel": (_ORANGE, "o"), "hybrid": (_BLUE, "s"), "streamk": (_GREEN, "^")}
_MOST_SHAPES, _MOST_CONFIGS, _MOST_TILES = 150, 100, 20_000  # past which a picture cannot be read
_MOST_NUMBERED, _LEAST_TEETH, _NAME_WIDTH = 16, 4, 36


def render(draw: Callable[[], Figure | None]) -> bytes:
    """A PNG in the project's style, whatever the user's settings are. It is empty if there was nothing to draw."""
    image = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]):
        if (figure := draw()) is not None:
            figure.savefig(image, format="png", dpi=130, metadata={"Software": None})
    return image.getvalue()


def _save(folder: Path, name: str, draw: Callable[[], Figure | None]) -> list[Path]:
    if not (image := render(draw)):
        return []
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(path := folder / f"{name}.png", image)
    return [path]


def _short(text: str) -> str:
    text = one_line(text)
    return text if len(text) <= _NAME_WIDTH else f"{text[: _NAME_WIDTH - 1]}…"


def _name(shape: Shape) -> str:
    return f"{_short(shape.name)}  {shape.sizes} {shape.dtype} {shape.layout}".strip()


def _panel(size: tuple[float, float], title: str, detail: str) -> tuple[Figure, SubFigure]:
    figure = Figure(size)
    figure.suptitle(title, fontsize=11, weight="bold")
    panel = figure.add_subfigure(figure.add_gridspec()[0])
    panel.suptitle("\n".join(textwrap.fill(line, int(size[0] * 14)) for line in detail.splitlines()), fontsize=9)
    return figure, panel


def _part(shown: int, total: int, what: str) -> str:
    return f" Only the first {shown} of {total} {what} are drawn." if shown < total else ""


def draw_configs(results: Results) -> Figure | None:
    """Each config's speed on each shape, as a share of that shape's best."""
    every = list(dict.fromkeys(row.label for row in results.rows if not row.peer))
    shapes, labels = list(results.by_shape)[:_MOST_SHAPES], every[:_MOST_CONFIGS]
    if not labels:
        return None
    cut = _part(len(shapes), len(results.by_shape), "shapes") + _part(len(labels), len(every), "configs")
    size = max(8, 4.6 + 0.38 * len(labels)), 2.9 + 0.3 * len(shapes)
    figure, panel = _panel(size, "Each config's speed, as a share of the best", f"{basis(results)}.{cut}")
    axes, shares = panel.subplots(), np.full((len(shapes), len(labels)), np.nan)
    for y, shape in enumerate(shapes):
        best = results.best(shape)
        for row in results.by_shape[shape]:
            if row.peer or row.label not in labels:
                continue
            x = labels.index(row.label)
            style: dict[str, Any] = {"fontsize": 6.5, "color": _ORANGE}
            if best and row.status == "ok":
                shares[y, x] = share = ranking_seconds(best) / ranking_seconds(row)
                style = {"fontsize": 7, "color": "white" if share > 0.6 else _INK, "weight": 700 if share == 1 else 400}
            axes.text(
                x, y, f"{shares[y, x]:.2f}" if row.status == "ok" else row.status, ha="center", va="center", **style
            )
    edges = (np.arange(len(each) + 1) - 0.5 for each in (labels, shapes))
    cells = axes.pcolormesh(*edges, shares, cmap="YlGnBu", vmin=0, vmax=1, edgecolors="white", linewidth=0.6)
    axes.set_xticks(range(len(labels)), map(_short, labels), rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(shapes)), map(_name, shapes))
    axes.invert_yaxis()
    axes.tick_params(length=0, labelsize=8)
    axes.spines[:].set_visible(False)
    panel.colorbar(cells, pad=0.01, fraction=0.02, ticks=[0, 0.5, 1])
    return figure


def draw_peers(results: Results) -> Figure | None:
    """The best config's speed, and the default's, over the best peer's."""
    best, default = peer_ratios(results), peer_ratios(results, DEFAULT)
    if not (shapes := list(best)[:_MOST_SHAPES]):
        return None
    detail = f"{basis(results)}.{_part(len(shapes), len(best), 'shapes')}"
    figure, panel = _panel((9, 2 + 0.3 * len(shapes)), "Speed over the best peer's", detail)
    axes, places = panel.subplots(), range(len(shapes))
    axes.barh(places, [best[shape] for shape in shapes], 0.62, color="#8fc1e0", label="best config")
    if default:
        axes.plot([default.get(shape, np.nan) for shape in shapes], places, "D", color=_INK, ms=4, label="default")
    axes.axvline(1, color=_ORANGE, label="best peer")
    axes.set_yticks(places, map(_name, shapes))
    axes.set(ylim=(len(shapes) - 0.5, -0.5), xlim=(0, 1.08 * max(1, *best.values())), xlabel="above 1, wavec is faster")
    notes = [f"{best[shape]:.2f} of {peer.label}" for shape in shapes if (peer := results.best_peer(shape))]
    right = axes.secondary_yaxis("right")
    right.set_yticks(places, notes)
    right.tick_params(length=0)
    right.spines[:].set_visible(False)
    axes.grid(axis="x")
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def _growing(results: Results) -> list[Shape]:
    """The longest run of shapes that differ only in M."""
    runs: dict[object, dict[int, Shape]] = defaultdict(dict)
    for shape in results.by_shape:
        runs[shape.problem[1:], shape.layout][shape.m] = shape
    return [shape for _, shape in sorted(max(runs.values(), key=len, default={}).items())]


def draw_sawtooth(results: Results) -> Figure | None:
    """The speed of each schedule's best config as M grows."""
    shapes, scale = _growing(results), 1e12 if results.target in GPUS else 1e9
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    choices = set()
    for shape in shapes:
        for row in results.ranked(shape):
            if row.choice and shape.m not in curves[row.choice.schedule]:
                curves[row.choice.schedule][shape.m] = shape.flops / ranking_seconds(row) / scale
                choices.add((row.choice.tile, row.choice.workgroups))
    if len(shapes) < _LEAST_TEETH or len(curves) < 2:
        return None
    first, ((tile, workgroups), *others) = shapes[0], choices
    configs = "each schedule's best config" if others else f"tile {by(tile)} on {workgroups} workgroups"
    detail = f"{basis(results)}.\nN = {first.n}, K = {first.k}, {first.dtype} {first.layout}, {configs}."
    figure, panel = _panel((8.5, 4.6), "Data-parallel against stream-K as M grows", detail)
    axes = panel.subplots()
    for schedule in filter(curves.__contains__, SCHEDULES):
        colour, marker = _LINES[schedule]
        axes.plot(*zip(*curves[schedule].items(), strict=True), color=colour, marker=marker, ms=3.5, label=schedule)
    unit = f"{'estimated ' * results.estimated}{'TFLOP/s' if scale == 1e12 else 'GFLOP/s'}"
    axes.set(xlabel="M", ylabel=unit, xlim=(0, None), ylim=(0, None))
    axes.grid(axis="y")
    axes.legend(loc="lower right")
    return figure


def _draw_stints(axes: Any, work: Sequence[Stint], steps: int, numbered: bool) -> None:
    colours, half = matplotlib.colormaps["Set3"], 0.4 if numbered else 0.5
    for split in (False, True):
        chosen = [stint for stint in work if (stint.stop - stint.start < steps) == split]
        spans = [(stint.begins, stint.begins + stint.stop - stint.start, stint.workgroup) for stint in chosen]
        boxes = [[(x0, y - half), (x1, y - half), (x1, y + half), (x0, y + half)] for x0, x1, y in spans]
        # Rows that are too thin for a hatch and a number show by their hue whether they are split.
        faces = [colours(s.tile % colours.N) if numbered else _SHADES[split][s.tile % 3] for s in chosen]
        outline: dict[str, Any] = {"edgecolors": "#555555", "linewidths": 0.6 if numbered else 0}
        axes.add_collection(
            PolyCollection(boxes, facecolors=faces, hatch="//" if split and numbered else None, **outline)
        )
        for stint, (x0, x1, y) in zip(chosen, spans, strict=True) if numbered else ():
            if (x1 - x0) * 30 >= axes.get_xlim()[1]:
                backing = {"facecolor": colours(stint.tile % colours.N), "linewidth": 0, "pad": 1}
                axes.text((x0 + x1) / 2, y, stint.tile, ha="center", va="center", fontsize=8, bbox=backing)


def draw_ownership(shape: Shape, tile: Tile, workgroups: int) -> Figure | None:
    """Each workgroup's iterations in the order that it does them, under each schedule."""
    tiles, steps = count_tiles(shape.problem, tile)
    if max(tiles, workgroups) > _MOST_TILES:
        return None
    numbered, longest = workgroups <= _MOST_NUMBERED, -(-tiles // workgroups) * steps
    key = "Each colour is a tile.\nA hatched" if numbered else "Each shade is a tile, whole if blue.\nAn orange"
    detail = (
        f"{shape.sizes} in {tiles} tiles of {by(tile)}, on {workgroups} workgroups. "
        f"{key} tile is split, and the last of its workgroups to arrive adds up the parts."
    )
    size = 10, 1.9 + 0.36 * workgroups if numbered else 5.5
    figure, panel = _panel(size, "Which workgroup owns which iterations", detail)
    for axes, schedule in zip(panel.subplots(1, len(SCHEDULES), sharey=True), SCHEDULES, strict=True):
        work = list(stints(tiles, steps, Choice(tile, schedule, workgroups)))
        end = max(stint.begins + stint.stop - stint.start for stint in work)
        axes.set(xlim=(0, longest * 1.02), ylim=(workgroups - 0.5, -0.5), xlabel="K iterations done")
        _draw_stints(axes, work, steps, numbered)
        axes.axvline(end, color=_INK, linewidth=1.5)
        axes.set_title(f"{schedule}: {end} iterations, {tiles * steps / (end * workgroups):.0%} busy", fontsize=9)
        axes.locator_params(integer=True, min_n_ticks=1)
    panel.axes[0].set_ylabel("workgroup")
    return figure


def _first_ownership(results: Results) -> Figure | None:
    """With its best tile, for the first shape on which the schedules differ, if there is one."""
    cases = [
        (shape, best.choice.tile, max(best.choice.workgroups, results.units))
        for shape in results.by_shape
        if (best := results.best(shape)) and best.choice
    ]
    cases.sort(key=lambda case: count_tiles(case[0].problem, case[1])[0] % case[2] == 0)
    figures = (draw_ownership(*case) for case in cases)
    return next(filter(None, figures), None)


def plot_sawtooth(results: Results, folder: Path) -> list[Path]:
    return _save(folder, "sawtooth", lambda: draw_sawtooth(results))


def plot_ownership(shape: Shape, tile: Tile, workgroups: int, folder: Path) -> list[Path]:
    return _save(folder, "ownership", lambda: draw_ownership(shape, tile, workgroups))


def plot_results(results: Results, folder: Path) -> list[Path]:
    return [
        *_save(folder, "configs", lambda: draw_configs(results)),
        *_save(folder, "peers", lambda: draw_peers(results)),
        *_save(folder, "ownership", lambda: _first_ownership(results)),
        *plot_sawtooth(results, folder),
    ]
