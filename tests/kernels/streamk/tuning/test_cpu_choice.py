"""The default config on a CPU."""

import itertools
import math
import random

import pytest

import wavec as wv
from wavec.kernels.streamk import GemmConfig
from wavec.kernels.streamk.config import SCHEDULES, Choice
from wavec.kernels.streamk.problem import Form, Problem, count_tiles
from wavec.kernels.streamk.tuning.choose import choose
from wavec.kernels.streamk.tuning.cost_cpu import finish_time
from wavec.kernels.streamk.tuning.extents import cut_evenly
from wavec.targets.cpu import AVX2


def problem(m, n, k):
    return Problem(m, n, k, wv.f32, wv.f32)


def pick(m, n, k, layout="nt", threads=2, **given):
    return choose(problem(m, n, k), AVX2, threads, GemmConfig(**given), Form(layout=layout))


def cut(choice, *shape):
    """The extents of the tiles, their count, and the steps of each."""
    extents = cut_evenly(problem(*shape), choice, Form(), AVX2)
    return extents[:2], *count_tiles(problem(*shape), extents)


@pytest.mark.parametrize(
    ("shape", "schedule", "workgroups", "size"),
    [
        ((300, 300, 512), "streamk", 8, (150, 160)),
        ((172, 172, 172), "data-parallel", 1, (174, 176)),
        ((172, 172, 172), "data-parallel", 2, (90, 176)),
        ((20, 256, 2048), "data-parallel", 4, (24, 64)),
        ((128, 128, 128), "data-parallel", 304, (66, 128)),
        ((2112, 2048, 64), "data-parallel", 2, (264, 256)),
    ],
)
def test_extents_are_even_and_only_idle_workgroups_make_them_smaller(shape, schedule, workgroups, size):
    assert cut(Choice((264, 256, 128), schedule, workgroups), *shape)[0] == size


def test_extents_fit_their_tile_and_no_workgroup_gets_more_tiles():
    chance = random.Random(0)
    for _ in range(500):
        tile, shape = (tuple(chance.randint(1, most) for _ in range(3)) for most in (300, 3000))
        choice = Choice(tile, chance.choice(SCHEDULES), chance.randint(1, 200))
        (height, width), count, _ = cut(choice, *shape)
        tiles, _ = count_tiles(problem(*shape), tile)
        assert 1 <= height <= tile[0] and 1 <= width <= tile[1]
        if choice.schedule == "data-parallel":
            assert tiles <= count <= max(tiles, choice.workgroups)
        elif shape[2] <= tile[2]:
            assert tiles <= count <= math.ceil(tiles / choice.workgroups) * choice.workgroups
        else:
            assert count == tiles


def test_an_edge_tile_costs_only_what_exists_of_it():
    whole, edge = (100 * 100 + 6 * 200) * 50, (10 * 100 + 6 * 110) * 50
    choice = Choice((100, 100, 25), "data-parallel", 2)
    assert finish_time(problem(110, 100, 50), choice, 1, 2) == whole
    assert finish_time(problem(110, 100, 50), choice, 1, 1) == pytest.approx(1.15 * (whole + edge))


def test_each_sharer_of_a_tile_writes_its_part_and_one_adds_them_all():
    part = 16 * 100 * 100
    half = (100 * 100 + 6 * 200) * 25 + part
    time = finish_time(problem(100, 100, 50), Choice((100, 100, 25), "streamk", 2), 1, 2)
    assert time == pytest.approx(1.15 * half + 2 * part)


@pytest.mark.parametrize("shape", [(256, 256, 16384), (128, 128, 100_000), (100, 100, 20_000)])
def test_many_threads_do_not_split_a_tile_until_the_fix_up_dominates(shape):
    *_, workgroups = choice = pick(*shape, threads=64, schedule="streamk")
    size, tiles, _ = cut(choice, *shape)
    adding = 16 * workgroups / tiles * math.prod(size)
    assert workgroups > tiles
    assert adding < 2 * math.prod(shape) / workgroups


def test_an_empty_product_needs_no_model(monkeypatch):
    monkeypatch.setattr("wavec.kernels.streamk.tuning.choose_cpu.finish_time", None)
    assert pick(0, 2**30, 9).workgroups == pick(2**30, 0, 9).workgroups == 1


def test_one_tile_serves_all_small_shapes():
    shapes = (
        shape for sides in ((1, 2, 5, 65, 128), (5, 9, 17, 200, 512)) for shape in itertools.product(sides, repeat=3)
    )
    assert len({pick(*shape).tile for shape in shapes}) == 1
    assert pick(1, 192, 576).tile == pick(1, 4096, 4096).tile


def test_a_deep_product_with_few_tiles_is_split_and_a_shallow_one_is_not():
    assert pick(96, 96, 50_000)[1:] in itertools.product(["streamk"], (2, 4, 8))
    assert pick(2000, 2000, 64).schedule == "data-parallel"


@pytest.mark.parametrize("threads", [2, 8])
def test_every_thread_has_work_on_a_middling_product(threads):
    choice = pick(256, 256, 256, threads=threads)
    _, tiles, steps = cut(choice, 256, 256, 256)
    assert min(choice.workgroups, tiles * (steps if choice.schedule == "streamk" else 1)) >= threads


def test_given_workgroups_make_the_choice_the_same_on_any_threads():
    for shape in [(256, 256, 256), (700, 1024, 512), (4, 900, 3000), (3000, 3000, 100)]:
        assert len({pick(*shape, threads=threads, workgroups=5) for threads in (1, 2, 16)}) == 1


def test_few_tiles_serve_all_shapes():
    chance = random.Random(0)
    shapes = [[int(2 ** chance.uniform(0, 14)) for _ in range(3)] for _ in range(1500)]
    for layout in ("nn", "nt"):
        assert len({pick(*shape, layout).tile for shape in shapes}) <= 20


def test_a_vector_product_gives_each_thread_one_share_even_with_a_thin_edge():
    assert pick(1, 8192, 1024, "nn").workgroups == pick(1, 8200, 1024, "nn").workgroups == 2


def test_tiles_of_one_step_are_shared_evenly():
    for shape in ((1, 1280, 8192), (1, 2112, 7168), (1, 576, 576)):
        choice = pick(*shape)
        assert cut(choice, *shape)[1] % choice.workgroups == 0


def test_dot_products_are_for_a_depth_that_repays_summing_across_lanes():
    assert pick(100_000, 8, 512).tile == (96, 8, 1024)
    assert pick(100_000, 8, 24).tile == (384, 16, 1024)
    assert pick(100_000, 8, 8).tile == (1024, 8, 15)


def test_a_shallow_product_fills_its_tile_if_it_is_large():
    assert [pick(m, 10_000, 5).tile[0] for m in (1, 2, 3, 4)] == [1, 4, 4, 4]
    assert [pick(100_000, n, 5, "tn").tile[1] for n in (2, 3, 7, 20)] == [2, 3, 7, 24]
    for layout in ("nn", "nt"):
        assert [pick(m, 100_000, 5, layout).tile[0] for m in (1, 2, 3, 5, 7, 11, 16)] == [1, 2, 3, 5, 7, 12, 16]
