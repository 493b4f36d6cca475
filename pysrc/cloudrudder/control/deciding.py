"""From one window's data to its decision. Nothing here changes a target or the journal."""

import re
from dataclasses import dataclass, field

from msgspec.structs import replace

from cloudrudder.control import safeguards
from cloudrudder.control.entries import Decision, Measured, Setting, Shares, Window
from cloudrudder.control.evacuating import evacuated, restored
from cloudrudder.control.fleet import Fleet, Present
from cloudrudder.control.health import Health, examined
from cloudrudder.control.memory import Memory
from cloudrudder.control.observation import Observation, Served
from cloudrudder.control.policy import Policy, Situation
from cloudrudder.control.settings import Settings
from cloudrudder.control.sources import Batch
from cloudrudder.control.trust_region import LEAST_RADIUS, has_missed, next_radius
from cloudrudder.errors import InputError, JuliaError, listing

_OVERWRITTEN = (
    "Something else changed the weights or the counts, as a restart of the proxy does. The next "
    "window starts from those."
)
_MOST_CITED = 3
_STALLED_WINDOWS = 6
"""For so long after new pods did not become ready, only the weights can help their workload."""


def _as_keys(text: str) -> str:
    """A message names flags or keywords, which are keys in a controller's file."""
    return re.sub(r"(?:--|^)(cost|cores|workers|connections|timeout|attempts) ", r"\1.", text)


