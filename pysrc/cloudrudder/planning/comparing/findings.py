"""What differs between two sides, with few false alarms however many things are tested."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import numpy as np
import scipy

from cloudrudder.planning.comparing.costs import BLOCKS, Cells, Costs
from cloudrudder.planning.comparing.pairing import Pairing, moved_traffic, pair_replicas
from cloudrudder.planning.comparing.ratios import Ratio, ratio_of
from cloudrudder.traces.requests.entries import entry_name

Verdict = Literal["slower", "faster", "same", "unclear"]
K = TypeVar("K")

_ALARMS_BY_WORK, _ALARMS_BY_OTHERS = 0.04, 0.01
"""Chances that noise alone makes any service's work look slower, or anything else."""
_DRIFT, _ENDPOINT_DRIFT = 0.015, 0.04
"""The same code differs by so much between recordings, beyond their noise."""
_CONTENTION = 0.02
"""For `Costs.doubts`: real servers do not take quite the same work at every load."""
_REROUTING, SLIGHT_MOVE = 0.3, 0.2
"""The error for each share of traffic that moved, beyond a slight move. In a real recording, work
changed so with the weights even in services that shared no replica with them."""
_FEWEST_MORE_CALLS = 0.02
_FEWEST_WHOLE, OTHER_LOSSES = 0.1, 0.03
_MANY_SERVICES, _RISEN, MORE_LOAD = 4, 1.05, 1.15
MAY_HIDE = 0.1
"""Above the tolerance. If an interval allows more than that, the data cannot tell."""


@dataclass(frozen=True)
class Change:
    """One figure at the same mix of requests."""

    before: float
    after: float
    ratio: float
    interval: tuple[float, float]
    verdict: Verdict
    """`same` rules out a rise of ten points over the tolerance, and `unclear` does not."""


@dataclass(frozen=True)
class Findings:
    work: dict[str, Change]
    own_time: dict[str, Change]
    """Where `work` is from metrics: what the traces show, with waits that use no processor."""
    endpoints: dict[str, Change]
    calls: dict[tuple[str, str], Change]
    waits: dict[str, Change]
    whole: Change | None
    """Only where a service has a new peer, which has nothing to be compared with by itself."""
    common_rise: float
    """A factor on nearly all services that the load may have caused, or 1."""


def find_changes(
    before: Costs, after: Costs, pairings: Mapping[str, Sequence[Pairing]], tolerance: float
) -> Findings:
    """Services that `pairings` lacks are paired here."""
    doubts = _Doubts.between(before, after)
    work, own_time, endpoints = _work_ratios(before, after, pairings, doubts)
    if (common := _common_rise(work, after.rate / before.rate)) > 1:
        work, own_time = _lowered(work, common), _lowered(own_time, common)
        endpoints = _lowered(endpoints, common)
    calls = {key: doubts.blurred(one) for key, one in _shared(before.calls, after.calls).items()}
    waits = _shared(before.waits, after.waits)
    waits = {name: ratio.widened(doubts.noisy * _DRIFT) for name, ratio in waits.items()}
    wholes = {}
    if after.calls.keys() - before.calls.keys() and (whole := _whole(before, after, waits)):
        wholes[""] = doubts.blurred(whole).widened(doubts.noisy * _ENDPOINT_DRIFT)
    others = len(own_time) + len(endpoints) + len(calls) + len(wholes)

    def judged(ratios: Mapping[K, Ratio], alarms: float, tests: int) -> dict[K, Change]:
        # Bonferroni's bound, with Student's t since the noise is itself estimated.
        errors = -float(scipy.special.stdtrit(2 * (BLOCKS - 1), alarms / max(tests, 1)))
        return {key: _judged(ratio, errors, tolerance) for key, ratio in ratios.items()}

    def if_felt(time: Change, service: str, endpoint: str | None = None) -> Change:
        """A busy node adds time and no processor use too, so that must slow whole requests."""
        cells = before.work[service]
        visits = cells.count.sum(where=endpoint is None or cells.endpoint == endpoint)
        added = (time.after - time.before) * visits / sum(before.requests.values())
        is_slight = service in own_time and added < tolerance * before.latency
        return replace(time, verdict="unclear") if is_slight and time.verdict == "slower" else time

    return Findings(
        judged(work, _ALARMS_BY_WORK, len(work)),
        {s: if_felt(one, s) for s, one in judged(own_time, _ALARMS_BY_OTHERS, others).items()},
        {
            entry_name(*key): if_felt(one, *key)
            for key, one in judged(endpoints, _ALARMS_BY_OTHERS, others).items()
        },
        {key: _if_many(one) for key, one in judged(calls, _ALARMS_BY_OTHERS, others).items()},
        judged(waits, _ALARMS_BY_OTHERS, len(waits)),
        judged(wholes, _ALARMS_BY_OTHERS, others).get(""),
        common,
    )


