"""Checks of what the user sets, and the bounds on the load."""

import ipaddress
from collections.abc import Collection, Mapping
from urllib.parse import urlsplit

from cloudrudder.errors import InputError, listing, option, unknown_name
from cloudrudder.proxies.rounding import largest_remainder
from cloudrudder.units import parse_duration, parse_number

LOOPBACK = "127.0.0.1"
NAMESPACE = "testbed"
"""Of the replicas, in their metrics."""
TIME_SCALE = 0.4
"""Real processes add milliseconds that do not shrink with it. docs/testbed.md has the figures."""
DURATION = 3600.0
MOST_RATE = 500
MOST_IN_FLIGHT = 400
"""The frontend needs two sockets for each, and a process may usually have 1,024."""
PATIENCE = 60
"""Seconds. At a time scale of 1 the slowest backend clears `MOST_IN_FLIGHT` in half of that."""
_MOST_HOURS = 4
_LEAST_TIME_SCALE = 0.1
_WEIGHT_TOTAL = 100


def checked_time_scale(time_scale: float | str) -> float:
    scale = parse_number(time_scale, option("time_scale"))
    if not _LEAST_TIME_SCALE <= scale <= 1:
        raise InputError(
            f"{option('time_scale')}: {time_scale} will not do. Use a number from "
            f"{_LEAST_TIME_SCALE} to 1."
        )
    return scale


def checked_rate(rate: float | str, usual: float) -> float:
    """Real requests a second. `"1.5x"` is relative to the application's usual rate."""
    if isinstance(rate, str) and rate.rstrip().endswith(("x", "X")):
        number = usual * parse_number(rate.rstrip()[:-1], option("rate", rate), zero=True)
    else:
        number = parse_number(rate, option("rate"), zero=True)
    if number > MOST_RATE:
        raise InputError(
            f"{option('rate', rate)}: the testbed sends at most {MOST_RATE} requests a second. Use "
            "fewer."
        )
    return number


def checked_sample_rate(sample_rate: float | str) -> float:
    share = parse_number(sample_rate, option("sample_rate"))
    if share > 1:
        raise InputError(
            f"{option('sample_rate')}: {sample_rate} will not do. Use the share of traces to keep, "
            "such as 0.01, and at most 1."
        )
    return share


def checked_seconds(time: float | str, place: str) -> float:
    seconds = parse_duration(time, place) if isinstance(time, str) else parse_number(time, place)
    if seconds > 3600 * _MOST_HOURS:
        raise InputError(f"{place} {time}: the testbed runs for at most {_MOST_HOURS}h. Use less.")
    return seconds


def checked_backend(name: str, place: str, backends: Collection[str]) -> str:
    if name not in backends:
        raise unknown_name(place, "backend", name, backends)
    return name


def whole_weights(weights: Mapping[str, float], backends: Collection[str]) -> dict[str, int]:
    """In percent, as the proxy gets them."""
    for name in weights:
        checked_backend(name, option("weights"), backends)
    if missing := [name for name in backends if name not in weights]:
        raise InputError(
            f"{option('weights')}: there is none for {listing(missing)}. Give each backend one."
        )
    numbers = [
        parse_number(weights[name], option("weights", key=name), zero=True) for name in backends
    ]
    if not any(numbers):
        raise InputError(
            f"{option('weights')}: all are 0. Give at least one backend a weight above 0."
        )
    shares = [number / max(numbers) for number in numbers]
    return dict(zip(backends, largest_remainder(shares, _WEIGHT_TOTAL), strict=True))


def checked_endpoint(otlp: str) -> str:
    """The URL for traces. It is rebuilt from the parts that were checked."""
    try:
        url = urlsplit(otlp if "//" in otlp else f"http://{otlp}")
        host = ipaddress.ip_address(LOOPBACK if url.hostname == "localhost" else url.hostname or "")
        if url.scheme == "http" and host.is_loopback and url.port and not url.username:
            address = f"[{host}]" if host.version == 6 else host
            return f"http://{address}:{url.port}{url.path.rstrip('/') or '/v1/traces'}"
    except ValueError:
        pass
    raise InputError(
        f"{option('otlp', otlp)}: the testbed sends spans to a port on loopback only. "
        f"Write it like http://{LOOPBACK}:4318."
    )
