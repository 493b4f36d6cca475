"""Answers from one application by simulation, scaled to its recording."""

import math
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from cloudrudder.arrays import Floats, Ints, Mask
from cloudrudder.model.engine.answers import (
    ALL_ENTRIES,
    MEAN,
    NORMAL_95,
    Answers,
    Questions,
    standard_questions,
)
from cloudrudder.model.engine.replay import Replay
from cloudrudder.model.engine.setting import Setting
from cloudrudder.model.engine.simulator import Runs, Schedule, Simulator
from cloudrudder.model.fitted.estimate import Estimate
from cloudrudder.model.fitted.trend import Trend
from cloudrudder.model.predict.by_fluid import Predictor
from cloudrudder.model.predict.other_fits import OtherFits
from cloudrudder.model.predict.stability import (
    StormTrial,
    find_saturation,
    has_tipped,
    storm_size,
)

RUNS = 8
_EVENTS_PER_RUN = 120_000
_SHORTEST_RUN, _LONGEST_RUN = 500, 25_000
_LONGEST_FILLING = 2**23
"""A run with half as many requests under way is stopped, with an error that says so."""
_WANTED_NOISE, _MOST_RUNS, _MOST_EVENTS = 0.008, 48, 6_000_000
"""More runs follow until the p95 is this precise, within those bounds."""
_PER_RECORDED = 10
"""A short recording is far noisier than its simulation, so a longer one would gain nothing."""
_REMEMBERED = 6
_TIPPED = 20
_FULLEST = 0.95
"""A run is sized for at most this load, since one that sheds load may be offered any."""


