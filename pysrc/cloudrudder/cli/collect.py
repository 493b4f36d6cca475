from typing import Annotated

from cloudrudder import collecting
from cloudrudder.cli import options
from cloudrudder.cli.options import Texts, flag, output_flag
from cloudrudder.cli.output import print_json, say, warn
from cloudrudder.traces.requests.traffic import several


def collect(
    output: Annotated[str, output_flag("DIR", "The folder to write, or to go on with.")],
    jaeger: Annotated[str | None, flag("URL", "Jaeger's query service.")] = None,
    tempo: Annotated[str | None, flag("URL", "Tempo.")] = None,
    prometheus: Annotated[str | None, flag("URL", "Prometheus, or what speaks its API.")] = None,
    namespace: options.Namespace = None,
    label: options.Label = None,
    service: Annotated[
        Texts, flag("NAME", "Only traces that pass through it. Naming the entries saves time.")
    ] = None,
    since: Annotated[
        str | None, flag("TIME", "A time, or how long ago, such as 10min. [default: 1h]")
    ] = None,
    until: Annotated[str | None, flag("TIME", "Likewise, or now. [default: 1min]")] = None,
    history: options.History = None,
    max_traces: Annotated[
        int, flag("N", "With so many, leave out the earlier part of the period.")
    ] = collecting.MAX_TRACES,
    force: Annotated[bool, options.switch("--force", "Replace an earlier collection.")] = False,
    as_json: options.Json = False,
) -> None:
    found = collecting.collect(
        output,
        jaeger=jaeger,
        tempo=tempo,
        prometheus=prometheus,
        namespace=namespace or (),
        label=options.labels(label),
        service=service or (),
        since=since,
        until=until,
        history=history,
        max_traces=max_traces,
        force=force,
    )
    if as_json:
        print_json(found)
    else:
        parts = [several(found.traces, "trace")] if found.traces else []
        parts += [f"{found.series:,} series of metrics"] if found.series else []
        say(f"Saved {' and '.join(parts)} in {output}, from {found.since} to {found.until}.")
    warn(found.warnings)
