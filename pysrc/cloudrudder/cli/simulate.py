from typing import Annotated

from cloudrudder.cli import options
from cloudrudder.cli.options import flag
from cloudrudder.cli.output import print_json, say, warn
from cloudrudder.cli.reading import Reading
from cloudrudder.cli.tables import print_blocks
from cloudrudder.cli.what_if import WhatIf
from cloudrudder.model.predict.prediction import prediction_blocks
from cloudrudder.traces.formats.otlp_writer import TRACES


def simulate(
    source: options.Source,
    what_if: WhatIf,
    weight: options.Weight = None,
    requests: Annotated[
        int | None, flag("N", "How many to measure. [default: 200000; 10000 with --spans]")
    ] = None,
    duration: Annotated[
        str | None, flag("TIME", "Run this long instead, from an empty start.")
    ] = None,
    arrivals: Annotated[
        str | None, flag("poisson|recorded|FILE", "FILE has rows of seconds and a rate.")
    ] = None,
    clients: Annotated[
        int | None, flag("N", "A closed loop: so many clients, who each wait for their answer.")
    ] = None,
    think: Annotated[str | None, flag("TIME", "Their mean pause after an answer.")] = None,
    seed: Annotated[int, flag("S", "The same seed gives the same run.")] = 0,
    spans: Annotated[str | None, flag("FILE", "Write the traces, as OTLP JSON.")] = None,
    *,
    reading: Reading,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    weights = options.pairs(weight, "--weight", "b1=0.3")
    changes = what_if.keywords()
    if spans:
        options.refuse_to_overwrite(spans, source)
        TRACES.check(spans, force=force)
    result = reading.model(source).simulate(
        weights=weights,
        requests=requests,
        duration=duration,
        arrivals=arrivals,
        clients=clients,
        think=think or 0,
        seed=seed,
        spans=spans,
        force=force,
        **changes,
    )
    if as_json:
        print_json(result)
    else:
        print_blocks(prediction_blocks(result, "simulated"))
        if result.stable:
            say(
                f"Simulated {result.requests:,} requests "
                f"over {result.seconds:,.0f} s, with seed {result.seed}."
            )
        if spans:
            say(f"Wrote {spans}")
    warn(result.warnings)
