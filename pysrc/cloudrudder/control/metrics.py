"""The controller's state, for Prometheus."""

from collections.abc import Iterator
from typing import get_args, get_type_hints

from prometheus_client import CollectorRegistry, Counter, make_wsgi_app
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from cloudrudder.control.entries import Action, AnyEntry, Decision, Note, Window
from cloudrudder.control.serving import Application
from cloudrudder.planning.search.limits import is_on_failures

Samples = dict[tuple[str, ...], float | None]


class Metrics(Collector):
    """A listener of the loop. Gauges are of the last window."""

    def __init__(self) -> None:
        self._last: Window | None = None
        registry = CollectorRegistry()
        self._windows = Counter(
            "cloudrudder_windows", "By decision.", ["action"], registry=registry
        )
        self._actions = Counter("cloudrudder_actions", "By outcome.", ["status"], registry=registry)
        self._notes = Counter("cloudrudder_notes", "Notes in the journal.", registry=registry)
        # A series that starts at 0 lets an alert see its first increase.
        for action in get_args(get_type_hints(Decision)["action"]):
            self._windows.labels(action)
        for status in get_args(get_type_hints(Action)["status"]):
            self._actions.labels(status)
        registry.register(self)
        self.application: Application = make_wsgi_app(registry)

    def __call__(self, entry: AnyEntry) -> None:
        if isinstance(entry, Window):
            self._last = entry
            self._windows.labels(entry.decision.action).inc()
        elif isinstance(entry, Action):
            self._actions.labels(entry.status).inc()
        elif isinstance(entry, Note):
            self._notes.inc()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for name, text, labels, samples in _gauges(self._last) if self._last else ():
            family = GaugeMetricFamily(f"cloudrudder_{name}", text, labels=labels)
            for key, value in samples.items():
                if value is not None:
                    family.add_metric(key, value)
            yield family


def _gauges(window: Window) -> Iterator[tuple[str, str, list[str], Samples]]:
    measured, predicted, setting = window.measured, window.decision.predicted, window.setting
    yield "last_window_timestamp_seconds", "When it ended.", [], {(): window.time}
    yield "applies", "1 with --apply.", [], {(): float(window.applies)}
    yield "radius", "The most that a share may move.", [], {(): window.radius}
    if measured:
        yield "requests_per_second", "To the entries.", [], {(): measured.rate}
        yield "failed_ratio", "Of the requests to the entries.", [], {(): measured.failed}
    limited: Samples = {(label, "limit"): limit for label, limit in window.limits.items()}
    costs: Samples = {}
    for kind, figures in (("measured", measured), ("predicted", predicted)):
        if figures:
            costs[kind,] = figures.cost
            limited.update({(label, kind): value for label, value in figures.latency.items()})
    yield "cost", "Measured, and predicted for the next window.", ["kind"], costs
    failures = {key: limited.pop(key) for key in list(limited) if is_on_failures(key[0])}
    yield "latency_seconds", "Each limited figure.", ["figure", "kind"], limited
    yield "errors_ratio", "Each limited failed share.", ["figure", "kind"], failures
    splits = {
        "requested": setting.shares if setting else {},
        "achieved": measured.shares if measured else {},
        "decided": window.decision.setting.shares if window.decision.setting else {},
    }
    shares: Samples = {
        (service, name, kind): share
        for kind, split in splits.items()
        for service, own in split.items()
        for name, share in own.items()
    }
    yield "share", "Of a service's requests.", ["service", "member", "kind"], shares
    failing: Samples = {
        (service, name): float(name in window.failing.get(service, ()))
        for service, own in splits["requested"].items()
        for name in own
    }
    yield "failing", "1 while a member is held at the floor.", ["service", "member"], failing
    suspect: Samples = {key: float(key[1] in window.suspect.get(key[0], ())) for key in failing}
    yield "suspect", "1 while a member may gain no traffic.", ["service", "member"], suspect
    counts: Samples = {(name,): n for name, n in (setting.counts if setting else {}).items()}
    yield "replicas", "As the workload is set.", ["workload"], counts
