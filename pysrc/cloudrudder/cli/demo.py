import lzma
import math
import shlex
from typing import Annotated

import cloudrudder as cr
from cloudrudder.cli import options
from cloudrudder.cli.optimize import conclude, print_plan
from cloudrudder.cli.options import flag
from cloudrudder.cli.output import print_json, say
from cloudrudder.cli.report import write_report
from cloudrudder.testbed.application import PRICES, slo_at
from cloudrudder.testbed.recording import RECORDING, TIME_SCALE, recorded_model
from cloudrudder.traces.formats.otlp_writer import TRACES
from cloudrudder.units import format_duration


def demo(
    save: Annotated[
        str | None, flag("FILE", "Keep the traces, to try the other commands on.")
    ] = None,
    report: options.Report = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    options.check_report(report, [], save, force=force)
    if save:
        with TRACES.writing(save, force=force) as file:
            file.write(lzma.decompress(RECORDING.read_bytes()))
    spans, slo = cr.read_traces(RECORDING), slo_at(TIME_SCALE)
    plan = cr.optimize(cr.fit(spans), slo, PRICES)
    check = recorded_model().predict(rate=plan.today.rate, weights=plan.weights["backend"]).latency
    if as_json:
        print_json(vars(plan) | {"check_latency": check})
    else:
        costs = " ".join(f"--cost {name}={price:g}" for name, price in PRICES.items())
        traces = shlex.quote(save or "demo.json")
        say(
            f"A frontend and three backends behind HAProxy wrote {len(spans):,} OTLP spans. "
            "On them, this is the answer to"
        )
        say()
        say(f"  cloudrudder optimize {traces} --slo {slo} {costs}")
        say()
        print_plan(plan)
        p95 = format_duration(check.p95 if check else math.inf)
        say(f"As a check, a simulation with the true cores, work and delays gives a p95 of {p95}.")
        if not save:
            say("To try the other commands on these traces: cloudrudder demo --save demo.json")
    write_report(plan, report, force=force)
    conclude(plan, as_json=as_json)
