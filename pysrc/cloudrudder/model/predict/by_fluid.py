"""Answers from one application by the fluid model. Settings are already resolved to numbers."""

import math
from collections.abc import Iterator
from dataclasses import astuple, replace
from functools import cache, cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.errors import InputError, unknown_name
from cloudrudder.model.application.extensions import attachments, described
from cloudrudder.model.engine.answers import (
    ALL_ENTRIES,
    FIGURES,
    MEAN,
    NORMAL_95,
    Answers,
    Questions,
    middle_90,
)
from cloudrudder.model.engine.fluid import Fluid, HeldCosts, Loads
from cloudrudder.model.engine.setting import Setting
from cloudrudder.model.fitted.estimate import Estimate
from cloudrudder.model.predict.holding import held_waits
from cloudrudder.model.predict.warnings import overload_message
from cloudrudder.traces.requests.entries import entry_name

_BOUNDLESS = 1e12
_MEAN = [(ALL_ENTRIES, MEAN)]
_NO_DIFFERENCE, _SMALL_DIFFERENCE = 1.001, 1.05


class Relief(NamedTuple):
    """An overloaded setting, as the entries that do not wait for the overload meet it."""

    setting: Setting
    """With no limit on the overloaded replicas, so that all of their calls still add load."""
    spared: frozenset[int]
    """The numbers of those entries."""


