"""Populations over time, under a rate that may change."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from cloudrudder.arrays import Floats
from cloudrudder.errors import InputError, unknown_name
from cloudrudder.model.application.what_if import Rate, resolve_rate
from cloudrudder.model.predict.by_fluid import Predictor
from cloudrudder.model.predict.warnings import overloaded_levels, slots_words

if TYPE_CHECKING:
    import pandas as pd


RateOverTime = Rate | Sequence[float] | Floats | Callable[[float], float]
_FEWEST_STEPS = 2000
_BUSY_SLOTS = 0.5


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Mean populations over time. Each array has one value per time."""

    times: Floats
    in_flight: dict[str, Floats]
    in_transit: Floats
    states: dict[str, Floats]
    """Of the model's terms."""
    warnings: tuple[str, ...]

    def to_frame(self) -> "pd.DataFrame":
        """One row per time. The columns are each replica's requests in flight, then the states."""
        import pandas as pd

        return pd.DataFrame(self.in_flight | self.states, index=pd.Index(self.times, name="time"))


def follow(
    predictor: Predictor,
    times: ArrayLike,
    rate: RateOverTime,
    shares: Sequence[float],
    start: str,
    solver: object = None,
) -> Trajectory:
    asked = checked_times(times, start)
    grid, rates = _rate_steps(predictor, asked, rate)
    fluid, labels = predictor.fluid, predictor.application.names.labels
    first = fluid.setting(float(rate(asked[0]) if callable(rate) else rates[0]), shares)
    first = predictor.levelled(first)
    if start == "stationary":
        predictor.require_stable(first)
    path = fluid.trajectory(first, grid, rates, stationary=start == "stationary", solver=solver)
    in_flight, in_transit, states = (one[..., np.searchsorted(grid, asked)] for one in path)

    peak = float(rates[: max(len(grid) - 1, 1)].max())
    utilization = predictor.utilization(at_peak := fluid.setting(peak, shares))
    for semaphore, load in zip(
        predictor.application.semaphores, predictor.loads(at_peak).slots, strict=True
    ):
        if load > _BUSY_SLOTS:
            raise InputError(
                f"At {peak:g} requests a second, {slots_words(predictor.application, semaphore)} "
                f"are {load:.0%} busy, and a trajectory knows no wait for those. Use "
                "Model.simulate(arrivals=...)."
            )
    # A term may shed what is offered.
    is_carried = predictor.application.has_terms and predictor.fluid_answer(at_peak, []).is_stable
    full = "" if is_carried else overloaded_levels(predictor.application, utilization)
    warning = (
        f"Overloaded at {peak:g} requests a second: {full}. Queues grow for as long as that lasts."
    )
    return Trajectory(
        asked,
        dict(zip(labels, in_flight, strict=True)),
        in_transit,
        dict(zip(fluid.state_names, states, strict=True)),
        (warning,) if full else (),
    )


def checked_times(times: ArrayLike, start: str) -> Floats:
    asked = np.array(times, float)
    is_series = asked.ndim == 1 and len(asked) > 0 and np.isfinite(asked).all()
    if not is_series or (np.diff(asked) <= 0).any():
        raise InputError(
            "times: give seconds in increasing order, such as np.linspace(0, 10, 101)."
        )
    if start not in ("empty", "stationary"):
        raise unknown_name("start", "start", start, ["empty", "stationary"])
    return asked


def _rate_steps(predictor: Predictor, times: Floats, rate: RateOverTime) -> tuple[Floats, Floats]:
    """Times that include those asked for, and the rate that holds from each to the next."""
    grid = times
    if callable(rate):
        grid = np.union1d(times, np.linspace(times[0], times[-1], _FEWEST_STEPS + 1))
        middles = np.append((grid[:-1] + grid[1:]) / 2, grid[-1])
        rates = np.array([rate(time) for time in middles.tolist()], float)
    elif isinstance(rate, np.ndarray | Sequence) and not isinstance(rate, str):
        rates = np.array(rate, float)
    else:
        rates = np.full(len(times), resolve_rate(predictor.application, rate))
    if rates.shape != grid.shape or not (np.isfinite(rates) & (rates >= 0)).all():
        raise InputError(
            "rate: give a number, a function of time or one rate per time, none negative."
        )
    return grid, rates
