import shlex
import sys
from contextlib import redirect_stdout
from typing import Annotated

from cloudrudder.cli import options
from cloudrudder.cli.options import Texts, flag, switch
from cloudrudder.cli.output import print_json, say, warn
from cloudrudder.testbed import Measurement, Testbed
from cloudrudder.testbed.settings import MOST_IN_FLIGHT, TIME_SCALE
from cloudrudder.units import format_duration

_STATUS_SECONDS = 5
_PLACES = (
    "folder",
    "control_file",
    "access_log",
    "proxy_config",
    "admin_socket",
    "upstream_file",
    "pid_file",
    "prometheus",
    "jaeger",
)


def testbed(
    app: Annotated[
        str, flag("emulated|gunicorn", "Emulated cores, or real workers and PostgreSQL.")
    ] = "emulated",
    proxy: Annotated[str, flag("haproxy|nginx", "The proxy.")] = "haproxy",
    rate: Annotated[
        str, flag("R", "Requests a second; 1x is 15 over the time scale, or 20 for gunicorn.")
    ] = "1x",
    weight: options.Weight = None,
    duration: Annotated[str, flag("TIME", "How long it runs.")] = "10min",
    time_scale: Annotated[
        float | None,
        flag("F", f"Multiplies emulated work and delays, and the limit. [default: {TIME_SCALE}]"),
    ] = None,
    workers: Annotated[
        Texts, flag("NAME=N", "gunicorn's processes for web, or threads for api or a replica.")
    ] = None,
    connections: Annotated[Texts, flag("api:db=N", "Each gunicorn replica's pool.")] = None,
    folder: Annotated[str | None, flag("DIR", "Keep the spans and logs here.")] = None,
    otlp: Annotated[
        str | None, flag("URL", "Also send spans to this OTLP/HTTP endpoint on loopback.")
    ] = None,
    monitor: Annotated[
        bool, switch("--monitor", "Also run a real Prometheus and a real Jaeger.")
    ] = False,
    sample_rate: Annotated[
        float, flag("F", "Keep this share of the traces, without saying so in the spans.")
    ] = 1.0,
    seed: Annotated[int, flag("S", "The seed of load, work and delays.")] = 0,
    as_json: options.Json = False,
) -> None:
    with (
        Testbed(
            folder,
            app=app,
            proxy=proxy,
            time_scale=time_scale,
            workers=options.pairs(workers, "--workers", "web=8") or None,
            connections=options.pairs(connections, "--connections", "api:db=3") or None,
            rate=rate,
            weights=options.pairs(weight, "--weight", "b1=50") or None,
            seed=seed,
            duration=duration,
            otlp=otlp,
            monitor=monitor,
            sample_rate=sample_rate,
        ) as bed,
        redirect_stdout(sys.stderr if as_json else sys.stdout),
    ):
        places = {name: str(path) for name in _PLACES if (path := getattr(bed, name))}
        try:
            _introduce(bed, places, is_kept=folder is not None)
            _watch(bed)
        except KeyboardInterrupt:
            say()
        total = bed.measure()
        say(_status("in all", total))
    if total.dropped:
        warn([f"{total.dropped:,} requests were not sent, since {MOST_IN_FLIGHT} were in flight."])
    if as_json:
        spans = {"span_files": [str(file) for file in bed.span_files]}
        print_json(vars(total) | {"cost": total.cost(), "slo": bed.slo} | places | spans)


def _introduce(bed: Testbed, places: dict[str, str], *, is_kept: bool) -> None:
    spans = str(bed.span_files[0].parent)
    costs = " ".join(f"--cost {name}={price:g}" for name, price in bed.prices.items())
    say(
        f"{bed.proxy} gets {bed.rate:g} requests a second for {format_duration(bed.duration)}. "
        "Ctrl-C stops it sooner."
    )
    say()
    for name, place in (places | {"spans": spans} | bed.addresses).items():
        say(f"  {name.replace('_', ' '):<14} {place}")
    say()
    if not is_kept:
        say("The folder is removed at the end. --folder DIR keeps it.")
    files = shlex.quote(spans)
    if bed.sample_rate < 1:
        files += f" --sample-rate {bed.sample_rate:g}"
    say(f"After a minute, try: cloudrudder optimize {files} --slo {bed.slo} {costs}")
    say(f"Or steer it now: cloudrudder control {shlex.quote(str(bed.control_file))} --apply")
    if bed.monitor:
        say(
            "While it runs, save its traces and metrics: cloudrudder collect -o recording "
            f"--jaeger {bed.jaeger} --prometheus {bed.prometheus} --since 5min --until 5s"
        )
    say()


def _watch(bed: Testbed) -> None:
    elapsed = 0.0
    while (left := bed.duration - elapsed) > 0:
        sys.stdout.flush()
        latest = bed.measure(min(left, _STATUS_SECONDS))
        elapsed += latest.seconds
        say(_status(f"{elapsed:.0f} s", latest))


def _status(when: str, measured: Measurement) -> str:
    p95 = format_duration(measured.latency.p95) if measured.latency else "-"
    shares = " ".join(f"{name} {one.share:.0%}" for name, one in measured.backends.items())
    return (
        f"{when:>7}  {measured.rate:5.1f}/s  p95 {p95:>7}  cost {measured.cost():5.2f}  "
        f"{shares}  errors {measured.errors:,}"
    )