class Predictor:
    def __init__(self, estimate: Estimate, method: str = "fluid", note: str = "") -> None:
        """`note` says why this method was chosen."""
        self.estimate, self.method, self.note = estimate, method, note
        self.application, self.recording = estimate.application, estimate.recording

    def like(self, estimate: Estimate) -> "Predictor":
        """One that works the same way on another estimate."""
        return Predictor(estimate, self.method, self.note)

    @cached_property
    def cautious(self) -> "Predictor":
        """One with no more slots or processor than the recording proved. Settings suit both."""
        own, proven = self.application, self.application.as_proven()
        is_same = (
            len(proven.semaphores) == len(own.semaphores)
            and (proven.nodes, proven.policies) == (own.nodes, own.policies)
            and all(
                theirs.cpu_limit == ours.cpu_limit
                for theirs, ours in zip(proven.replicas, own.replicas, strict=True)
            )
        )
        if is_same or self.method == "thesis":
            return self
        return self.like(replace(self.estimate, application=proven))

    @cached_property
    def fluid(self) -> Fluid:
        return Fluid(self.application, self.estimate.correction)

    @cached_property
    def extensions(self) -> tuple[str, ...]:
        correction = self.estimate.correction
        learned = (f"a learned correction ({correction.variant})",) if correction else ()
        return described(attachments(self.application)) + learned

    @property
    def is_simulated(self) -> bool:
        return self.method == "simulation"

    def entry_number(self, entry: str | None, place: str) -> int:
        """What a query calls `SERVICE:OPERATION`, or `SERVICE` if that has one entry or all."""
        keys = self.application.entries
        found = [i for i, key in enumerate(keys) if entry == entry_name(*key)]
        found = found or [i for i, key in enumerate(keys) if entry in (None, *key)]
        if len(found) == len(keys):
            return ALL_ENTRIES
        if len(found) > 1:
            example = entry_name(*keys[found[0]])
            raise InputError(
                f"{place}: {entry!r} has several entries. Name one, such as {example!r}."
            )
        if not found:
            raise unknown_name(place, "entry", entry, (entry_name(*key) for key in keys))
        return found[0] + 1

    def timeout(self, entry: int) -> float:
        """After how long the recording's requests were given up. Infinite if none were."""
        name = "" if entry == ALL_ENTRIES else entry_name(*self.application.entries[entry - 1])
        return self.recording.timeouts.get(name, math.inf) if self.recording else math.inf

    @cached_property
    def capacities(self) -> Floats:
        """By replica: the entries' rate that would fill it, with all of its service's calls."""
        names = self.application.names
        even = np.array([1 / len(names.services[service]) for service in names.service_of])
        levels = self._by_replica(self.fluid.offered_load(self.fluid.setting(1, even)))
        return np.asarray(1 / np.maximum(levels / even, 1 / _BOUNDLESS))

    def levelled(self, setting: Setting) -> Setting:
        """The setting for the fluid model, to which a load-aware balancer levels utilisation."""
        if not self.application.load_aware_groups:
            return setting
        shares = setting.weights.copy()
        for members in map(list, self.application.load_aware_groups):
            if (room := self.capacities[members] * (shares[members] > 0)).any():
                shares[members] = shares[members].sum() * room / room.sum()
        return replace(setting, weights=shares)

    def loads(self, setting: Setting) -> Loads:
        return self.fluid.offered_load(self.levelled(setting))

    def utilization(self, setting: Setting) -> Floats:
        """By replica, of what it has least of. As offered, so it grows in proportion to the rate.

        Nodes and dependencies belong to no one replica, and are only in `loads`.
        """
        return self._by_replica(self.loads(setting))

    def load(self, setting: Setting) -> float:
        """How full the cores are on which the average second of work runs.

        It is in proportion to the rate, falls as replicas are added, and is the same in all fits.
        """
        own = replace(self.fluid.own, rate=setting.rate, weights=setting.weights)
        usable = np.minimum(own.cores, [one.cpu_limit for one in self.application.replicas])
        busy = self.loads(own).processors * np.where(np.isfinite(own.cores), usable, 0)
        return float(busy @ (busy / own.cores) / busy.sum()) if busy.any() else 0.0

    def _by_replica(self, loads: Loads) -> Floats:
        levels = loads.processors.copy()
        for semaphore, level in zip(self.application.semaphores, loads.slots, strict=True):
            if semaphore.replica is not None:
                levels[semaphore.replica] = max(levels[semaphore.replica], level)
        return levels

    def is_overloaded(self, setting: Setting) -> bool:
        """Whether more is offered somewhere than could ever be served."""
        return self.loads(setting).peak >= 1

    def failed_shares(self, setting: Setting, answers: Answers) -> Floats:
        """By an entry's number, with the failures that have nothing to do with the load."""
        names = ["", *(entry_name(*key) for key in self.application.entries)]
        recorded = self.recording.other_failures if self.recording else {}
        others = np.array([recorded.get(name, 0.0) for name in names])
        if self.recording and (odd := self.recording.odd_failures):
            refused = setting.weights @ [one.refuses or 0 for one in self.application.replicas]
            others = np.minimum(others + refused * np.array([odd.get(n, 0.0) for n in names]), 1)
        by_load = np.zeros(len(names)) if answers.failed is None else answers.failed
        if not answers.is_stable:
            # Queues outgrow any timeout. Without one, what cannot be served is left waiting.
            gives_up = self.application.timeouts or self.timeout(ALL_ENTRIES) < math.inf
            peak = max(self.loads(setting).peak, answers.slots.max(initial=1))
            by_load = np.full(len(names), 1.0 if gives_up else 1 - 1 / peak)
        return np.asarray(others + (1 - others) * by_load)

    def most_failed_shares(self, setting: Setting, answers: Answers) -> Floats:
        """The high ends of their 90% intervals."""
        shares, cautious = self.failed_shares(setting, answers), self.cautious
        if not self.recording:
            return shares
        if self.application.timeouts or self.application.sheds_load:
            drawn = sorted(cautious.redrawn(setting), key=lambda one: cautious.loads(one).peak)
            poor = drawn[-2] if len(drawn) > 1 else setting
            shares = np.maximum(shares, cautious.failed_shares(poor, cautious.answer(poor, _MEAN)))
        rates = np.array([self.application.endpoints[key].rate for key in self.application.entries])
        recorded = self.recording.requests * np.append(1, rates / rates.sum())
        # A share is known no better than if it had been counted in the recording.
        errors = np.sqrt(shares * (1 - shares) / recorded)
        return np.asarray(np.minimum(shares + NORMAL_95 * errors, 1))

    def relief(self, setting: Setting) -> Relief | None:
        """None unless replicas are overloaded, and some entry waits for none of them."""
        application, is_full = self.application, self.loads(setting).processors >= 1
        if self.estimate.has_dynamics or not is_full.any():
            return None
        full = {application.names.service_of[replica] for replica in np.flatnonzero(is_full)}
        entries = enumerate(application.entries, 1)
        spared = {number for number, key in entries if not application.awaited(key) & full}
        if not spared or len(application.entries) == 1:
            return None
        relieved = replace(setting, cores=np.where(is_full, np.inf, setting.cores))
        return None if self.is_overloaded(relieved) else Relief(relieved, frozenset(spared))

    def as_met_by(self, entry: int, setting: Setting) -> Setting:
        """The setting, less any overload that this entry does not wait for."""
        relief = self.relief(setting)
        return relief.setting if relief and entry in relief.spared else setting

    def held_costs(self, setting: Setting, answers: Answers) -> HeldCosts:
        """For answers that are stable."""
        rates = self.application.replica_rates(setting.rate, answers.shares)
        return self.fluid.costs(setting, answers.in_flight, answers.utilization, rates)

    def require_stable(self, setting: Setting) -> None:
        if not (state := self.fluid_answer(setting, [])).is_stable:
            loads = self.loads(setting)
            message = overload_message(self.application, state.utilization, state.slots, loads)
            raise InputError(f"{message} Lower the rate.")

    def redrawn(self, setting: Setting) -> Iterator[Setting]:
        """The setting under each of the other fits that the data allows.

        To a slot, a dependency that is a little slower is the same as a rate that much higher.
        """
        if self.estimate.correction or (draws := self.estimate.draws) is None:
            return
        rates = setting.rate * np.exp(self._holding_error(setting) * _deviates(len(draws)))
        for (cores, smoothing, speed), rate in zip(draws, rates.tolist(), strict=True):
            yield replace(
                setting,
                rate=rate,
                cores=setting.cores * cores,
                smoothing=np.maximum(setting.smoothing * smoothing, 1),
                speed=setting.speed * speed,
            )

    def _holding_error(self, setting: Setting) -> float:
        """The relative standard error of the load on the fullest slots, as far as they decide."""
        semaphores = self.application.semaphores
        if not semaphores or not (loads := self.loads(setting)).slots.any():
            return 0.0
        level, fullest = float(loads.slots.max()), semaphores[int(loads.slots.argmax())]
        waits, error = held_waits(self.application, fullest)
        share = 1 if fullest.replica is None else self.levelled(setting).weights[fullest.replica]
        held = level * fullest.slots.size / (setting.rate * share)
        return float(error / max(held, waits) * level / loads.peak)

    def fluid_answer(self, setting: Setting, questions: Questions) -> Answers:
        outputs = self.fluid.evaluate(levelled := self.levelled(setting), questions)
        return Answers(
            outputs.latencies,
            np.zeros(len(questions)),
            levelled.weights,
            outputs.utilization,
            outputs.in_flight,
            float(outputs.in_transit),
            states=outputs.states,
            slots=self.loads(setting).slots if self.application.semaphores else np.empty(0),
        )

    def answer(self, setting: Setting, questions: Questions, *, is_hasty: bool = False) -> Answers:
        """A hasty one may overlook a retry storm that takes hours to begin."""
        return self.fluid_answer(setting, questions)

    def interval(self, setting: Setting, questions: Questions, central: Answers) -> Floats:
        """Two rows: the ends of each figure's 90% interval."""
        bounds = self._interval(setting, questions, central)
        return self.with_cautious_end(setting, questions, bounds)

    def cautious_at(self, setting: Setting) -> "Predictor":
        """The cautious one, unless what it assumes is too far from full to be worth simulating."""
        cautious = self.cautious
        has_bursts = self.recording is not None and self.recording.arrivals != "poisson"
        # The fluid model knows neither bursts nor attempts.
        if (
            cautious is self
            or has_bursts
            or cautious.application.policies != self.application.policies
        ):
            return cautious
        own, proven = (one.fluid_answer(setting, _MEAN).values[0] for one in (self, cautious))
        return self if proven <= _NO_DIFFERENCE * own < math.inf else cautious

    def with_cautious_end(self, setting: Setting, questions: Questions, bounds: Floats) -> Floats:
        """The high end must hold where the most slots that were seen in use are all there are."""
        if (cautious := self.cautious_at(setting)) is self:
            return bounds
        answers = cautious.answer(setting, questions)
        with np.errstate(invalid="ignore"):  # where both tip over
            factors = answers.values / self.answer(setting, questions).values
        high = bounds[1] * factors
        if answers.is_stable and factors.max() > _SMALL_DIFFERENCE:
            high = cautious.interval(setting, questions, answers)[1]
        return np.array([bounds[0], np.fmax(bounds[1], high)])

    def _interval(self, setting: Setting, questions: Questions, central: Answers) -> Floats:
        """The middle 90% of the other fits, widened by the miss on the recording."""
        if self.estimate.correction:
            below, above = NORMAL_95 * self.other_errors(setting, questions, central)
            return np.asarray(central.values * np.exp([-below, above]))
        drawn = [self.fluid_answer(other, questions).values for other in self.redrawn(setting)]
        if not drawn or not self.recording:
            return np.array([central.values, central.values])
        low, high = middle_90(np.array(drawn))
        low, high = np.minimum(low, central.values), np.maximum(high, central.values)
        if self.recording.fluid_latency:
            miss = np.divide(astuple(self.recording.latency), astuple(self.recording.fluid_latency))
            levels = [level for _, level in questions]
            miss = np.interp(levels, FIGURES, miss)
            low, high = low * np.minimum(miss, 1), high * np.maximum(miss, 1)
        return np.array([low, high])

    def other_errors(self, setting: Setting, questions: Questions, central: Answers) -> Floats:
        """Two rows: the logarithms' standard errors beyond the other fits, down and up."""
        correction = self.estimate.correction
        return np.tile(central.noise + ((correction.error or 0) if correction else 0), (2, 1))

    def cdf(self, setting: Setting, entry: int, times: Floats) -> Floats:
        if not self.estimate.correction:
            return 1 - self.fluid.survival(self.levelled(setting), entry, times)
        return self._cdf_from_quantiles(setting, entry, times, 4)

    def _cdf_from_quantiles(
        self, setting: Setting, entry: int, times: Floats, nines: int
    ) -> Floats:
        tail = np.logspace(-2, -nines, 20 * (nines - 2) + 1)[1:]
        levels = np.concatenate([np.linspace(0, 0.99, 991)[1:], 1 - tail])
        quantiles = self.answer(setting, [(entry, level) for level in levels]).values
        rising = np.maximum.accumulate(np.append(0, quantiles))
        return np.asarray(np.interp(times, rising, np.append(0, levels), right=1))


@cache
def _deviates(count: int) -> Floats:
    """Evenly spaced quantiles of the normal distribution, in no order."""
    levels = (np.random.default_rng(0).permutation(count) + 0.5) / count
    return np.array([NormalDist().inv_cdf(level) for level in levels])
