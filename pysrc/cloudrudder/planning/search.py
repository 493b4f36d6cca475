"""The search over all balancers at once: first into the limits, then down the cost along them.

Utilisation is linear in the shares, so stability is a bound on each, and the search never meets
overload. It returns the best point that it evaluated, so a limit that it calls met is met.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.planning.problem import Outcome, Problem

_HIGHEST_UTILIZATION = 0.999
_MARGIN = 1e-6
"""The solver meets constraints only to its tolerance, so it aims this far inside."""


def search(problem: Problem) -> Outcome:
    """The cheapest point within the limits, or else the one closest to them."""
    balancers = problem.balancers
    if balancers.freedom == 0:
        return problem.outcome(balancers.today)
    capacity = 1 / np.maximum(problem.full_utilization(), 1e-9)
    high = np.clip(_HIGHEST_UTILIZATION * capacity, balancers.low, balancers.high)
    # Every replica of a service equally busy: if this is overloaded, everything is.
    level = problem.outcome(balancers.nearest(capacity, balancers.high))
    if not np.isfinite(level.strain) or (balancers.membership @ high < 1).any():
        return level

    solver = _Solver(problem, high, level)
    # Neither the cost nor a percentile is convex in the shares, so there are several starts.
    starts = [
        level.point,
        balancers.nearest(balancers.today, np.minimum(high, 0.9 * high + 0.1 * level.point)),
    ]
    for start in starts:
        solver.lower_strain(start)
    if problem.cost is not None and solver.calmest.strain <= 1:
        for start in [solver.calmest.point, *starts]:
            solver.lower_cost(start)
    return solver.cheapest if solver.cheapest.strain <= 1 else solver.calmest


class _Solver:
    def __init__(self, problem: Problem, high: Floats, first: Outcome) -> None:
        self._problem, self._high = problem, high
        self._membership = problem.balancers.membership
        self._bounds = list(zip(problem.balancers.low.tolist(), high.tolist(), strict=True))
        self.cheapest = self.calmest = self._last = first
        self._last_shares = b""
        self._last_slopes: tuple[Floats, Floats] | None = None

    def _at(self, shares: Floats) -> Outcome:
        if shares.tobytes() != self._last_shares:
            self._last_shares, self._last_slopes = shares.tobytes(), None
            point = np.clip(shares, self._problem.balancers.low, self._high)
            if np.abs(self._membership @ point - 1).max() > 1e-12:
                point = self._problem.balancers.nearest(point, self._high)
            self._last = outcome = self._problem.outcome(point)
            self.calmest = min(self.calmest, outcome, key=lambda o: o.strain)
            self.cheapest = min(
                self.cheapest, outcome, key=lambda o: (o.strain > 1, o.cost, o.strain)
            )
        return self._last

    def _slopes(self, shares: Floats, *, with_cost: bool) -> tuple[Floats, Floats]:
        point = self._at(shares).point
        if self._last_slopes is None:
            self._last_slopes = self._problem.slopes(point, with_cost=with_cost)
        return self._last_slopes

    def _log_strain_slopes(self, shares: Floats, *, with_cost: bool) -> Floats:
        return self._slopes(shares, with_cost=with_cost)[1] / self._at(shares).strains[:, None]

    def lower_strain(self, start: Floats) -> None:
        """Minimise a last, extra variable that the log of every strain must stay below."""
        last = np.eye(len(start) + 1)[-1]

        def room_slopes(x: Floats) -> Floats:
            slopes = self._log_strain_slopes(x[:-1], with_cost=False)
            return np.column_stack([-slopes, np.ones(len(slopes))])

        self._minimise(
            lambda x: float(x[-1]),
            lambda _: last,
            lambda x: x[-1] - np.log(self._at(x[:-1]).strains),
            room_slopes,
            np.append(start, np.log(self._at(start).strain)),
        )

    def lower_cost(self, start: Floats) -> None:
        self._last_shares = b""
        scale = abs(self._at(start).cost) or 1.0
        self._minimise(
            lambda x: self._at(x).cost / scale,
            lambda x: self._slopes(x, with_cost=True)[0] / scale,
            lambda x: -np.log(self._at(x).strains) - _MARGIN,
            lambda x: -self._log_strain_slopes(x, with_cost=True),
            start,
        )

    def _minimise(
        self,
        objective: Callable[[Floats], float],
        gradient: Callable[[Floats], Floats],
        room: Callable[[Floats], Floats],
        room_slopes: Callable[[Floats], Floats],
        start: Floats,
    ) -> None:
        from scipy.optimize import minimize  # takes a second to import

        extra = len(start) - len(self._bounds)
        sums = np.pad(self._membership, [(0, 0), (0, extra)])
        constraints: list[Any] = [
            {"type": "eq", "fun": lambda x: sums @ x - 1, "jac": lambda _: sums},
            {"type": "ineq", "fun": room, "jac": room_slopes},
        ]
        minimize(
            objective,
            start,
            jac=gradient,
            method="SLSQP",
            bounds=[*self._bounds, *[(-np.inf, np.inf)] * extra],
            constraints=constraints,
            options={"maxiter": 200, "ftol": 1e-9},
        )
