"""The metrics that go with some recordings, and what those then say of their own sampling."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cloudrudder.errors import InputError, option
from cloudrudder.metrics.metrics import Metrics
from cloudrudder.metrics.queries import Scope
from cloudrudder.metrics.reading import History, Period, from_folder, from_server
from cloudrudder.metrics.sampling import Counted, UncoveredError, counted
from cloudrudder.metrics.services import GivenWorkloads, join
from cloudrudder.remote import is_url
from cloudrudder.traces.spans import Spans
from cloudrudder.traces.times import SECOND
from cloudrudder.validation import Texts

Source = Metrics | str | os.PathLike[str] | None


@dataclass(frozen=True)
class MetricsOptions:
    """As `fit` takes them."""

    source: Source = None
    namespace: Texts = ()
    label: Mapping[str, Texts] | None = None
    history: History = None
    workload: GivenWorkloads = None

    def read(self, spans: Spans) -> Metrics | None:
        """Those that were named, or else those that were collected with the recording."""
        source, scope = self.source or spans.collection, Scope.of(self.namespace, self.label)
        if isinstance(source, Metrics):
            return source
        if not source:
            for name in filter(vars(self).get, vars(self)):
                raise InputError(f"{option(name)} is about metrics. Give {option('metrics')} too.")
            return None
        since, until = int(spans.start[0]) // SECOND, math.ceil(int(spans.end.max()) / SECOND)
        period = Period.with_history(since, max(until, since + 1), self.history)
        if not is_url(source):
            return from_folder(
                source, scope, None if self.history is None else str(period.earliest)
            )
        namespaces = {place.namespace for place in spans.whereabouts.values()}
        if not (scope.namespaces or "" in namespaces or self.workload):
            scope = replace(scope, namespaces=tuple(sorted(namespaces)))
        return from_server(str(source), scope, period)

    def applied(self, recordings: Sequence[Spans]) -> tuple[list[Spans], Metrics, Counted] | None:
        """Each recording with its true sampling, and the metrics of the last. None without any."""
        if not (metrics := self.read(recordings[-1])):
            return None
        last = counted(recordings[-1], metrics, join(metrics, recordings[-1], self.workload))
        earlier = [self._earlier(one, metrics, last, recordings[-1]) for one in recordings[:-1]]
        return [*earlier, last.spans], metrics, last

    def _earlier(self, spans: Spans, metrics: Metrics, last: Counted, as_read: Spans) -> Spans:
        if spans.sampling_source:
            return spans
        metrics = from_folder(spans.collection, Scope()) if spans.collection else metrics
        try:
            return counted(spans, metrics, join(metrics, spans, self.workload)).spans
        except UncoveredError:  # it was most likely sampled as the last one was
            stated, true = (
                np.nan_to_num(one.kept, nan=1.0).mean() for one in (as_read, last.spans)
            )
            return replace(
                spans, kept=np.minimum(np.nan_to_num(spans.kept, nan=1.0) * true / stated, 1)
            )
