import csv
import json

import matplotlib
import numpy as np
import pytest
from matplotlib.text import Text

import wavec as wv
from wavec.bench.harness import Result, Results, Shape, plots
from wavec.kernels.streamk import GemmConfig, matmul
from wavec.kernels.streamk.config import SCHEDULES, Choice
from wavec.kernels.streamk.ownership import stints

TILE = (32, 32, 32)
NAMES = ["=SUM(A1:A9)", "@cmd", r"$\nonsense{$ 5% a_b", 'x, "y"\nz']
SHAPES = [Shape(100 * number, 50, 100, name=name) for number, name in enumerate(NAMES, 1)]


def made_up(estimated):
    def row(shape, label, seconds, **more):
        figures = {"estimated_seconds": seconds} if estimated else {"samples": (seconds, seconds, 2 * seconds)}
        return Result(shape, label, **figures, **more)

    rows = []
    for shape in SHAPES:
        rows.append(row(shape, "default", 4e-3, choice=Choice(TILE, "data-parallel", 3)))
        rows.append(row(shape, "-$quick^$", 1e-3, choice=Choice(TILE, "streamk", 3)))
        rows.append(Result(shape, "broken", status="wrong", reason="+1 off"))
        rows += [] if estimated else [row(shape, "NumPy", 3e-3, peer=True), row(shape, "torch", 2e-3, peer=True)]
    return Results("gfx942" if estimated else "avx2", 3, estimated, tuple(rows))


def test_csv_keeps_names_as_text(tmp_path):
    made_up(False).write_csv(tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(dict.fromkeys(row["name"] for row in rows)) == ["'=SUM(A1:A9)", "'@cmd", *NAMES[2:]]
    assert [(row["label"], row["rank"], row["seconds"], row["peer_ratio"]) for row in rows[:5]] == [
        ("'-$quick^$", "1", "0.001", "2.0"),
        ("default", "2", "0.004", "0.5"),
        ("torch", "", "0.002", "1.0"),
        ("NumPy", "", "0.003", str(2 / 3)),
        ("broken", "", "", ""),
    ]
    assert rows[4]["reason"] == "'+1 off"


def test_json_keeps_names_whole_and_estimates_apart(tmp_path):
    made_up(True).write_json(tmp_path / "out.json")
    document = json.loads((tmp_path / "out.json").read_text())
    first = document["results"][0]
    assert (document["basis"], first["name"], first["basis"]) == ("estimate", NAMES[0], "estimate")
    assert (first["estimated_seconds"], first["seconds"], first["gflops"]) == (1e-3, None, None)


def test_the_table_keeps_the_default_and_sums_up():
    table = made_up(False).table(top=1)
    assert table.count(" default ") == len(SHAPES)
    assert "best config's: geometric mean 0.25, worst 0.25" in table
    assert "best peer's: geometric mean 2.00, worst 2.00" in table


def test_plots_take_any_name_whatever_the_users_matplotlib_settings(tmp_path):
    with matplotlib.rc_context({"text.usetex": True}):
        paths = made_up(False).plot(tmp_path / "new")
    assert [path.stem for path in paths] == ["configs", "peers", "ownership", "sawtooth"]
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in paths)


@pytest.mark.parametrize("draw", [plots.draw_configs, plots.draw_sawtooth])
def test_a_plot_of_estimates_says_so(draw):
    assert any("Estimated for gfx942" in text.get_text() for text in draw(made_up(True)).findobj(Text))


def test_the_sawtooth_plots_each_schedules_speed():
    lines = {line.get_label(): line.get_ydata() for line in plots.draw_sawtooth(made_up(False)).axes[0].lines}
    np.testing.assert_allclose(lines["streamk"], [1, 2, 3, 4])
    np.testing.assert_allclose(lines["data-parallel"], [0.25, 0.5, 0.75, 1])


def test_nothing_measured_draws_nothing(tmp_path):
    assert Results("avx2", 2, False, (), interrupted=True).plot(tmp_path) == []


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_the_ownership_picture_splits_what_the_kernel_splits(schedule):
    tiles, steps, choice = 5, 4, Choice(TILE, schedule, 3)
    work = list(stints(tiles, steps, choice))
    covered = sorted((stint.tile, step) for stint in work for step in range(stint.start, stint.stop))
    assert covered == [(tile, step) for tile in range(tiles) for step in range(steps)]
    a, b = np.ones((32 * tiles, 32 * steps), np.float16), np.ones((32, 32 * steps), np.float16)
    with wv.simulate("gfx942") as simulation:
        matmul(a, b.T, out_dtype=wv.f32, config=GemmConfig(**choice._asdict()))
    parts = sum(stint.stop - stint.start < steps for stint in work)
    assert simulation.reports[0].global_bytes["store"] // (32 * 32 * 4) == tiles + parts
