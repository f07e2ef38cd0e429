"""The `wavec` command."""

import importlib.metadata
import warnings
from typing import Annotated

import typer

from wavec.cli.bench import bench
from wavec.cli.check import check
from wavec.cli.compile import compile_kernel
from wavec.cli.gemm import gemm
from wavec.cli.messages import show_warning
from wavec.cli.tune import tune

app = typer.Typer(
    help="Compile and run tile-level kernels, for the CPU and for AMD GPUs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("check")(check)
app.command("gemm")(gemm)
app.command("compile")(compile_kernel)
app.command("bench")(bench)
app.command("tune")(tune)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"wavec {importlib.metadata.version('wavec')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    pass


def main() -> None:
    warnings.showwarning = show_warning
    app(prog_name="wavec")