@dataclass
class Deliberation:
    """Of one window. What it finds on the way to a decision stays in its last four fields."""

    settings: Settings
    fleet: Fleet
    policy: Policy
    memory: Memory
    measured: Measured | None = None
    radius: float = field(init=False)
    health: Health = field(init=False)
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        last, most = self.memory.last, self.settings.safety.max_step
        self.radius, self.health = min(last.radius, most) if last else most, self.memory.health

    def decide(self, batch: Batch, present: Present | str, now: float) -> Decision:
        """`present` may be the reason why it is missing."""
        try:
            return self._decision(batch, present, now)
        except (InputError, JuliaError) as error:
            return Decision("hold", _as_keys(str(error)))

    def _decision(self, batch: Batch, present: Present | str, now: float) -> Decision:
        seen = (
            batch.spans if isinstance(batch.spans, str) else Observation(batch.spans, batch.metrics)
        )
        unmeasured = None if isinstance(seen, str) else self._measure(seen, present)
        if isinstance(present, str):
            return Decision("hold", present)
        self.warnings += [text for one in present.weights.values() for text in one.warnings]
        is_overwritten = self.memory.is_overwritten(present.setting)
        if not isinstance(seen, str):
            reason = safeguards.staleness(seen, now, self.settings)
            seen = reason or safeguards.mismatch(seen, present) or seen
        if not isinstance(seen, str):
            is_whole = not (is_overwritten or batch.loss)
            self.health = examined(
                self.memory.health, seen, present, self.settings.safety, is_whole=is_whole
            )
            self.warnings += self._suspicions()
        if urgent := self._evacuation(seen, present) or self._take_back(present):
            return urgent
        if is_overwritten:
            return Decision("hold", _OVERWRITTEN)
        if isinstance(seen, str):
            return Decision("hold", f"{batch.loss} {seen}".strip())
        if unmeasured:
            return Decision("hold", unmeasured)
        return self._steering(seen, present, batch.loss)

    def _measure(self, seen: Observation, present: Present | str) -> str | None:
        """Why a latency or the cost is missing, if so. An evacuation needs neither."""
        self.measured = counted = seen.counted(self.fleet.weighted)
        self.warnings += seen.traffic.warnings
        if seen.traffic.is_entry.sum() < 2:
            return None
        try:
            figures = {limit.label: seen.figure(limit) for limit in self.settings.limits}
            self.measured = replace(
                counted,
                latency={label: value for label, (value, _) in figures.items()},
                noise={label: noise for label, (_, noise) in figures.items()},
                population=seen.population,
            )
            if not isinstance(present, str) and not safeguards.mismatch(seen, present):
                cost = seen.cost(self.settings, self.fleet.scaled, present.names)
                self.measured = replace(self.measured, cost=cost)
        except (InputError, JuliaError) as error:
            return _as_keys(str(error))
        return None

    def _suspicions(self) -> list[str]:
        return [
            f"{service}: {listing(names)} will gain no traffic until shown to work."
            for service, names in self.health.suspect.items()
        ]

    def _evacuation(self, seen: Observation | str, present: Present) -> Decision | None:
        """It restores an earlier one even without data."""
        setting, expected, failing = present.setting, self.memory.expected, self.health.failing
        put_back = restored(setting, expected, failing) if expected else {}
        moved: Shares = {}
        if not isinstance(seen, str):
            shares = setting.shares | put_back
            moved = evacuated(shares, self.health, seen, present, self.settings)
        weights = self.fleet.rounded(put_back | moved, setting, self.health.barred)
        if weights == setting.weights:
            return None
        names = [(service, name) for service in put_back | moved for name in failing[service]]
        if isinstance(seen, str) or not moved:
            reason = (
                f"Something else gave traffic back to {listing(name for _, name in names)}, as a "
                "restart of the proxy does. The evacuation is restored."
            )
        else:
            odd = [one for s, name in names for one, _ in seen.served[s].get(name, Served()).odd]
            reason = " ".join(
                [
                    f"Requests fail on {listing(name for _, name in names)}, or none arrive.",
                    *(one.sentence for one in odd[:_MOST_CITED]),
                    "The others take that traffic by their capacity.",
                ]
            )
        return Decision("evacuate", reason, replace(setting, weights=weights))

    def _take_back(self, present: Present) -> Decision | None:
        """For a count that could not be taken back when its pods were given up."""
        step, setting = self.memory.raising, present.setting
        if not (step and step.setting and step.decision.setting):
            return None
        before, after = step.setting, step.decision.setting
        counts = {
            name: self.fleet.taken_back(name, before, count)
            for name, count in present.counts.items()
            if count.ready < count.wanted == after.counts.get(name, 0) > before.counts[name]
        }
        if (new := setting.counts | counts) == setting.counts:
            return None
        reason = f"New pods of {listing(counts)} never became ready. The count is taken back."
        return Decision("rollback", reason, replace(setting, counts=new))

    def _steering(self, seen: Observation, present: Present, loss: str) -> Decision:
        settings, measured, setting = self.settings, self.measured, present.setting
        assert measured
        last, failing, safety = self.memory.last, self.health.failing, settings.safety
        if last and (rollback := self._rollback(last, measured, setting)):
            return rollback
        if loss:
            return Decision("hold", f"{loss} The data would understate the load.")
        if reason := (
            safeguards.common_failure(seen, measured, setting.shares, failing, safety)
            or safeguards.unknown_rate(seen)
            or safeguards.thinness(measured, safety)
            or safeguards.split_error(seen, setting.shares, failing, safety)
            or safeguards.unready(present)
            or safeguards.miscount(seen, present)
        ):
            return Decision("hold", reason)
        missed = None
        if last and settings.policy != "thesis":
            if self.memory.was_applied or last.decision.action == "keep":
                missed = has_missed(last, measured)
            self.radius = next_radius(last, measured, missed, settings)
        ranges = self._ranges(setting)
        proposal = self.policy.propose(
            Situation(
                settings, seen, measured, present, ranges, self.health, self.radius, bool(missed)
            )
        )
        self.warnings += map(_as_keys, proposal.warnings)
        weights = self.fleet.rounded(proposal.shares, setting, self.health.barred)
        new = Setting(weights, setting.counts | proposal.counts)
        if new == setting:
            return Decision("keep", proposal.reason, None, proposal.fitted, proposal.fitted)
        return Decision("step", proposal.reason, new, proposal.fitted, proposal.predicted)

    def _ranges(self, setting: Setting) -> dict[str, tuple[int, int]]:
        ranges = {name: (one.least, one.most) for name, one in self.fleet.scaled.items()}
        for name, number in self.memory.stalled.items():
            if name in ranges and self.memory.next_number <= number + _STALLED_WINDOWS:
                least, most = ranges[name]
                ranges[name] = least, min(max(setting.counts[name], least), most)
                self.warnings.append(
                    f"New pods of {name} did not become ready, so its count is not raised again "
                    f"before window {number + _STALLED_WINDOWS + 1}."
                )
        return ranges

    def _rollback(self, last: Window, measured: Measured, setting: Setting) -> Decision | None:
        safety, is_step = self.settings.safety, last.decision.action == "step"
        if not (safety.rollback and is_step and self.memory.was_applied and last.setting):
            return None
        attempts = (
            measured.requests / (1 - measured.failed)
            if measured.failed < 1
            else safety.min_requests
        )
        if self.health.failing != last.failing or attempts < safety.min_requests:
            return None
        if not (reason := safeguards.worsening(last, measured, self.settings)):
            return None
        before, after = last.setting.shares, setting.shares
        barred = self.health.barred.items()
        if any(before[s].get(name, 0) > after[s][name] for s, own in barred for name in own):
            return None
        moves = [
            abs(after[s][name] - share) for s, own in before.items() for name, share in own.items()
        ]
        if self.settings.policy != "thesis":
            self.radius = max(min(max(moves, default=1), self.radius) / 2, LEAST_RADIUS)
        return Decision("rollback", f"{reason} The step is taken back.", last.setting)
