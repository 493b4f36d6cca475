"""Watch a window, decide, write that down, act, and write down what came of it.

A decision is in the journal before any target is touched, and it names the weights to have, not a
change. So after a crash at any point, finishing the last decision is all there is to do.
"""

import re
import secrets
import socket
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from cloudrudder.control.deciding import Deliberation
from cloudrudder.control.entries import (
    Action,
    AnyEntry,
    Note,
    Setting,
    Settled,
    Started,
    Status,
    Stopped,
    Window,
)
from cloudrudder.control.evacuating import restored
from cloudrudder.control.fleet import Fleet, NeverReadyError, Present
from cloudrudder.control.gradient_step import ThesisPolicy
from cloudrudder.control.journal import JournalError
from cloudrudder.control.memory import Memory
from cloudrudder.control.policy import Policy
from cloudrudder.control.settings import Settings
from cloudrudder.control.sources import Batch, Source
from cloudrudder.control.trust_region import TrustRegion
from cloudrudder.errors import CloudRudderError
from cloudrudder.proxies.live.targets import Contested, Rejected, TargetError

_MOST_UNDONE = 3
_MOST_UNWRITTEN = 50
_OLDEST_DECISION = 2
"""In windows."""


class Clock(Protocol):
    def now(self) -> float: ...

    def wait(self, seconds: float, meanwhile: Callable[[], bool | None]) -> None:
        """It calls `meanwhile` about once a second, and ends early if that returns true."""


class WallClock:
    now = staticmethod(time.time)

    def wait(self, seconds: float, meanwhile: Callable[[], bool | None]) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, 1))
            if meanwhile():
                return


