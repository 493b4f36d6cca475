"""The runs that find a room's headroom."""

from collections.abc import Callable

import numpy as np

from cloudrudder.airflow.description import SUPPLIES, Room
from cloudrudder.airflow.headroom import CoolerSetting, Headroom, Loss, Outcome
from cloudrudder.airflow.results import Airflow
from cloudrudder.airflow.steady import SteadyStates
from cloudrudder.arrays import Floats
from cloudrudder.runtime.progress import Report

_SUPPLY_STEP, _SUPPLY_WITHIN = 3.0, 0.2
_FLOW_STEP, _FLOW_WITHIN, _LEAST_FLOW = 0.25, 0.04, 0.1
"""The steps are of the flows' logarithm."""


def find_headroom(room: Room, states: SteadyStates, report: Report) -> Headroom:
    supplies, flows, most = np.array(
        [(one.temperature, one.flow, one.max_flow) for one in room.coolers]
    ).T
    running = np.flatnonzero(flows).tolist()

    def solve(supplied: Floats, blown: Floats, words: str) -> Airflow:
        report(None, words)
        return states.solve(room.running(room.loads, supplied, blown))

    def warmer(kelvin: float) -> Airflow:
        return solve(supplies + kelvin, flows, f"supplies {kelvin:+.1f} K")

    def slower(steps: float) -> Airflow:
        blown = np.minimum(flows * np.exp(-steps), most)
        return solve(supplies, blown, f"{blown.sum():.3g} m³/s")

    def without(number: int) -> Loss | None:
        if len(running) == 1:
            return None
        left = flows * (np.arange(len(flows)) != number)
        found = solve(supplies, left, f"without {room.coolers[number]}")
        return Loss(**vars(_outcome(found)), duty=max(one.heat for one in found.coolers.values()))

    today = solve(supplies, flows, "as it runs")
    shifts = SUPPLIES[0] - supplies.min(), SUPPLIES[1] - supplies.max()
    cuts = np.log(flows[running] / most[running]).min(initial=0), -np.log(_LEAST_FLOW)
    return Headroom(
        _furthest_safe(warmer, today, shifts, _SUPPLY_STEP, _SUPPLY_WITHIN),
        _furthest_safe(slower, today, cuts, _FLOW_STEP, _FLOW_WITHIN),
        {room.coolers[number].owner.name: without(number) for number in running},
    )


def _outcome(found: Airflow) -> Outcome:
    racks = found.racks.values()
    hottest, high = max(one.hottest for one in racks), max(one.high for one in racks)
    return Outcome(hottest, high, sum(one.over for one in racks), found.steady)


def _is_safe(found: Airflow) -> bool:
    return found.steady and _outcome(found).high <= found.limit


def _furthest_safe(
    solve: Callable[[float], Airflow],
    today: Airflow,
    ends: tuple[float, float],
    step: float,
    within: float,
) -> CoolerSetting | None:
    """Of a change that warms the room as it grows, and is 0 today. The answer was itself solved.

    It steps out from today, since rooms far beyond the limit take long to settle.
    """
    tried, place, starts_safe = {0.0: today}, 0.0, _is_safe(today)
    while _is_safe(tried[place]) == starts_safe and place != ends[starts_safe]:
        place = float(np.clip(place + (step if starts_safe else -step), *ends))
        tried[place] = solve(place)
    while True:
        unsafe = min((one for one in tried if not _is_safe(tried[one])), default=np.inf)
        safe = max((one for one in tried if one < unsafe), default=None)
        if safe is None:
            return None
        if not within < unsafe - safe < np.inf:
            break
        tried[(safe + unsafe) / 2] = solve((safe + unsafe) / 2)
    coolers = tried[safe].coolers
    return CoolerSetting(
        **vars(_outcome(tried[safe])),
        supplies={name: one.supply for name, one in coolers.items()},
        flows={name: one.flow for name, one in coolers.items()},
    )
