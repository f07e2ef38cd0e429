"""What the command says on stderr, and the status with which it exits."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import typer

from wavec.errors import CompilerError, KernelError

WRONG, REFUSED = 1, 2


def note(message: object) -> None:
    typer.echo(message, err=True)


_note_once = functools.cache(note)  # Python forgets what it has shown whenever a library changes its filters


def show_warning(message: Warning | str, *_where: object, **_more: object) -> None:
    _note_once(f"warning: {message}")


def fail(message: object, status: int = REFUSED) -> NoReturn:
    note(f"error: {message}")
    raise typer.Exit(status)


@contextmanager
def explained() -> Iterator[None]:
    """The library's refusals already name their cause, so a traceback would only bury it."""
    try:
        yield
    except BrokenPipeError:
        raise  # as under `| head`, which typer ends quietly
    except (KernelError, ValueError, TypeError, OSError) as error:
        fail(error)
    except MemoryError as error:
        fail(f"out of memory. {error}")
    except CompilerError as error:
        fail(f"{error}\nThis is a bug in wavec.", WRONG)
