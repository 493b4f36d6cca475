"""A made-up web shop that writes OTLP traces, for `demo`.

The storefront calls search, which calls ranking. Each replica is an exact processor-sharing queue
and computes before it calls, so the queues can be run one after another.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cloudrudder import runtime
from cloudrudder.arrays import Floats, Ints
from cloudrudder.traces.spans import Kind


@dataclass(frozen=True)
class _Host:
    name: str
    weight: float
    cores: float
    work: float
    """Mean seconds."""
    delay: float
    """Mean seconds, one way, from its callers."""
    clock_error: float = 0.0


_TIERS = {
    ("storefront", "GET /search"): [_Host("storefront-0", 1, 2, 0.012, 0)],
    ("search", "Query"): [
        _Host("search-local", 0.5, 3, 0.070, 0.001),
        _Host("search-nearby", 0.3, 2, 0.060, 0.015, clock_error=0.020),
        _Host("search-spot", 0.2, 2, 0.075, 0.060, clock_error=-0.045),
    ],
    ("ranking", "Rank"): [
        _Host("ranking-fast", 0.7, 2, 0.020, 0.001),
        _Host("ranking-small", 0.3, 2, 0.040, 0.001),
    ],
}
PRICES = {
    "search-local": 4,
    "search-nearby": 3,
    "search-spot": 1,
    "ranking-fast": 3,
    "ranking-small": 1,
}
LIMIT = "p95=340ms"
RATE = 40.0
_START = 1_767_225_600 * 10**9
_WORK_SHAPE, _DELAY_SHAPE = 3, 6


@dataclass(frozen=True, eq=False)
class _Tier:
    """By request, in seconds. The client span runs from `sent` to `answered`."""

    host: Ints
    sent: Floats
    arrived: Floats
    finished: Floats
    answered: Floats


class Shop:
    def __init__(
        self,
        seed: int,
        requests: int = 4000,
        weights: Mapping[str, Mapping[str, float]] | None = None,
    ) -> None:
        """Run the shop, with its own weights unless others are given by service and replica."""
        random = np.random.default_rng(seed)
        sent, forward = np.cumsum(random.exponential(1 / RATE, requests)), []
        for (service, _), hosts in _TIERS.items():
            shares = np.array([weights[service][h.name] if weights else h.weight for h in hosts])
            host = random.choice(len(hosts), requests, p=shares / shares.sum())
            work = random.gamma(_WORK_SHAPE, np.array([h.work for h in hosts])[host] / _WORK_SHAPE)
            mean_delay = np.array([h.delay for h in hosts])[host]
            out, back = random.gamma(_DELAY_SHAPE, mean_delay / _DELAY_SHAPE, (2, requests))
            arrived, computed = sent + out, np.empty(requests)
            for number, one in enumerate(hosts):
                own = host == number
                done = np.empty(own.sum())
                runtime.call(
                    "queue_departures", arrived[own], work[own], np.array([one.cores], float), done
                )
                computed[own] = done
            forward.append((host, sent, arrived, back))
            sent = computed

        finished = sent
        self._tiers: list[_Tier] = []
        for host, sent, arrived, back in reversed(forward):
            self._tiers.insert(0, _Tier(host, sent, arrived, finished, finished + back))
            finished = finished + back

    @property
    def latencies(self) -> Floats:
        return self._tiers[0].finished - self._tiers[0].arrived

    def to_otlp(self) -> dict[str, Any]:
        """One OTLP JSON document. The server span of tier i has the id 2i + 1; its caller's, 2i."""
        batches = []
        for depth, ((service, operation), hosts) in enumerate(_TIERS.items()):
            tier = self._tiers[depth]
            for number, host in enumerate(hosts):
                own = np.flatnonzero(tier.host == number)
                spans = _spans(
                    own, 2 * depth + 1, operation, Kind.SERVER, tier.arrived, tier.finished, host
                )
                if depth + 1 < len(_TIERS):
                    (_, called), callee = list(_TIERS)[depth + 1], self._tiers[depth + 1]
                    spans += _spans(
                        own, 2 * depth + 2, called, Kind.CLIENT, callee.sent, callee.answered, host
                    )
                names = {"service.name": service, "k8s.pod.name": host.name}
                attributes = [{"key": k, "value": {"stringValue": v}} for k, v in names.items()]
                batches.append(
                    {"resource": {"attributes": attributes}, "scopeSpans": [{"spans": spans}]}
                )
        return {"resourceSpans": batches}


def _spans(
    requests: Ints, number: int, name: str, kind: Kind, start: Floats, end: Floats, host: _Host
) -> list[dict[str, Any]]:
    starts, ends = (
        (_START + ((times[requests] + host.clock_error) * 1e9).astype(np.int64)).tolist()
        for times in (start, end)
    )
    return [
        {
            "traceId": f"{request + 1:032x}",
            "spanId": f"{number:016x}",
            "parentSpanId": f"{number - 1:016x}" if number > 1 else "",
            "name": name,
            "kind": kind.value,
            "startTimeUnixNano": str(began),
            "endTimeUnixNano": str(ended),
        }
        for request, began, ended in zip(requests.tolist(), starts, ends, strict=True)
    ]
