import sys
from contextlib import suppress
from typing import Annotated

import typer

from cloudrudder.cli import options
from cloudrudder.cli.journal import show_history
from cloudrudder.cli.live_view import live_view
from cloudrudder.cli.options import flag, switch
from cloudrudder.control import Controller, read_journal


def control(
    config: Annotated[
        str, typer.Argument(metavar="CONFIG.toml", help="Limits, sources and targets.")
    ],
    apply: Annotated[
        bool, switch("--apply", "Change the targets. Without it, only advise.")
    ] = False,
    metrics: Annotated[
        str | None, flag("URL", "Prometheus, for the true rate, cores and work of each window.")
    ] = None,
    windows: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Stop after so many. [default: never]")
    ] = None,
    report: options.JournalReport = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    with suppress(KeyboardInterrupt), live_view(sys.stderr if as_json else sys.stdout) as view:
        controller = Controller(config, apply=apply, metrics=metrics, listener=view)
        options.check_report(report, [config], str(controller.journal), force=force)
        with controller:
            controller.run(windows)
    if report or as_json:
        show_history(read_journal(controller.journal), report, force=force, as_json=as_json)
