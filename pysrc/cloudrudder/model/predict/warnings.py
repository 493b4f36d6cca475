"""The warnings that go with a prediction, the most harmful first."""

import re
import shlex
from collections.abc import Iterable
from functools import partial

import numpy as np

from cloudrudder.arrays import Floats, Mask
from cloudrudder.errors import listing, option
from cloudrudder.model.application.call_tree import Application, Group
from cloudrudder.model.application.slots import Semaphore
from cloudrudder.model.engine.answers import FIGURES, Answers
from cloudrudder.model.engine.correction import LearnedCorrection
from cloudrudder.model.engine.fluid import Loads
from cloudrudder.model.fitted.estimate import Estimate
from cloudrudder.model.predict.prediction import percentage
from cloudrudder.traces.requests.entries import entry_name
from cloudrudder.traces.requests.latency import LEVELS
from cloudrudder.units import format_duration

_P95 = FIGURES.index(0.95)
_BUSY_FOR_FLUID, _NEARLY_FULL = 0.6 + 1e-9, 0.9 + 1e-9
_FAR_FROM_RECORDED, _FAR_HIGHER_RATE = 0.2, 1.5
_WIDE_RANGE = 1.4
_NEAR_THE_TRAINING = 0.05
_NOISY, _FEW_REQUESTS = 0.05, 1000
_ASKS_FOR_CORES = re.compile(r"--cores .*=N'?$")


def overloaded_levels(application: Application, utilization: Floats) -> str:
    """`b1 at 109%`, or empty if no replica is overloaded."""
    return _levels(application, utilization, utilization >= 1)


def slots_words(application: Application, semaphore: Semaphore) -> str:
    """Such as `the 2 connections from api to db`."""
    size, holder = int(semaphore.slots.size), semaphore.replica
    noun = {"workers": "worker", "connections": "connection", "dependency": "slot"}[semaphore.kind]
    counted = f"the one {noun}" if size == 1 else f"the {size} {noun}s"
    if holder is not None and semaphore.peer:
        return f"{counted} from {application.names.labels[holder]} to {semaphore.peer}"
    return f"{counted} of {semaphore.name}"


def busy_resources(
    application: Application, levels: Floats, slots: Floats, loads: Loads | None, least: float
) -> str:
    """Such as `b1 at 95%, the node n1 at 92%`: what is that busy, by replica and by semaphore.

    A replica is named for what it has least of, and not at all if only its node is busy.
    """
    labels, crowded = application.names.labels, {}
    if loads:
        crowded = {n: x for n, x in zip(application.nodes, loads.nodes, strict=True) if x >= least}
    own: dict[int, tuple[str, float]] = {}
    for i in np.flatnonzero(levels >= least).tolist():
        replica = application.replicas[i]
        if not (loads and replica.node in crowded and loads.processors[i] < least):
            limit = "the processor limit of " if replica.cpu_limit < replica.cores else ""
            own[i] = limit + labels[i], levels[i]
    shared = [(f"the node {name}", level) for name, level in crowded.items()]
    for semaphore, level in zip(application.semaphores, slots, strict=True):
        if (holder := semaphore.replica) is None and level >= least:
            shared.append((slots_words(application, semaphore), level))
        elif holder is not None and level >= max(levels[holder], least):
            own[holder] = slots_words(application, semaphore), level
    return listing(f"{name} at {level:.0%}" for name, level in [*shared, *own.values()])


def overload_message(
    application: Application, levels: Floats, slots: Floats, loads: Loads | None = None
) -> str:
    """From the utilisation of each replica and of each semaphore. `loads` tell of the nodes."""
    if not (full := busy_resources(application, levels, slots, loads, 1)):
        return "The equations have no stationary point: a state grows without end, or swings."
    return (
        f"Overloaded: {full} of capacity. Queues grow without end, so requests that wait there "
        "have no latency to give."
    )


def processor_utilization(answers: Answers, loads: Loads | None) -> Floats:
    """By replica, without its slots. There are `loads` wherever there are slots or nodes."""
    return np.minimum(loads.processors, answers.utilization) if loads else answers.utilization


def cores_flags(services: Iterable[str]) -> str:
    return " ".join(f"--cores {shlex.quote(s + '=N')}" for s in list(dict.fromkeys(services))[:6])


def asks_for_cores(warning: str) -> bool:
    return bool(_ASKS_FOR_CORES.search(warning))