class Loop:
    def __init__(
        self,
        settings: Settings,
        source: Source,
        fleet: Fleet,
        clock: Clock,
        write: Callable[[AnyEntry], None],
        *,
        applies: bool,
    ) -> None:
        """`write` makes an entry durable, or raises `JournalError`."""
        self.settings, self.memory = settings, Memory()
        self.listeners: list[Callable[[AnyEntry], None]] = []
        self._source, self._fleet, self._clock, self._write = source, fleet, clock, write
        self._applies = applies
        self._policy: Policy = ThesisPolicy() if settings.policy == "thesis" else TrustRegion()
        self._unwritten: deque[AnyEntry] = deque()
        self._known_warnings: set[str] = set()

    def begin(self, past: Iterable[AnyEntry] = ()) -> None:
        for entry in past:
            self.memory.learn(entry)
        owner = self.memory.owner or f"{socket.gethostname()}-{secrets.token_hex(4)}"
        labels = [target.label for target in self._fleet.targets]
        self._commit(
            Started(
                time=self._clock.now(),
                owner=owner,
                applies=self._applies,
                policy=self.settings.policy,
                targets=labels,
            )
        )
        self._source.resume(self.memory.positions)

    def take_over(self) -> None:
        """A target that is down is waited for. One that is wrong or contested is an error."""
        if isinstance(present := self._look(is_first=True), str):
            self._note(present)
        if self.memory.pending:
            self._act(self.memory.pending, is_resumed=True)

    def change(self, settings: Settings) -> None:
        self.settings = settings
        self.memory.was_applied = False  # or a step would be judged by them
        self._note("The prices or the limits were changed.")

    def stop(self, text: str) -> None:
        self._fleet.release()
        self._record(Stopped(time=self._clock.now(), text=text))

    def run_window(self) -> Window:
        settings, memory = self.settings, self.memory
        if not memory.is_settled:
            self._watch(settings.settle if memory.last else 0)
            skipped = self._taken(self._source.skip())
            self._record(Settled(time=self._clock.now(), positions=skipped.positions))
        self._watch(settings.window)
        batch, now = self._taken(self._source.take()), self._clock.now()
        present = self._look()
        deliberation = Deliberation(settings, self._fleet, self._policy, memory)
        decision = deliberation.decide(batch, present, now)
        window = Window(
            time=now,
            number=memory.next_number,
            limits={limit.label: limit.bound for limit in settings.limits},
            setting=None if isinstance(present, str) else present.setting,
            measured=deliberation.measured,
            decision=decision,
            applies=self._applies,
            radius=deliberation.radius,
            failing=deliberation.health.failing,
            warnings=self._new(deliberation.warnings),
            positions=batch.positions,
            suspect=deliberation.health.suspect,
            trials=deliberation.health.trials,
            is_partial=bool(batch.loss),
        )
        try:
            self._commit(window)
        except JournalError as error:
            memory.was_applied = False  # the next window is no longer the one after that step
            self._note(f"A window was left out. {error}")
            return window
        if memory.undone >= _MOST_UNDONE:
            raise Contested(
                f"Something else has overwritten {_MOST_UNDONE} changes in a row. Stop that, such "
                "as a GitOps tool or another controller, or let this one only advise."
            )
        if memory.pending:
            self._act(window, is_resumed=False)
        return window

    def _wait(self, seconds: float) -> None:
        self._clock.wait(seconds, self._source.poll)

    def _watch(self, seconds: float) -> None:
        """Wait, but no longer than an evacuation stays in force."""

        def meanwhile() -> bool:
            self._source.poll()
            return self._is_evacuation_undone()

        self._clock.wait(seconds, meanwhile)

    def _is_evacuation_undone(self) -> bool:
        failing, expected = self.memory.health.failing, self.memory.expected
        if not (self._applies and expected):
            return False
        targets = [one for service, one in self._fleet.weighted.items() if service in failing]
        try:
            present = Setting({target.service: target.read().values for target in targets})
        except TargetError:
            return False
        return bool(restored(present, expected, failing)) and not isinstance(self._look(), str)

    def _taken(self, batch: Batch) -> Batch:
        for text in batch.notes:
            self._note(text)
        return batch

    def _look(self, *, is_first: bool = False) -> Present | str:
        """What the targets have, or why that is not known."""
        try:
            if self._applies:
                self._fleet.claim(self.memory.owner)
            return self._fleet.read()
        except TargetError as error:
            if isinstance(error, Contested) or (is_first and isinstance(error, Rejected)):
                raise
            return str(error)

    def _act(self, window: Window, *, is_resumed: bool) -> None:
        before, after = window.setting, window.decision.setting
        assert before
        assert after

        def conclude(status: Status, text: str, unready: Sequence[str] = ()) -> None:
            now, number = self._clock.now(), window.number
            self._record(
                Action(time=now, window=number, status=status, text=text, unready=list(unready))
            )

        if not self._applies:
            return conclude("abandoned", "The controller was restarted without --apply.")
        try:
            if not self._fleet.is_between(before, after):
                return conclude("abandoned", "Something else changed a target meanwhile.")
            is_old = self._clock.now() - window.time > _OLDEST_DECISION * self.settings.window
            if is_resumed and is_old and self._fleet.read().setting == before:
                return conclude("abandoned", "It was never begun, and is out of date.")
            self._fleet.move(before, after, self._wait, self.settings.safety.ready_timeout)
        except NeverReadyError as error:
            return conclude("failed", str(error), error.names)
        except TargetError as error:
            conclude("failed", str(error))
            if isinstance(error, Contested):
                raise
            return None
        opening = "Finished after a restart. " if is_resumed else ""
        return conclude("applied", f"{opening}It reads back as set.")

    def _new(self, warnings: list[str]) -> list[str]:
        """A warning that differs from one of the last window's in its numbers alone is not new."""
        by_gist = {re.sub(r"\d[\d.,]*", "", text)[:60]: text for text in warnings}
        known, self._known_warnings = self._known_warnings, set(by_gist)
        return [text for gist, text in by_gist.items() if gist not in known]

    def _note(self, text: str) -> None:
        self._record(Note(time=self._clock.now(), text=text))

    def _commit(self, entry: AnyEntry) -> None:
        """It takes effect only if it can be written, after all that waits."""
        while self._unwritten:
            self._write(self._unwritten[0])
            self._unwritten.popleft()
        self._write(entry)
        self._announce(entry)
        if isinstance(entry, Settled | Window):
            self._source.forget(entry.positions)

    def _record(self, entry: AnyEntry) -> None:
        """For what has happened anyway. If it cannot be written now, it is later."""
        try:
            self._commit(entry)
        except JournalError:
            if not isinstance(entry, Note) or len(self._unwritten) < _MOST_UNWRITTEN:
                self._unwritten.append(entry)
            self._announce(entry)

    def _announce(self, entry: AnyEntry) -> None:
        self.memory.learn(entry)
        for listener in self.listeners:
            listener(entry)


def reason_to_stop(error: BaseException | None) -> str:
    if isinstance(error, CloudRudderError):
        return str(error)
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return "It was told to stop."
    return "It has run its windows." if error is None else f"It failed with {error!r}."