@dataclass(frozen=True)
class _Doubts:
    """Those that all services share."""

    noisy: float
    """0 between written models, and else 1."""
    rerouted: float
    lost: float
    """The factor by which one side has more whole traces."""

    @classmethod
    def between(cls, before: Costs, after: Costs) -> "_Doubts":
        fewer, more = sorted(max(side.whole, _FEWEST_WHOLE) for side in (before, after))
        return cls(
            float(not (before.is_exact and after.is_exact)),
            _REROUTING * max(moved_traffic(before, after) - SLIGHT_MOVE, 0),
            more / fewer if more - fewer >= OTHER_LOSSES * more else 1.0,
        )

    def blurred(self, ratio: Ratio) -> Ratio:
        """A span that is lost takes its call with it, and its time passes for its caller's."""
        return ratio.allowing(ratio.least / self.lost, ratio.most * self.lost)


def _work_ratios(
    before: Costs, after: Costs, pairings: Mapping[str, Sequence[Pairing]], doubts: _Doubts
) -> tuple[dict[str, Ratio], dict[str, Ratio], dict[tuple[str, str], Ratio]]:
    """As `work`, `own_time` and `endpoints` in `Findings`."""
    work, own_time, endpoints = {}, {}, {}
    for service in (name for name in after.work if name in before.work):
        old, new = before.work[service], after.work[service]
        paired = pairings.get(service) or _paired(service, (before, after), (old, new))
        if not (ratio := ratio_of(old, new, paired)):
            continue
        moved = abs(math.log(after.loads[service] / before.loads[service]))
        slope = math.hypot(_CONTENTION, max(one.doubts.get(service, 0) for one in (before, after)))
        error = doubts.noisy * math.hypot(_DRIFT, moved * slope, doubts.rerouted)
        work[service] = doubts.blurred(ratio).widened(error)
        if counted := _counted(service, before, after):
            work[service], own_time[service] = counted.widened(error), work[service]
        # A model from metrics has only divided its service's work among the endpoints.
        is_split = len({*old.endpoint, *new.endpoint}) > 1 and (
            old.variance.any() or not doubts.noisy
        )
        for name in np.intersect1d(old.endpoint, new.endpoint).tolist() if is_split else ():
            if own := ratio_of(old, new, paired, name):
                own = doubts.blurred(own).widened(error, doubts.noisy * _ENDPOINT_DRIFT)
                endpoints[service, name] = own
    return work, own_time, endpoints


def _lowered(ratios: Mapping[K, Ratio], factor: float) -> dict[K, Ratio]:
    return {key: one.allowing(one.least / factor) for key, one in ratios.items()}


def _common_rise(work: Mapping[str, Ratio], load: float) -> float:
    """Where the load rose and nearly all services got slower, they may share machines. Else 1."""
    ratios = [one.value for one in work.values()]
    if load < MORE_LOAD or len(ratios) < _MANY_SERVICES or np.quantile(ratios, 0.25) < _RISEN:
        return 1.0
    return float(np.quantile(ratios, 0.75))


