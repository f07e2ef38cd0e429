"""`wavec compile`: compiles a kernel from a user's file."""

import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from wavec.cli.emit import Stage, emit
from wavec.cli.messages import explained
from wavec.cli.options import (
    HandOffOption,
    Output,
    PipelineOption,
    Stages,
    Target,
    Timeline,
    Waves,
    parse_definitions,
    parse_waves,
)
from wavec.cli.timeline import check_timeline, write_timeline
from wavec.errors import KernelError, Location, is_internal
from wavec.runtime.config import Config
from wavec.runtime.kernel import Kernel
from wavec.targets.lookup import find_target


def _users_line(error: BaseException) -> Location | None:
    """The innermost line of the user's own code that the error passed through."""
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return Location(error.filename, error.lineno)
    lines = [
        Location(frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not is_internal(module := frame.f_globals.get("__name__", ""))
        and module.partition(".")[0] not in sys.stdlib_module_names
    ]
    installed = (sys.prefix, sys.base_prefix)
    return next((line for line in reversed(lines) if not line.file.startswith(installed)), lines[0] if lines else None)


@contextmanager
def _running(path: Path) -> Iterator[None]:
    """The file imports its neighbours as a script would, prints to stderr, and has its errors put at its own line."""
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)
    try:
        with redirect_stdout(sys.stderr):
            yield
    except KernelError:
        raise
    except (Exception, SystemExit) as error:
        if (location := _users_line(error)) is None:
            raise
        cause = error.msg if isinstance(error, SyntaxError) else error
        raise KernelError(f"{type(error).__name__}: {cause}", location=location) from None
    finally:
        sys.path.remove(folder)


def _find_kernel(path: Path, name: str) -> Kernel:
    defined = runpy.run_path(str(path), run_name="kernel_file")
    kernels = {key: value for key, value in defined.items() if isinstance(value, Kernel)}
    if name not in kernels:
        raise KernelError(
            f"`{name}` in {path} is not a kernel" if name in defined else f"{path} defines no `{name}`",
            f"Its kernels are {', '.join(kernels)}." if kernels else "Decorate a function with `@wavec.kernel(...)`.",
        )
    return kernels[name]


def compile_kernel(
    source: Annotated[str, typer.Argument(metavar="FILE.py:KERNEL", help="A file, and a kernel that it defines.")],
    target: Target = "cpu",
    definitions: Annotated[
        list[str] | None, typer.Option("-D", metavar="SYMBOL=VALUE", help="Compile a symbol in. May be repeated.")
    ] = None,
    waves: Waves = None,
    hand_off: HandOffOption = "write-through",
    pipeline: PipelineOption = None,
    stages: Stages = None,
    stage: Annotated[Stage, typer.Option("--emit", help="What to give.")] = "report",
    output: Output = None,
    timeline: Timeline = None,
) -> None:
    """Compile a kernel for packed, aligned arguments. Its file is run, as an import would run it."""
    with explained():
        file, _, name = source.rpartition(":")
        if not file or not name:
            raise ValueError(f"expected FILE.py:KERNEL, such as gemm.py:gemm, but got {source!r}")
        path = Path(file)
        if not path.is_file():
            raise ValueError(f"there is no file {path}")
        for option, written in (("-o", output), ("--timeline", timeline)):
            if written is not None and written.exists() and written.samefile(path):
                raise ValueError(f"{option} would overwrite the kernel's source, {path}")
        check_timeline(timeline, find_target(target), output)
        values = parse_definitions(definitions or [])
        config = Config(values, waves=parse_waves(waves), hand_off=hand_off, pipeline=pipeline, stages=stages)
        with _running(path):
            compiled = _find_kernel(path, name).compile(target, config)
        if timeline is not None:
            write_timeline(timeline, compiled.report.prediction, f"{name} on {target}")
        emit(compiled, stage, output)
