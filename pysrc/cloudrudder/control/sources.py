"""Where a window's spans come from."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from cloudrudder.control.entries import Position
from cloudrudder.control.following import Follower
from cloudrudder.control.receiving import Intake, Receiver
from cloudrudder.control.serving import serving
from cloudrudder.control.settings import SourceSettings
from cloudrudder.errors import InputError, listing
from cloudrudder.metrics.recordings import MetricsOptions
from cloudrudder.traces.reading import read_traces
from cloudrudder.traces.spans import Spans


@dataclass(frozen=True)
class Batch:
    spans: Spans | str
    """Or why there are none."""
    positions: list[Position]
    notes: list[str]
    loss: str = ""
    """Why spans are missing from the time that it covers. Empty if none are."""
    metrics: MetricsOptions | None = None
    """With those that were read for its time."""


class Source(Protocol):
    def resume(self, positions: list[Position] | None) -> None: ...

    def poll(self) -> None:
        """Called about once a second."""

    def take(self) -> Batch:
        """What has come since the last `take` or `skip`."""

    def skip(self) -> Batch:
        """Pass over that instead."""

    def forget(self, positions: list[Position]) -> None:
        """The journal has these now, so what lies before them is never needed again."""


class LiveSource:
    def __init__(self, settings: SourceSettings, receiver: Receiver | None) -> None:
        self._settings, self._receiver = settings, receiver
        places = [*settings.files, receiver.folder] if receiver else settings.files
        self._follower = Follower(list(map(str, places)), settings.most_window_bytes)
        self.resume, self.poll = self._follower.resume, self._follower.poll

    def take(self) -> Batch:
        intake = self._receiver.cut() if self._receiver else Intake()
        files, problems = self._follower.take()
        spans: Spans | str
        try:
            spans = read_traces(files, **self._settings.reading) if files else self._silence()  # type: ignore[arg-type]
        except InputError as error:
            spans = str(error)
        loss = intake.loss or self._follower.loss
        batch = Batch(spans, self._follower.positions, intake.notes + problems, loss)
        return self._with_metrics(batch) if self._settings.metrics else batch

    def _with_metrics(self, batch: Batch) -> Batch:
        """Without them the load is not known. That holds back a step, but no evacuation."""
        if isinstance(batch.spans, str):
            return batch
        options = self._settings.metrics_options
        try:
            applied = options.applied([batch.spans])
        except InputError as error:
            return replace(batch, loss=f"{batch.loss} {error}".strip())
        assert applied
        (spans,), metrics, _ = applied
        return replace(batch, spans=spans, metrics=replace(options, source=metrics))

    def skip(self) -> Batch:
        intake = self._receiver.cut() if self._receiver else Intake()
        _, problems = self._follower.take()
        return Batch("", self._follower.positions, intake.notes + problems)

    def forget(self, positions: list[Position]) -> None:
        if self._receiver:
            self._receiver.discard({one.path for one in positions})

    def _silence(self) -> str:
        own = self._settings
        places = [*own.files, own.otlp] if own.otlp else own.files
        silence = f"Nothing came from {listing(map(str, places), 3)}."
        is_missing = own.files and not self._follower.positions
        return f"{silence} No such file exists." if is_missing else silence


@contextmanager
def live_source(settings: SourceSettings, journal: Path) -> Iterator[Source]:
    if settings.otlp is None:
        yield LiveSource(settings, None)
        return
    folder = journal.with_name(f"{journal.name}.received")
    receiver = Receiver(folder, settings.most_post_bytes, settings.most_window_bytes)
    with serving(receiver, settings.otlp, "source.otlp"):
        yield LiveSource(settings, receiver)