def _paired(service: str, sides: Sequence[Costs], cells: Sequence[Cells]) -> list[Pairing]:
    old, new = (
        {name: pool for (own, name), pool in side.pools.items() if own == service} for side in sides
    )
    return pair_replicas(cells[0], cells[1], (old, new))


def _shared(before: Mapping[K, Cells], after: Mapping[K, Cells]) -> dict[K, Ratio]:
    ratios = {key: ratio_of(before[key], after[key]) for key in after if key in before}
    return {key: ratio for key, ratio in ratios.items() if ratio}


def _judged(ratio: Ratio, standard_errors: float, tolerance: float) -> Change:
    low, high = ratio.interval(standard_errors)
    verdict: Verdict = "same" if high <= 1 + tolerance + MAY_HIDE else "unclear"
    if low > 1 and ratio.value > 1 + tolerance + 1e-9:
        verdict = "slower"
    elif high < 1 and ratio.value < 1 / (1 + tolerance) - 1e-9:
        verdict = "faster"
    value = ratio.value if ratio.before or not ratio.after else math.inf
    return Change(ratio.before, ratio.after, value, (low, high), verdict)


def _if_many(calls: Change) -> Change:
    """A call that one request in a thousand makes may double and cost nothing."""
    most = max(calls.before * calls.interval[1], calls.after) - calls.before
    is_slight = calls.verdict == "slower" and calls.after - calls.before < _FEWEST_MORE_CALLS
    is_slight |= calls.verdict == "unclear" and most < _FEWEST_MORE_CALLS
    return replace(calls, verdict="same") if is_slight else calls


def _counted(service: str, before: Costs, after: Costs) -> Ratio | None:
    """Metrics do not split processor time by endpoint, so the traces say what the mix did to it."""
    if service not in before.processor or service not in after.processor:
        return None
    cells = before.processor[service], after.processor[service]
    if not (ratio := ratio_of(*cells, _paired(service, (before, after), cells))):
        return None
    traced = before.work[service], after.work[service]
    endpoint = np.unique(np.concatenate([one.endpoint for one in traced]), return_inverse=True)[1]
    count = np.concatenate([one.count for one in traced])
    totals = count * np.concatenate([one.mean for one in traced])
    usual = (np.bincount(endpoint, totals) / np.bincount(endpoint, count))[endpoint]
    means, variance = [], 0.0
    for own, side in zip(np.split(usual, [len(traced[0].count)]), traced, strict=True):
        means.append(mean := float(np.average(own, weights=side.count)))
        variance += float(np.average((own / mean - 1) ** 2, weights=side.count) / side.count.sum())
    if abs(shift := math.log(means[1] / means[0])) <= 2 * math.sqrt(variance):
        return ratio
    # An endpoint's time in the traces is only a rough guide to its processor time.
    return ratio.scaled(math.exp(-shift)).widened(math.sqrt(variance), shift / 3)


def _whole(before: Costs, after: Costs, waits: Mapping[str, Ratio]) -> Ratio | None:
    """All the work and waits of a request, as if each dependency were as fast as before."""
    factors = {name: 1 / ratio.value for name, ratio in waits.items()}
    return ratio_of(_by_entry(before, {}), _by_entry(after, factors))


def _by_entry(costs: Costs, factors: Mapping[str, float]) -> Cells:
    entries, count = np.array(list(costs.requests)), np.array(list(costs.requests.values()), float)
    parts = [(cells, 1.0) for cells in costs.work.values()]
    parts += [(cells, factors.get(name, 1.0)) for name, cells in costs.waits.items()]
    means, variance = np.zeros((3, len(count))), np.zeros(len(count))
    for cells, factor in parts:
        visits = (entries[:, None] == cells.entry) * cells.count / count[:, None]
        means += factor * cells.means @ visits.T
        # As if the number of calls varied as a Poisson count does, which few exceed.
        variance += visits @ (cells.variance + cells.mean**2) * factor**2 * (not costs.is_exact)
    blank = np.full(len(count), "")
    return Cells(blank, entries, blank, count, means, variance, np.zeros((len(count), 1)))
