"""`simulate`: one experiment with the user's own length, seed and arrivals. Nothing is scaled."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.display import notebook_html
from cloudrudder.errors import InputError, option, unknown_name
from cloudrudder.model.application.what_if import Rate
from cloudrudder.model.engine.answers import standard_questions
from cloudrudder.model.engine.setting import Setting
from cloudrudder.model.engine.simulator import Runs, Schedule
from cloudrudder.model.engine.visit_log import as_spans
from cloudrudder.model.predict.by_simulation import RUNS, SimulatingPredictor, widened
from cloudrudder.model.predict.predict import as_prediction, predict
from cloudrudder.model.predict.prediction import Prediction, prediction_blocks
from cloudrudder.runtime.progress import showing_progress
from cloudrudder.traces.formats.otlp_writer import TRACES, write_otlp
from cloudrudder.traces.requests.entries import entry_name
from cloudrudder.traces.requests.rate_file import read_rates
from cloudrudder.traces.spans import Spans
from cloudrudder.units import parse_count, parse_duration, parse_number

if TYPE_CHECKING:
    import pandas as pd


Arrivals = str | os.PathLike[str] | Sequence[tuple[float, float]] | Callable[[float], float] | None

_PROCESSES = ("poisson", "recorded")
_USUAL_REQUESTS, _USUAL_TRACED_REQUESTS = 200_000, 10_000
_MOST_REQUESTS, _MOST_TRACED_EVENTS = 50_000_000, 30_000_000
_LONGEST_RUN = 2_000_000
_MOST_CLIENTS = 10**6
_STEPS_OF_A_FUNCTION = 2000


@dataclass(frozen=True)
class Simulation(Prediction):
    """What one simulation measured. It is not scaled to the recording."""

    requests: int
    seconds: float
    """The simulated time in which they arrived."""
    seed: int
    _runs: Runs | None = field(default=None, repr=False, compare=False)
    _entries: tuple[str, ...] = field(default=(), repr=False, compare=False)

    def request_frame(self) -> "pd.DataFrame":
        """One row per request. Long simulations are several runs, each with a clock of its own."""
        import pandas as pd

        if self._runs is None:
            return pd.DataFrame(columns=["run", "arrival", "entry", "latency", "failed"])
        runs, cells = self._runs, np.nonzero(self._runs.entries)
        return pd.DataFrame(
            {
                "run": cells[0],
                "arrival": runs.arrivals[cells],
                "entry": pd.Categorical.from_codes(
                    runs.entries[cells] - 1, pd.Index(self._entries)
                ),
                "latency": runs.latencies[cells],
                "failed": runs.failed[cells],
            }
        )

    def _repr_html_(self) -> str:
        run = f"Simulated {self.requests:,} requests over {self.seconds:,.0f} s, seed {self.seed}."
        blocks = prediction_blocks(self, "simulated")
        return notebook_html([run, *blocks] if self.requests else blocks, self.warnings)


@dataclass(frozen=True)
class Experiment:
    """As the user gave it. See `Model.simulate`."""

    requests: int | None = None
    duration: float | str | None = None
    arrivals: Arrivals = None
    clients: int | None = None
    think: float | str = 0
    seed: int = 0
    spans: str | os.PathLike[str] | None = None
    force: bool = False

    @property
    def is_steady(self) -> bool:
        """Whether requests arrive at the setting's rate."""
        is_process = isinstance(self.arrivals, str) and self.arrivals in _PROCESSES
        return self.clients is None and (self.arrivals is None or is_process)

    def check(self, rate: Rate) -> None:
        """That the arguments go together."""
        pace = {"rate": rate, "arrivals": self.arrivals, "duration": self.duration}
        if self.clients is not None and (given := [k for k, v in pace.items() if v is not None]):
            raise InputError(
                f"{option('clients')} set their own pace, for a number of {option('requests')}. "
                f"Leave out {option(given[0])}."
            )
        if self.clients is None and self.think:
            raise InputError(f"{option('think')} is for a closed loop. Give {option('clients')}.")
        if rate is not None and not self.is_steady:
            raise InputError(
                f"{option('rate')} and {option('arrivals')} both set the rate. Give one of them."
            )
        if self.requests is not None and self.duration is not None:
            raise InputError(
                f"{option('requests')} and {option('duration')} both set the length. Give one of "
                "them."
            )
        if self.requests is not None and self.clients is None and not self.is_steady:
            raise InputError(
                f"{option('requests')}: with a rate that changes, give {option('duration')} "
                "instead."
            )
        if self.spans:
            TRACES.check(self.spans, force=self.force)

    def count(self) -> int:
        usual = _USUAL_TRACED_REQUESTS if self.spans else _USUAL_REQUESTS
        requests = usual if self.requests is None else self.requests
        return parse_count(requests, option("requests"), 1, _MOST_REQUESTS)


