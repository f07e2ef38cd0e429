"""`wavec check`: finds out whether wavec works on this machine."""

import dataclasses
import json
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from wavec.cli.check.gemms import gemm_checks
from wavec.cli.check.machine import survey
from wavec.cli.check.sites import Check, Outcome, Site, choose_sites
from wavec.cli.check.speed import speed_checks
from wavec.cli.check.stress import graph_checks, stress_checks
from wavec.cli.check.verdict import verdict
from wavec.cli.messages import WRONG, explained, note


def checks_of(site: Site) -> Iterator[Check]:
    yield from gemm_checks(site)
    if site.depth != "glance":
        yield from stress_checks(site)
        if site.location:
            yield from graph_checks(site)
            yield from speed_checks(site)


def _show_in_place(text: str) -> None:
    typer.echo(f"\r\033[K{text}", nl=False, err=True)


def _run(site: Site, each: Check, number: int) -> Outcome:
    if sys.stderr.isatty():
        _show_in_place(f"{site.name}: {each.name}")
    elif site.location:  # a GPU that faults ends the process, and this is then all that says where
        note(f"{site.name}: {each.name}")
    elif number == 0:
        note(f"checking: {site.name}")
    try:
        with site.running(number):
            timing = each.run()
    except Exception as error:  # on new hardware anything may go wrong, and the other checks still tell something
        mistake = str(error) if isinstance(error, AssertionError) else f"{type(error).__name__}: {error}"
        return Outcome(site.name, each.group, each.name, mistake)
    return Outcome(site.name, each.group, each.name, None, timing)


def check(
    device: Annotated[str | None, typer.Option(metavar="cuda:N", help="Check only this GPU.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object, for a bug report.")] = False,
) -> None:
    """Check wavec on this machine's GPUs, or say what they lack.

    Runs every dtype, layout, schedule, hand-off and pipeline against exact results, stresses the hand-off, replays
    graphs, and times a few shapes. With no GPU, it checks the CPU and the simulator.
    """
    with explained():
        machine = survey()
        sites = choose_sites(machine, device)
    outcomes = [_run(site, each, number) for site in sites for number, each in enumerate(checks_of(site))]
    if sys.stderr.isatty():
        _show_in_place("")
    correct = not any(outcome.mistake for outcome in outcomes)
    if as_json:
        summary = {"correct": correct, "ran_on_gpu": any(site.location for site in sites)}
        results = {"checks": list(map(dataclasses.asdict, outcomes))}
        typer.echo(json.dumps(summary | dataclasses.asdict(machine) | results))
    else:
        typer.echo(verdict(machine, sites, outcomes))
    if not correct:
        raise typer.Exit(WRONG)
