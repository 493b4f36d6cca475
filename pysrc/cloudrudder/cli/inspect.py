import textwrap

from cloudrudder.cli import options
from cloudrudder.cli.output import print_json, say, warn
from cloudrudder.cli.reading import Reading
from cloudrudder.cli.tables import print_blocks
from cloudrudder.errors import option
from cloudrudder.metrics.metrics import metrics_blocks, summaries
from cloudrudder.model.application.names import Names
from cloudrudder.model.application.what_if import resolve_balancers
from cloudrudder.traces.requests import summary


def inspect(files: options.Files, *, reading: Reading, as_json: options.Json = False) -> None:
    if metrics := reading.metrics_alone(files):
        if as_json:
            print_json({"workloads": summaries(metrics)})
        else:
            print_blocks(metrics_blocks(metrics))
        return
    spans, warnings = reading.spans(files), []
    if applied := reading.metrics_options().applied([spans]):
        (spans,), metrics, counted = applied
        warnings = counted.join.warnings
    found = summary.inspect(spans)
    # These change nothing here, but a wrong name is better found before a fit.
    names = Names(summary.replicas_of(found))
    facts = reading.facts()
    for name in ("cores", "cpu_limit"):
        names.by_replica(facts.get(name, {}), option(name), infinite=True)
    if not reading.extend:
        resolve_balancers(names, reading.balancers(), {})
    if as_json:
        print_json(vars(found) | ({"workloads": summaries(metrics)} if metrics else {}))
    else:
        print_blocks(summary.summary_blocks(found) + (metrics_blocks(metrics) if metrics else []))
        _print_checks(found)
    warn([*found.warnings, *warnings])


def _print_checks(found: summary.Summary) -> None:
    for flaw, *advice in summary.findings(found):
        for text in (flaw, *(f"  {one}" for one in advice)):
            for line in textwrap.wrap(text, 100, subsequent_indent="    "):
                say(line)
    for sentence in summary.reassurances(found):
        say(sentence)