def simulate(
    predictor: SimulatingPredictor, setting: Setting, experiment: Experiment
) -> Simulation:
    seed = parse_count(experiment.seed, option("seed"), 0, 2**40)
    seconds, arrivals = _seconds(experiment.duration), experiment.arrivals
    traced, steady = bool(experiment.spans), experiment.is_steady
    is_overloaded = steady and predictor.is_overloaded(setting)
    has_no_figures = is_overloaded and seconds is None

    if experiment.clients is not None:
        runs = _closed_run(predictor, setting, experiment, seed)
        setting = replace(setting, rate=np.count_nonzero(runs.entries) / runs.seconds)
    elif steady and seconds is None:
        schedule = Schedule(experiment.count(), gaps=_gaps(predictor, arrivals, setting.rate))
        if has_no_figures and not traced:
            return _overload(predictor, setting, seed)
        runs = _steady_runs(predictor, setting, schedule, seed, traced=traced)
    else:
        schedule = _changing([(0, setting.rate)] if steady else arrivals, seconds)
        if steady:
            schedule = replace(schedule, gaps=_gaps(predictor, arrivals, setting.rate))
        setting = replace(setting, rate=_expected_requests(schedule) / schedule.duration)
        runs = _timed_run(predictor, setting, schedule, seed, traced=traced)

    if experiment.spans:
        assert runs.log is not None
        spans = as_spans(predictor.application, runs.log)
        write_otlp(experiment.spans, spans, force=experiment.force)
    if has_no_figures:
        return _overload(predictor, setting, seed)
    is_closed = experiment.clients is not None
    return _result(
        predictor, setting, runs, seed, steady=steady and not is_overloaded, is_closed=is_closed
    )


def _seconds(duration: float | str | None, argument: str = "duration") -> float | None:
    if isinstance(duration, str) and not duration.replace(".", "", 1).isdigit():
        return parse_duration(duration, option(argument))
    return None if duration is None else parse_number(duration, option(argument))


def _overload(predictor: SimulatingPredictor, setting: Setting, seed: int) -> Simulation:
    """Its latency would only say how long the run was."""
    return Simulation(**vars(predict(predictor, setting)), requests=0, seconds=0, seed=seed)


def record(predictor: SimulatingPredictor, setting: Setting, seconds: float, seed: int) -> Spans:
    """The traces of this many seconds from an empty start."""
    gaps = predictor.usual_gaps(setting.rate)
    schedule = replace(_changing([(0, setting.rate)], seconds), gaps=gaps)
    log = _timed_run(predictor, setting, schedule, seed, traced=True).log
    assert log is not None
    return as_spans(predictor.application, log)


def _gaps(predictor: SimulatingPredictor, arrivals: object, rate: float) -> Floats:
    if arrivals != "recorded":
        return predictor.usual_gaps(rate) if arrivals is None else np.empty(0)
    replay = predictor.estimate.replay
    if replay is None or not replay.gaps.any():
        raise InputError(
            f"{option('arrivals', 'recorded')}: this model holds no arrivals. Give traces or a "
            "fitted model."
        )
    return replay.gaps_at(rate)


def _changing(arrivals: Arrivals, seconds: float | None) -> Schedule:
    if callable(arrivals):
        if seconds is None:
            raise InputError("arrivals: a function has no end. Give a duration too.")
        times, step = np.linspace(0, seconds, _STEPS_OF_A_FUNCTION, endpoint=False, retstep=True)
        table = np.array([(time, arrivals(time + step / 2)) for time in times.tolist()], float)
    elif isinstance(arrivals, str | os.PathLike):
        if not os.path.exists(arrivals):  # noqa: PTH110 (any text may come here)
            raise unknown_name(
                option("arrivals"), "file or process", os.fspath(arrivals), _PROCESSES
            )
        table = read_rates(arrivals)
    else:
        try:
            table = np.array(arrivals, float)
        except (TypeError, ValueError):
            table = np.empty(0)
    is_table = table.ndim == 2 and table.shape[1] == 2 and len(table) > 0
    if (
        not is_table
        or not (np.isfinite(table) & (table >= 0)).all()
        or (np.diff(table[:, 0]) <= 0).any()
    ):
        raise InputError("arrivals: give pairs of rising seconds and a rate, none negative.")
    times, rates = table[:, 0] - table[0, 0], table[:, 1].copy()
    if seconds is None and len(times) == 1:
        raise InputError(
            f"{option('arrivals')}: one rate has no end. Give {option('duration')} too."
        )
    # The last rate holds for as long as the one before it.
    return Schedule(0, 0, seconds or float(2 * times[-1] - times[-2]), times, rates)


