"""IREE's own matmuls, compiled to assembly."""

import tempfile
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
from iree.compiler import compile_str

from wavec.simulator import launch

DTYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "i8": np.int8,
    "i32": np.int32,
    "f8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "f8E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
}


def accumulator_of(dtype):
    return {"i8": "i32", "f64": "f64"}.get(dtype, "f32")


def compile_to_assembly(source, target):
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--iree-rocm-target={target}", f"--iree-hal-dump-executable-intermediates-to={folder}"]
        flags += ["--iree-hal-target-device=hip", "--iree-input-demote-f64-to-f32=false", "--mlir-disable-threading"]
        compile_str(source, extra_args=flags)
        (path,) = Path(folder).glob("*.rocmasm")
        return path.read_text()


@cache
def matmul_assembly(target, dtype, mma, shape, tile=(64, 64), waves=(2, 2), k_steps=2):
    """C = A @ B.T. A dimension of None in `shape` is dynamic."""
    m, n, k = ("?" if size is None else size for size in shape)
    out, size = accumulator_of(dtype), int(mma.split("_")[2].split("x")[0])
    a, b, c = f"tensor<{m}x{k}x{dtype}>", f"tensor<{n}x{k}x{dtype}>", f"tensor<{m}x{n}x{out}>"
    dynamic = ", ".join(name for name, extent in (("%m", m), ("%n", n)) if extent == "?")
    depth = int(mma.split("_")[2].split("x")[2]) * k_steps
    aligned = all(extent != "?" and extent % step == 0 for extent, step in zip((m, n, k), (*tile, depth), strict=True))
    padding = "" if aligned else f"padding = [{tile[0]}, {tile[1]}, {depth}],"
    source = f"""
    #config = #iree_gpu.lowering_config<{{
        mma_kind = #iree_gpu.mma_layout<{mma}>, {padding} promote_operands = [0, 1],
        workgroup = [{tile[0]}, {tile[1]}, 0], reduction = [0, 0, {k_steps}],
        subgroup = [{tile[0] // waves[0] // size}, {tile[1] // waves[1] // size}, 0]}}>
    #translation = #iree_codegen.translation_info<pipeline = #iree_gpu.pipeline<TileAndFuse>
        workgroup_size = [{64 * waves[0] * waves[1]}, 1, 1] subgroup_size = 64,
        {{gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>}}>
    func.func @main(%a: {a}, %b: {b}) -> {c} {{
      %c0 = arith.constant 0 : index
      %zero = arith.constant {"0" if out == "i32" else "0.0"} : {out}
      %m = tensor.dim %a, %c0 : {a}
      %n = tensor.dim %b, %c0 : {b}
      %empty = tensor.empty({dynamic}) : {c}
      %filled = linalg.fill ins(%zero : {out}) outs(%empty : {c}) -> {c}
      %c = linalg.matmul
          indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
                           affine_map<(m, n, k) -> (m, n)>]
          {{compilation_info = #iree_codegen.compilation_info<
              lowering_config = #config, translation_info = #translation>}}
          ins(%a, %b : {a}, {b}) outs(%filled : {c}) -> {c}
      return %c : {c}
    }}"""
    return compile_to_assembly(source, target)


def operands(dtype, m, n, k):
    """Small integers, exact in every type, with an output that shows what was not written, and the answer."""
    random = np.random.default_rng(0)
    a, b = random.integers(-4, 5, (m, k)), random.integers(-4, 5, (n, k))
    c = np.full((m, n), 12345, DTYPES[accumulator_of(dtype)])
    return a.astype(DTYPES[dtype]), b.astype(DTYPES[dtype]), c, a.astype(float) @ b.T.astype(float)


def run_matmul(asm, a, b, c, constants=(), tile=(64, 64), **options):
    tiles = -(-c.shape[0] // tile[0]) * -(-c.shape[1] // tile[1])
    return launch(asm, (tiles, 1, 1), [a, b, c, *map(np.uint32, constants)], **options)
