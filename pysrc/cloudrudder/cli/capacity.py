import typer

from cloudrudder.cli import options
from cloudrudder.cli.output import NO_SETTING_MEETS_THE_LIMIT, print_json, warn
from cloudrudder.cli.reading import Reading
from cloudrudder.cli.report import write_report
from cloudrudder.cli.tables import print_blocks
from cloudrudder.cli.what_if import WhatIf
from cloudrudder.planning.capacity import capacity as find_capacity
from cloudrudder.planning.capacity import capacity_blocks
from cloudrudder.planning.search.limits import parse_limits


def capacity(
    source: options.Source,
    slo: options.Slo,
    what_if: WhatIf,
    weight: options.Weight = None,
    confidence: options.Confidence = None,
    method: options.Method = "auto",
    *,
    report: options.Report = None,
    reading: Reading,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    parse_limits(slo)  # before a long read
    weights = options.pairs(weight, "--weight", "b1=0.3")
    changes = what_if.keywords()
    options.check_report(report, source, force=force)
    found = find_capacity(
        reading.model(source), slo, weights=weights, confidence=confidence, method=method, **changes
    )
    if as_json:
        print_json(found)
    else:
        print_blocks(capacity_blocks(found))
    write_report(found, report, force=force)
    warn(found.warnings)
    if found.max_rate == 0:
        raise typer.Exit(NO_SETTING_MEETS_THE_LIMIT)
