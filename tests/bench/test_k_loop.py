from types import SimpleNamespace

import pytest

from wavec.bench.amdgpu import figures
from wavec.bench.k_loop import k_loop
from wavec.bench.rivals import Case, run_iree, run_triton, run_wavec

from ..simulator import handwritten

MFMA = "v_mfma_f32_16x16x16_f16 v[0:3], v[4:5], v[6:7], v[0:3]"
DOUBLE = "v_mfma_f32_32x32x8_f16 v[0:15], v[4:5], v[6:7], v[0:15]"
LOAD = "buffer_load_dwordx4 v[8:11], v1, s[0:3], 0 offen"


def kernel(*loops):
    lines = ["s_mov_b32 s0, 0"]
    for number, body in enumerate(loops):
        lines += [f".LBB0_{number}: ; a comment", *body, f"s_cbranch_scc1 .LBB0_{number}"]
    counts = "    .sgpr_spill_count: 9\n    .vgpr_spill_count: 3\n.end_amdgpu_metadata"
    return handwritten.kernel("\n".join(lines)).replace(".end_amdgpu_metadata", counts)


@pytest.mark.parametrize(
    ("body", "overhead", "cover"),
    [
        ([LOAD, MFMA, MFMA, "s_waitcnt vmcnt(0)"], 3 / 2, 1),
        ([LOAD, "s_waitcnt vmcnt(0) lgkmcnt(0)", MFMA, MFMA], 3 / 2, 0),
        ([LOAD, MFMA, LOAD, DOUBLE, "s_waitcnt vmcnt(0)", MFMA], 4 / 4, 2 / 4),
        ([LOAD, "s_waitcnt vmcnt(2)", DOUBLE, "s_waitcnt lgkmcnt(0) ; not vmcnt(0)"], 4 / 2, 2),
        ([MFMA], 1, 0),
    ],
)
def test_overhead_and_cover(body, overhead, cover):
    loop = k_loop(kernel(["s_nop 0"], [MFMA, *["v_mov_b32 v0, 0"] * 9], body))
    assert (loop.overhead, loop.cover, loop.spills) == (overhead, cover, 3)


def test_conflicts_count_only_the_loop():
    loop = k_loop(kernel(["ds_read_b64 v[4:5], v1", DOUBLE]))
    cycles = {5: 1000, 7: 30, 8: 0, 9: 0}
    lines = {line: SimpleNamespace(executions=5, conflict_cycles=count) for line, count in cycles.items()}
    assert loop.conflicts(SimpleNamespace(lines=lines)) == 30 / (5 * 2)
    with pytest.raises(ValueError, match="never entered"):
        loop.conflicts(SimpleNamespace(lines={}))


@pytest.mark.parametrize(
    "rival",
    [run_wavec, run_iree, lambda case: run_triton(case, streamk=False), lambda case: run_triton(case, streamk=True)],
    ids=["wavec", "IREE", "Triton matmul", "Triton stream-K"],
)
def test_each_rival_is_exact_and_has_figures(rival, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    run = rival(Case("gfx942", (128, 128, 64), 4))
    assert run.exact
    assert k_loop(run.asm).work % (128 * 128 * 64 / 16**3 / 4) == 0
    assert all(float(figure) >= 0 for figure in figures(run))
    assert set(figures(run._replace(exact=False))) == {"WRONG"}