def said_once(warnings: Iterable[str]) -> tuple[str, ...]:
    """Of those that ask for core counts, the first stays, which is the nearest to the answer.

    A model file holds its recording's warnings as text, so only their text tells which those are.
    """
    firsts: dict[str, str] = {}
    for warning in warnings:
        firsts.setdefault("--cores" if asks_for_cores(warning) else warning, warning)
    return tuple(firsts.values())


def prediction_warnings(
    estimate: Estimate,
    rate: float,
    answers: Answers,
    bounds: Floats | None,
    loads: Loads | None,
    assumed: list[str],
    *,
    is_simulated: bool,
) -> list[str]:
    """`assumed` is the sentence of `assumed_limits`, where those widen the interval."""
    application, recording = estimate.application, estimate.recording
    is_fluid = not (is_simulated or estimate.correction)
    warnings = _instability(application, answers, loads, is_simulated=is_simulated)
    warnings += _among_failures(application, answers) + _odd(estimate) + assumed
    processors = processor_utilization(answers, loads)
    warnings += _range_of_cores(application, answers, processors, bounds)
    if answers.is_stable:
        warnings += _extrapolation(estimate, rate, answers.shares, processors)
        warnings += _crowding(application, answers, loads, is_fluid=is_fluid)
    if is_fluid:
        warnings += _beyond_the_fluid_model(application)
    warnings += list(recording.warnings) if recording else _unknown_cores(application)
    is_short = recording is not None and recording.requests < _FEW_REQUESTS
    if answers.is_stable and answers.noise[_P95] > _NOISY and not is_short:
        warnings.append(
            "Too few requests were simulated for a precise p95: its standard error is "
            f"{answers.noise[_P95]:.0%}. Use `simulate` with more {option('requests')}."
        )
    return warnings


def _instability(
    application: Application, answers: Answers, loads: Loads | None, *, is_simulated: bool
) -> list[str]:
    utilization = answers.utilization
    if answers.is_stable:
        return []
    if answers.has_tipped:
        return [
            "Collapse: calls time out, and the work that nobody waits for any more makes others "
            "time out too. In the simulation this did not end. Lower the rate, make fewer "
            "attempts, or bound the queues."
        ]
    if not is_simulated or busy_resources(application, utilization, answers.slots, loads, 1):
        return [overload_message(application, utilization, answers.slots, loads)]
    return [
        f"Collapse: {_levels(application, utilization, np.isinf(answers.in_flight))} of "
        "capacity. By its share law a crowd gets less work done, and in the simulation one "
        f"burst tipped it over for good. {option('method', 'fluid')} shows the time before that."
    ]


def _among_failures(application: Application, answers: Answers) -> list[str]:
    """For all entries together, or else for the one that fails most."""
    if answers.failed is None or not answers.is_stable:
        return []
    names = ["", *(f" to {entry_name(*key)}" for key in application.entries)]
    for entry in (0, int(answers.failed.argmax())):
        share = float(answers.failed[entry])
        if among := [f"p{100 * level:g}" for level in LEVELS if share > 1 - level]:
            return [
                f"The load makes {percentage(share)} of requests{names[entry]} time out or be "
                f"refused, so the {' and '.join(among)} {'lie' if among[1:] else 'lies'} among "
                "failed ones. They count as the slowest, and no limit on such a figure is met."
            ]
    return []


def _odd(estimate: Estimate) -> list[str]:
    if estimate.recording:
        return [replica.sentence for replica in estimate.recording.odd]
    pairs = zip(estimate.application.names.labels, estimate.application.replicas, strict=True)
    odd = listing(label for label, replica in pairs if replica.is_odd)
    return [f"The model marks {odd} with `refuses`, so no plan moves traffic there."] if odd else []


def _crowding(
    application: Application, answers: Answers, loads: Loads | None, *, is_fluid: bool
) -> list[str]:
    busier_than = partial(busy_resources, application, answers.utilization, answers.slots, loads)
    if is_fluid and (busy := busier_than(_BUSY_FOR_FLUID)):
        return [
            f"Busy: {busy} of capacity. The fluid model gives every request the average processor "
            "share, so the real p95 and p99 are likely to be higher."
        ]
    if full := busier_than(_NEARLY_FULL):
        return [
            f"Nearly full: {full} of capacity. A little more load, or a little less speed, gives "
            "a far higher latency."
        ]
    return []


