"""The load that must be served: how much, how it arrives, and how long it waits for an answer."""

from dataclasses import dataclass

import numpy as np

from cloudrudder.arrays import Floats, Mask
from cloudrudder.model.fit.samples import MOST_KEPT, kept_positions
from cloudrudder.model.fit.stretches import Period, Stretches, find_stretches
from cloudrudder.model.fit.survey import Survey
from cloudrudder.traces.requests.traffic import FEWEST_PER_RECORDING, Traffic

_UNLIKE_POISSON = 0.2
_STANDARD_ERRORS = 4
_FEWEST_BLOCKS = 20
_NOTICEABLE = 0.03
"""Standard deviations of the number of requests under way."""
_WORTH_A_WORD = 1.05
_PACED = (
    "Requests arrived more evenly than independent users' do, as in a load test. The model "
    "predicts independent users, who queue more, so its latency is above the measured one."
)


@dataclass(frozen=True, eq=False)
class Demand:
    since: float
    """The start of the traffic that it was taken from, on the survey's clock."""
    rate: float
    """In the busiest sustained stretch, with the requests that failed."""
    gaps: Floats
    bursts: Floats
    """Both as in `Replay`."""
    is_bursty: bool
    is_paced: bool
    """Whether clients waited for answers or kept a beat, so that they met shorter queues."""
    warnings: tuple[str, ...]


def find_demand(traffic: Traffic, survey: Survey, *, recording: int) -> Demand:
    """From that recording on. `traffic` is the whole, of which the survey may have a part."""
    stretches = survey.stretches if survey.traffic is traffic else find_stretches(traffic)
    since, is_wanted = float(traffic.starts[recording]), traffic.is_wanted
    rate, busiest = stretches.highest_sustained(since), stretches.busiest(since)
    is_busy = traffic.in_window & busiest.holds(traffic.elapsed)
    gaps, bursts = np.empty(0), _bursts(stretches, busiest)
    is_paced = False
    if not traffic.is_sampled:  # which hides the gaps, but not the bursts
        gaps = _gaps(traffic.elapsed[is_busy & (traffic.visits.caller < 0)], stretches, busiest)
        is_paced = _is_paced(traffic, is_busy & is_wanted, busiest)
    elif is_busy.any():
        gaps = np.random.default_rng(0).exponential(1 / rate, MOST_KEPT)

    warnings = [_PACED] if is_paced else []
    mean = traffic.weight[is_wanted & (traffic.elapsed >= since)].sum() / (traffic.seconds - since)
    if rate > _WORTH_A_WORD * mean:
        warnings.append(
            f"The load moved. The model has that of the busiest stretch, {rate:.3g} requests a "
            f"second, where the mean was {mean:.3g}. For another, give --rate."
        )
    return Demand(
        float(survey.traffic.starts[recording]),
        rate,
        gaps[kept_positions(len(gaps), MOST_KEPT)],
        bursts,
        is_bursty=len(bursts) > 0 or _are_clumped(gaps),
        is_paced=is_paced,
        warnings=tuple(warnings),
    )


def _bursts(stretches: Stretches, busiest: Period) -> Floats:
    edges = stretches.edges
    is_busy = busiest.holds((edges[:-1] + edges[1:]) / 2)
    rows = np.column_stack([np.diff(edges), stretches.burst])[is_busy]
    return rows if np.abs(rows[:, 1] - 1).max(initial=0) > _UNLIKE_POISSON else np.empty((0, 2))


def _gaps(times: Floats, stretches: Stretches, busiest: Period) -> Floats:
    """On a clock that runs with the rate, so that neither drift nor bursts are left in them."""
    times, edges = np.sort(times), stretches.edges
    due = np.append(0, np.cumsum(stretches.rate * stretches.burst * np.diff(edges)))
    gaps = np.diff(np.interp(times, edges, due)) / stretches.rate.max()
    return np.asarray(gaps[np.diff(busiest.index(times)) == 0])


def _are_clumped(gaps: Floats) -> bool:
    """Whether sums of 1, 4, 16, ... gaps scatter more than those of Poisson arrivals."""
    if len(gaps) < FEWEST_PER_RECORDING or not gaps.any():
        return False
    size = 1
    while (blocks := len(gaps) // size) >= _FEWEST_BLOCKS:
        sums = gaps[: blocks * size].reshape(blocks, size).sum(axis=1)
        excess = sums.std() / (gaps.mean() * np.sqrt(size)) - 1
        if excess > max(_UNLIKE_POISSON, _STANDARD_ERRORS / np.sqrt(blocks)):
            return True
        size *= 4
    return False


def _is_paced(traffic: Traffic, chosen: Mask, busiest: Period) -> bool:
    """Independent arrivals find as many requests under way as there are on average. Paced ones
    find fewer."""
    if chosen.sum() < FEWEST_PER_RECORDING:
        return False
    # Whole nanoseconds, so that a tie on a coarse clock stays one.
    rows = traffic.visits.row[chosen]
    start, end = traffic.spans.start[rows], traffic.spans.end[rows]
    starts, ends = np.sort(start), np.sort(end)
    sides = starts.searchsorted(start, "left") - ends.searchsorted(start, "left")
    sides += starts.searchsorted(start, "right") - ends.searchsorted(start, "right")
    found = (sides - 1.0 * (end > start)) / 2
    part = busiest.index(traffic.elapsed[chosen])
    # A request that hangs past the end of the recording is found only until then.
    stay = np.minimum((end - start) / 1e9, busiest.ends[part] - traffic.elapsed[chosen])
    usual = np.bincount(part, stay)[part] / (busiest.ends - busiest.starts)[part]
    spread = max(float(np.std(found - usual)), 0.5 * float(np.sqrt(usual.mean())), 1e-9)
    shortfall = float(np.mean(usual - found)) / spread
    return bool(shortfall > max(_NOTICEABLE, _STANDARD_ERRORS / np.sqrt(len(found))))
