"""Runs the IREE compiler."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from iree.compiler.api import Output, Session
from iree.compiler.api.ctypes_dl import PipelineType

from wavec.codegen.module import build_module
from wavec.errors import CompilerError
from wavec.ir.abi import Abi
from wavec.passes.lower import Lowered
from wavec.targets.model import Gpu, Target


def target_flags(target: Target) -> list[str]:
    common = ["--iree-input-type=none", "--iree-input-demote-f64-to-f32=false"]
    if isinstance(target, Gpu):
        return [*common, "--iree-hal-target-device=hip", f"--iree-rocm-target={target.name}"]
    return [
        *common,
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        f"--iree-llvmcpu-target-triple={target.triple}",
        f"--iree-llvmcpu-target-cpu={target.model}",
        "--iree-llvmcpu-debug-symbols=false",
        "--iree-llvmcpu-link-ukernel-bitcode=false",
    ]


@contextmanager
def _session(*flags: str) -> Iterator[tuple[Any, list[str]]]:
    """Also gives the list to which diagnostics are added."""
    session, messages = Session(), []
    session.set_flags(*flags)

    def note(diagnostic: Any) -> bool:
        messages.append(str(diagnostic.message).partition("\n")[0])
        return True

    with session.context as context:
        # Worker threads would not survive a fork, and one kernel gives them nothing to share.
        context.enable_multithreading(False)
        handler = context.attach_diagnostic_handler(note)
        try:
            yield session, messages
        finally:
            handler.detach()


def mlir_text(lowered: Lowered, target: Target, abi: Abi) -> str:
    with _session():
        return str(build_module(lowered, target, abi))


def compile_module(lowered: Lowered, target: Target, abi: Abi, with_host: bool) -> dict[str, bytes]:
    """The files for a kernel: `asm` and, on a GPU, `hsaco`, and with the host's part `vmfb`."""
    with tempfile.TemporaryDirectory(prefix="wavec-") as folder:
        dumps = [f"--iree-hal-dump-executable-{kind}-to={folder}" for kind in ("intermediates", "binaries")]
        with _session(*target_flags(target), *dumps) as (session, messages):
            module = build_module(lowered, target, abi, with_host)
            module.operation.verify()
            invocation = session.invocation()
            invocation.import_module(module.operation)
            pipeline = (
                PipelineType.IREE_COMPILER_PIPELINE_STD
                if with_host
                else PipelineType.IREE_COMPILER_PIPELINE_HAL_EXECUTABLE
            )
            if not invocation.execute(pipeline):
                raise CompilerError(
                    f"IREE could not compile `{lowered.kernel.name}` for {target.name}: {'; '.join(messages[:3])}"
                )
            files = {}
            if with_host:
                output = Output.open_membuffer()
                invocation.output_vm_bytecode(output)
                files["vmfb"] = bytes(output.map_memory())
            invocation.close()
        suffixes = {".rocmasm": "asm", ".s": "asm", ".hsaco": "hsaco"}
        return files | {
            suffixes[path.suffix]: path.read_bytes() for path in Path(folder).iterdir() if path.suffix in suffixes
        }