def _extrapolation(
    estimate: Estimate, rate: float, shares: Floats, processors: Floats
) -> list[str]:
    application, recording = estimate.application, estimate.recording
    if estimate.correction:
        return _beyond_the_training(application, estimate.correction, rate, shares)
    if recording is None:
        return []
    advice = "This is extrapolation: move part of the way, record again and refit."
    if (far := processors > np.add(recording.utilization, _FAR_FROM_RECORDED)).any():
        levels = _levels(application, processors, far)
        return [f"Far busier than in the recording: {levels} of capacity. {advice}"]
    earlier = recording.history.highest_rate if recording.history else 0
    highest = max(recording.busiest_rate, earlier, *recording.rates or [rate])
    if rate > _FAR_HIGHER_RATE * highest:
        return [f"The rate is {rate / highest:.2g} times the highest recorded. {advice}"]
    return []


def _beyond_the_training(
    application: Application, correction: LearnedCorrection, rate: float, shares: Floats
) -> list[str]:
    (slowest, *least), (fastest, *most) = correction.seen.tolist()
    ranges = zip(application.names.labels, least, most, shares.tolist(), strict=True)
    beyond = [
        f"shares of {label} from {low:.2f} to {high:.2f}"
        for label, low, high, share in ranges
        if not low - _NEAR_THE_TRAINING <= share <= high + _NEAR_THE_TRAINING
    ]
    if not slowest * (1 - _NEAR_THE_TRAINING) <= rate <= fastest * (1 + _NEAR_THE_TRAINING):
        beyond.insert(0, f"rates from {slowest:.3g} to {fastest:.3g}")
    warnings = []
    if beyond:
        warnings.append(
            f"The correction was trained on {listing(beyond, 3)}. Beyond that it may be far off: "
            "record there too, and fit again."
        )
    if correction.error is None:
        warnings.append("The correction was not tested on other recordings, so it has no interval.")
    return warnings


def _levels(application: Application, utilization: Floats, chosen: Mask) -> str:
    labels = application.names.labels
    return listing(f"{labels[i]} at {utilization[i]:.0%}" for i in np.flatnonzero(chosen))


def _range_of_cores(
    application: Application, answers: Answers, processors: Floats, bounds: Floats | None
) -> list[str]:
    """Where the interval is wide, and guessed core counts are among the busiest."""
    if bounds is None or bounds[1, _P95] <= _WIDE_RANGE * bounds[0, _P95]:
        return []
    busy = min(answers.utilization.max() / 2, 1)
    guessed = [
        application.replicas[i].service
        for i in np.argsort(-processors)
        if application.replicas[i].is_guessed and processors[i] >= max(busy, 0.3)
    ]
    if not guessed:
        return []
    low, high = map(format_duration, bounds[:, _P95].tolist())
    return [
        "This answer depends on core counts that the data does not show: the p95 may be anywhere "
        f"from {low} to {high}. Narrow it by fitting with {cores_flags(guessed)}"
    ]


def _unknown_cores(application: Application) -> list[str]:
    pairs = zip(application.names.labels, application.replicas, strict=True)
    assumed = [label for label, replica in pairs if replica.cores_source == "assumed"]
    return [f"The core counts of {listing(assumed)} are assumed, not measured."] if assumed else []


def _beyond_the_fluid_model(application: Application) -> list[str]:
    forking = [
        entry_name(*key)
        for key, endpoint in application.endpoints.items()
        if any(isinstance(step, Group) and step.mode == "parallel" for step in endpoint.steps)
    ]
    others = {replica.discipline for replica in application.replicas} - {"ps"}
    others |= {balancer.algorithm for balancer in application.balancers.values()} - {"random"}
    if application.policies:
        others.add("timeouts and retries")
    if any(one.slots.queue < np.inf for one in application.semaphores):
        others.add("bounded queues")
    if any(replica.cpu_limit < np.inf for replica in application.replicas):
        others.add("the stalls of processor limits")
    warnings = []
    if forking:
        warnings.append(
            f"There are parallel calls in {listing(forking, 3)}. The fluid model only approximates "
            "them: all add load, but latency follows the one that is slowest on average, so it "
            "comes out low."
        )
    if others:
        warnings.append(
            f"The fluid model does not know {listing(sorted(others))}. Leave out "
            f"{option('method')} to simulate it."
        )
    return warnings