class SimulatingPredictor(Predictor):
    """The seeds are fixed, so a question always gets the same answer."""

    def __init__(
        self,
        estimate: Estimate,
        note: str = "",
        *,
        is_rough: bool = False,
        most_runs: int = _MOST_RUNS,
    ) -> None:
        """A rough one stops at two runs, which is enough to check a fit by."""
        super().__init__(estimate, "simulation", note)
        self._most_runs = 2 if is_rough else most_runs
        self._storms = None if is_rough else StormTrial(estimate)
        self._remembered: dict[bytes, Runs] = {}

    def like(self, estimate: Estimate) -> "SimulatingPredictor":
        return SimulatingPredictor(estimate, self.note)

    @cached_property
    def simulator(self) -> Simulator:
        return Simulator(
            self.application, self.fluid.network, self.estimate.replay or Replay.empty()
        )

    def schedule(self, setting: Setting) -> Schedule:
        """A warm-up that lets the slowest queue settle, and a run that is some times longer."""
        settled, peak = setting, self.loads(setting).peak
        if peak >= 1 or (self.application.sheds_load and peak > _FULLEST):
            settled = replace(setting, rate=setting.rate * _FULLEST / peak)
        state = self.fluid_answer(settled, [(ALL_ENTRIES, MEAN)])
        visits = np.array([self.application.visits[s] for s in self.application.names.service_of])
        # A queue forgets its start after about in_flight / (1 - utilisation) of its own requests.
        settling = (
            state.in_flight / (1 - state.utilization) / np.maximum(visits * state.shares, 1e-9)
        )
        # With fewer than are under way at once, the later stages would still be empty.
        filling = min(2 * setting.rate * state.values[0], _LONGEST_FILLING)
        warmup = (
            100
            + 4 * settling[state.utilization > 0.05].max(initial=0)
            + 4 * np.max(state.slots / (1 - state.slots) ** 2, initial=0)
            + filling
        )
        usual = min(
            _EVENTS_PER_RUN / self.simulator.events, _PER_RECORDED * self._recorded_requests
        )
        usual = int(np.clip(usual, _SHORTEST_RUN, _LONGEST_RUN))
        # Powers of two, so that nearby settings measure the very same requests.
        warmup = 2 ** math.ceil(math.log2(max(min(warmup, 8 * usual), filling)))
        return Schedule(
            max(usual, min(2 * warmup, 8 * usual)),
            warmup,
            gaps=self.usual_gaps(setting.rate),
            most_abandoned=storm_size(self.application, setting.rate),
        )

    @property
    def _recorded_requests(self) -> float:
        return self.recording.requests if self.recording else math.inf

    def usual_gaps(self, rate: float) -> Floats:
        """Empty for Poisson arrivals."""
        replay, recording = self.estimate.replay, self.recording
        if replay and recording and recording.arrivals == "recorded":
            return replay.gaps_at(rate)
        return np.empty(0)

    def runs(self, setting: Setting) -> Runs:
        if (runs := self._remembered.pop(key := setting.packed().tobytes(), None)) is None:
            schedule = self.schedule(setting)
            size = self.simulator.events * (schedule.warmup + schedule.requests)
            most = int(np.clip(_MOST_EVENTS / size, 2, self._most_runs)) // 2 * 2
            runs = self.simulator.run(setting, range(first := min(RUNS, most)), schedule)
            count = first if runs.has_tipped.any() else min(first * self._repeats(runs), most)
            if count > first:
                runs = runs.joined(self.simulator.run(setting, range(first, count), schedule))
        self._remembered = dict([*self._remembered.items(), (key, runs)][-_REMEMBERED:])
        return runs

    def _repeats(self, runs: Runs) -> int:
        """How many times as long they must be for a precise p95."""
        noise = runs.series.figures([(ALL_ENTRIES, 0.95)])
        wanted = max(_WANTED_NOISE, 0.4 / math.sqrt(self._recorded_requests))
        return round(float(noise[1, 0] / wanted) ** 2)

    def is_overloaded(self, setting: Setting) -> bool:
        if self.application.sheds_load:
            return False
        if not self.application.timeouts:
            return super().is_overloaded(setting)
        # A caller that gives up holds its slots for less than the mean time that the load counts.
        loads = self.loads(setting)
        return bool(max(loads.processors.max(), loads.nodes.max(initial=0)) >= 1)

    def answer(self, setting: Setting, questions: Questions, *, is_hasty: bool = False) -> Answers:
        if self.is_overloaded(setting):
            return self.fluid_answer(setting, questions)
        runs = self.runs(setting)
        is_storm = not is_hasty and self._tips_over(setting, runs)
        summarise = partial(self.summarise, setting, runs, is_storm=is_storm)
        if not (calibration := self.estimate.calibration):
            return summarise(questions)
        both = summarise([*questions, *self._standard])
        values, standard = np.split(both.values, [len(questions)])
        if both.is_stable:
            factors = calibration.factors_at(questions, standard, self._trend, self.load(setting))
            values = _in_order(values * factors, questions)
        return replace(both, values=values, noise=both.noise[: len(questions)])

    def _tips_over(self, setting: Setting, runs: Runs) -> bool:
        if not (self._storms and self.application.timeouts):
            return False
        return self._storms.tips_over(
            setting, self.schedule(setting), runs, self.loads(setting).peak
        )

    @property
    def _trend(self) -> Trend | None:
        return self.recording.trend if self.recording else None

    @property
    def _standard(self) -> Questions:
        return standard_questions(len(self.application.entries))

    def summarise(
        self,
        setting: Setting,
        runs: Runs,
        questions: Questions,
        *,
        steady: bool = True,
        is_storm: bool = False,
    ) -> Answers:
        application = self.application
        is_storm |= has_tipped(application, runs) if steady else bool(runs.has_tipped.any())
        means = runs.means(application)
        values, noise = runs.series.figures(questions)
        if (unseen := np.isnan(values)).any():  # an entry so rare that it had no request
            values[unseen] = self.fluid_answer(setting, questions).values[unseen]
            noise[unseen] = 0.5
        shares, in_flight, in_transit = setting.weights.copy(), means.in_flight, means.in_transit
        utilization, slots, is_swamped = find_saturation(application, setting, means)
        is_exact = not (application.load_aware_groups or runs.failed.any() or means.timeouts)
        if steady and is_exact:
            utilization = self.loads(setting).processors
        for members in map(list, application.load_aware_groups):
            if (served := means.rate[members]).any():
                shares[members] = shares[members].sum() * served / served.sum()
        # Retries add to the load, and a load-aware balancer may give a slow replica too much.
        is_full = is_swamped & (steady and not is_exact)
        utilization[is_full] = 1.0
        if not steady and np.isfinite(values).all():
            slots = np.minimum(slots, 0.999)
        for semaphore, level in zip(application.semaphores, slots, strict=True):
            if (holder := semaphore.replica) is not None:
                utilization[holder] = max(utilization[holder], level)
                is_full[holder] |= level >= 1
            elif level >= 1:
                in_transit = math.inf
        if steady and application.has_laws:
            # Where a crowd slows a replica down, one burst can tip it over for good.
            usual = self.fluid_answer(setting, []).in_flight
            is_full |= in_flight > _TIPPED * (usual + np.maximum(setting.cores, 1))
        if is_storm and not is_full.any() and in_transit < math.inf:
            is_full[utilization.argmax()] = True
        if is_full.any() or in_transit == math.inf:
            values[:], in_flight[is_full] = np.inf, np.inf
        return Answers(
            values,
            noise,
            shares,
            utilization,
            in_flight,
            in_transit,
            means.critical,
            slots=slots,
            failed=_failed_shares(
                runs.failed | self._are_too_late(runs), runs.entries, len(application.entries)
            ),
            has_tipped=is_storm,
        )

    def _are_too_late(self, runs: Runs) -> Mask:
        """Past the time after which the recording's requests were given up."""
        timeouts = np.array([self.timeout(n) for n in range(1 + len(self.application.entries))])
        if np.isinf(timeouts).all():
            return np.zeros_like(runs.failed)
        return np.asarray(runs.latencies > np.minimum(timeouts, timeouts[0])[runs.entries])

    def _interval(self, setting: Setting, questions: Questions, central: Answers) -> Floats:
        """The other fits, the recording's noise and the simulation's, added in quadrature."""
        errors = self.other_errors(setting, questions, central)
        return widened(central.values, self.spread_of_fits(setting, questions), errors)

    def other_errors(self, setting: Setting, questions: Questions, central: Answers) -> Floats:
        if not self.estimate.calibration:
            return np.tile(central.noise, (2, 1))
        standard = self.summarise(setting, self.runs(setting), self._standard).values
        return np.hypot(central.noise, self.model_errors(setting, questions, standard))

    def model_errors(self, setting: Setting, questions: Questions, standard: Floats) -> Floats:
        """Two rows, as of `other_errors`, where the standard figures were simulated as given."""
        if not (calibration := self.estimate.calibration):
            return np.zeros((2, len(questions)))
        return calibration.errors_at(questions, standard, self._trend, self.load(setting))

    def spread_of_fits(self, setting: Setting, questions: Questions) -> Floats:
        return OtherFits(self, self.simulator, setting, self.schedule(setting)).spread(questions)

    def cdf(self, setting: Setting, entry: int, times: Floats) -> Floats:
        return self._cdf_from_quantiles(setting, entry, times, 6)


def widened(values: Floats, spread: Floats, errors: Floats) -> Floats:
    """Two rows, from the rows of `spread_of_fits` and the standard errors of all else."""
    below, above = np.hypot(spread, NORMAL_95 * errors)
    with np.errstate(over="ignore"):
        return np.asarray(values * np.exp([-below, above]))


def _failed_shares(failed: Mask, entries: Ints, count: int) -> Floats:
    """Of all entries, and then of each."""
    if not failed.any():
        return np.zeros(1 + count)
    lost, asked = (
        np.bincount(own, minlength=1 + count) for own in (entries[failed], entries.ravel())
    )
    lost[0], asked[0] = lost[1:].sum(), asked[1:].sum()
    return np.asarray(lost / np.maximum(asked, 1))


def _in_order(values: Floats, questions: Questions) -> Floats:
    """Scaling must not put a higher percentile below a lower one."""
    order = sorted(range(len(questions)), key=questions.__getitem__)
    for lower, higher in pairwise(order):
        if questions[lower][0] == questions[higher][0] and questions[lower][1] != MEAN:
            values[higher] = max(values[higher], values[lower])
    return values
