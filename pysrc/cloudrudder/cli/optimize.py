import sys
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from typing import Annotated

import typer

from cloudrudder.cli import options
from cloudrudder.cli.export import Exporting, as_table, deliver, print_commands
from cloudrudder.cli.options import Texts, flag
from cloudrudder.cli.output import (
    NO_SETTING_MEETS_THE_LIMIT,
    complain,
    print_json,
    say,
    warn,
)
from cloudrudder.cli.reading import Reading
from cloudrudder.cli.report import write_report
from cloudrudder.cli.tables import print_blocks
from cloudrudder.cli.what_if import WhatIf
from cloudrudder.display import printable
from cloudrudder.errors import LimitError
from cloudrudder.planning.export.export import ExportOptions
from cloudrudder.planning.optimize import optimize as find_plan
from cloudrudder.planning.plan import Plan, as_planned, export_plan, plan_blocks, verdicts
from cloudrudder.planning.search.limits import parse_limits


def optimize(
    source: options.Source,
    slo: options.Slo,
    cost: Annotated[
        Texts,
        flag(
            "NAME=PRICE",
            "A price, or a cost from --extend. With none, the aim is the lowest latency.",
        ),
    ] = None,
    cost_per: Annotated[
        str | None,
        flag(
            "in-flight|request|replica",
            "What a price is for. [default: in-flight; replica with --scale]",
        ),
    ] = None,
    scale: Annotated[
        Texts, flag("NAME=MIN:MAX", "Choose replica counts too. '*' is every service.")
    ] = None,
    confidence: options.Confidence = None,
    min_share: Annotated[
        float | None, flag("S", "The least share of a pool or replica. [default: 0.01]")
    ] = None,
    max_change: Annotated[float | None, flag("D", "The most that any share may move.")] = None,
    method: options.Method = "auto",
    *,
    what_if: WhatIf,
    exporting: Exporting,
    report: options.Report = None,
    reading: Reading,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    parse_limits(slo)  # before a long read
    prices = options.pairs(cost, "--cost", "b1=3")
    ranges = options.pairs(scale, "--scale", "backend=2:10")
    changes = what_if.keywords()
    wanted = exporting.parse(source, reading, force=force)
    if not reading.has_metrics(source):
        reading = replace(reading, namespace=None)  # it is the export's
    options.check_report(report, source, exporting.config, exporting.output, force=force)
    plan_with = partial(
        find_plan,
        reading.model(source),
        slo,
        prices,
        cost_per=cost_per,
        scale=ranges,
        confidence=confidence,
        method=method,
        **changes,
    )
    plan = plan_with(min_share=min_share, max_change=max_change)
    if wanted and as_planned(plan).needs_todays_weights(wanted):
        plan = plan_with(max_change=0)
    if wanted:
        _export(plan, wanted, report, force=force, as_json=as_json)
        return
    if as_json:
        print_json(plan)
    else:
        print_plan(plan)
    write_report(plan, report, force=force)
    conclude(plan, as_json=as_json)


def _export(
    plan: Plan, wanted: ExportOptions, report: str | None, *, force: bool, as_json: bool
) -> None:
    """Unless it goes to a file or into JSON, standard output is the configuration alone."""
    if not as_json:
        with redirect_stdout(sys.stderr if wanted.output is None else sys.stdout):
            print_plan(plan)
    try:
        export = export_plan(plan, wanted)
    except LimitError as error:
        if as_json:
            print_json(vars(plan) | {"export": None})
        write_report(plan, report, force=force)
        warn(plan.warnings)
        is_explained = not (as_json or plan.feasible)  # by the table
        complain("error", "Nothing is exported." if is_explained else printable(str(error)))
        raise typer.Exit(NO_SETTING_MEETS_THE_LIMIT) from None
    write_report(plan, report, {wanted.proxy: export}, force=force)
    if as_json:
        print_json(vars(plan) | {"export": as_table(export)})
    else:
        deliver(export, wanted)
        print_commands(export, wanted)
    warn([*plan.warnings, *export.warnings])


def print_plan(plan: Plan) -> None:
    print_blocks(plan_blocks(plan))
    for sentence in verdicts(plan):
        say(sentence)


def conclude(plan: Plan, *, as_json: bool) -> None:
    warn(plan.warnings)
    if not plan.feasible:
        if as_json:
            complain("error", printable(plan.reason))
        raise typer.Exit(NO_SETTING_MEETS_THE_LIMIT)