def _expected_requests(schedule: Schedule) -> float:
    edges = np.minimum(np.append(schedule.times, math.inf), schedule.duration)
    return float(np.diff(edges) @ schedule.rates)


def _check_size(predictor: SimulatingPredictor, requests: float, *, traced: bool) -> None:
    most = int(_MOST_TRACED_EVENTS / predictor.simulator.events) if traced else _MOST_REQUESTS
    if requests > most:
        raise InputError(
            f"That is {requests:,.0f} requests, and at most {most:,} can be "
            f"{'written as spans' if traced else 'simulated'}. Lower {option('requests')} or "
            f"{option('duration')}."
        )


def _shown_runs(
    predictor: SimulatingPredictor,
    setting: Setting,
    seeds: list[int],
    schedule: Schedule,
    traced: bool,
) -> Runs:
    with showing_progress("Simulating") as report:
        return predictor.simulator.run(setting, seeds, schedule, spans=traced, report=report)


def _steady_runs(
    predictor: SimulatingPredictor,
    setting: Setting,
    schedule: Schedule,
    seed: int,
    *,
    traced: bool,
) -> Runs:
    """Traces are one unbroken run from an empty start. Otherwise threads share the requests."""
    _check_size(predictor, requests := schedule.requests, traced=traced)
    usual = predictor.schedule(setting)
    warmup = 0 if traced else usual.warmup
    count = (
        1
        if traced or requests < 4 * RUNS * warmup
        else RUNS * math.ceil(requests / (RUNS * _LONGEST_RUN))
    )
    each = replace(schedule, requests=math.ceil(requests / count), warmup=warmup)
    if not traced:
        each = replace(each, most_abandoned=usual.most_abandoned)
    runs = _shown_runs(predictor, setting, [seed << 16 | i for i in range(count)], each, traced)
    runs.entries.ravel()[requests:] = 0
    return runs


def _closed_run(
    predictor: SimulatingPredictor, setting: Setting, experiment: Experiment, seed: int
) -> Runs:
    """As a load test makes it. Its rate is a result."""
    count, traced, think = experiment.count(), bool(experiment.spans), experiment.think
    _check_size(predictor, count, traced=traced)
    clients = parse_count(experiment.clients, option("clients"), 1, _MOST_CLIENTS)
    pause = 0.0 if think in (0, "0") else _seconds(think, "think") or 0.0
    schedule = Schedule(count, 0 if traced else 10 * clients, clients=clients, think=pause)
    runs = _shown_runs(predictor, setting, [seed << 16], schedule, traced)
    if runs.seconds < 1e-9:
        raise InputError(
            f"All were sent at once. Raise {option('requests')}, or give {option('think')}."
        )
    return runs


def _timed_run(
    predictor: SimulatingPredictor, setting: Setting, schedule: Schedule, seed: int, *, traced: bool
) -> Runs:
    expected = _expected_requests(schedule)
    _check_size(predictor, expected, traced=traced)
    # Recorded gaps run ahead of their mean by at most one pass through them.
    room = int(expected + 10 * math.sqrt(expected)) + 100 + len(schedule.gaps)
    runs = _shown_runs(predictor, setting, [seed << 16], replace(schedule, requests=room), traced)
    if not runs.entries.any():
        raise InputError(
            f"No request arrived in that time. Raise the rate or {option('duration')}."
        )
    return runs


def _result(
    predictor: SimulatingPredictor,
    setting: Setting,
    runs: Runs,
    seed: int,
    *,
    steady: bool,
    is_closed: bool,
) -> Simulation:
    entries = predictor.application.entries
    questions = standard_questions(len(entries))
    answers, bounds = predictor.summarise(setting, runs, questions, steady=steady), None
    # Under a changing rate, the other fits are compared at its mean.
    is_carried = not is_closed and predictor.loads(setting).peak < 1
    if answers.is_stable:
        fits = predictor.spread_of_fits(setting, questions) if is_carried else np.zeros((2, 1))
        errors = np.hypot(answers.noise, predictor.model_errors(setting, questions, answers.values))
        bounds = widened(answers.values, fits, errors)
        if steady and is_carried:
            bounds = predictor.with_cautious_end(setting, questions, bounds)
    prediction = as_prediction(
        predictor, setting, answers, bounds, has_cautious_end=steady and is_carried
    )
    return Simulation(
        **vars(prediction),
        requests=int(np.count_nonzero(runs.entries)),
        seconds=runs.seconds,
        seed=seed,
        _runs=runs,
        _entries=tuple(entry_name(*key) for key in entries),
    )
