"""The highest rate that meets the limits."""

import math
from collections.abc import Callable

from cloudrudder.model.engine.setting import Setting
from cloudrudder.planning.search.estimated_rate import IDLE, estimated_rate
from cloudrudder.planning.search.surrogate import Check, Surrogate

_FULL = 0.99
"""The utilisation of the fullest resource, up to which rates are tried first."""
_BOUNDLESS = 1000
"""Times the rate that fills it. Only a term that sheds load holds a limit there."""
CLEAR_MARGIN = 1.03
"""So much more than the answer misses the limit, whatever the noise of the simulation."""
_SIMULATED_STEPS, _EXACT_STEPS = 4, 3000
"""The rates that are tried lie on a fixed geometric grid, with so many steps to that margin."""
_MOST_GUESSES = 4


def at_rate(surrogate: Surrogate, rate: float) -> Setting:
    return surrogate.fluid.setting(rate, surrogate.predictor.application.shares)


def saturating_rate(surrogate: Surrogate) -> float:
    fullest = surrogate.cautious.loads(setting := surrogate.fluid.own).peak
    return setting.rate / fullest if fullest > 0 else math.inf


def highest_rate(
    surrogate: Surrogate,
    at_least: float = 0,
    at_most: float = math.inf,
    *,
    below: float = math.inf,
    is_rough: bool = False,
    on_check: Callable[[float], None] = lambda _: None,
) -> float:
    """A rate that a check found within the limits, where the next one and 3% more are not.

    The bisection asks about the same rates for every limit, so a looser one never gives less.
    `at_least` is known to hold, and `below` to miss. For a rough answer, the next rate is that 3%
    more. `on_check` is told of each rate that is tried, and the surrogate keeps what it learns.
    """
    if math.isinf(saturating_rate(surrogate)):
        return at_most if at_least or surrogate.holds(surrogate.fluid.own) else 0.0
    steps = _EXACT_STEPS if surrogate.is_exact else 1 if is_rough else _SIMULATED_STEPS

    def search(decide: Callable[[Setting], Check], low: float, high: float) -> float:
        def check(setting: Setting) -> Check:
            on_check(setting.rate)
            return decide(setting)

        return _Ladder(surrogate, check, steps, low, high, below).highest()

    rate = search(surrogate.decide_as_proven, at_least, at_most)
    if surrogate.cautious is surrogate.predictor or not at_least < rate < math.inf:
        return rate
    if surrogate.holds(at_rate(surrogate, rate)):
        return rate
    near = rate / CLEAR_MARGIN
    known = near if near > at_least and surrogate.holds(at_rate(surrogate, near)) else at_least
    return search(surrogate.decide, known, rate / CLEAR_MARGIN ** (1 / steps))


class _Ladder:
    """A bisection over the rates `factor ** rung`, most of which need no check of their own.

    A check also settles the rungs that lie the clear margin or more beyond it. So one where the
    fluid model expects the answer stands in for all the long steps on one side of it.
    """

    def __init__(
        self,
        surrogate: Surrogate,
        check: Callable[[Setting], Check],
        steps: int,
        at_least: float,
        at_most: float,
        below: float,
    ) -> None:
        self._surrogate, self._check, self._steps = surrogate, check, steps
        self._at_least, self._at_most = at_least, at_most
        self._full, self._factor = saturating_rate(surrogate), CLEAR_MARGIN ** (1 / steps)
        self._ceiling = self._rung(min(at_most, _BOUNDLESS * self._full))
        self._verdicts: dict[int, bool] = {}
        self._collapse = math.inf
        """The lowest rung that is known to miss, with no figure to learn from."""
        if below < math.inf:
            self._collapse = rung = math.ceil(math.log(below, self._factor) - 1e-6)
            self._verdicts[rung] = False
        self._guesses_left = _MOST_GUESSES if surrogate.is_simulated else 0
        self._expected = self._estimate()

    def highest(self) -> float:
        # Noise may have the bisection end on a rung that was only settled by another.
        while (rung := self._bisected()) is not None and not self._checked(rung):
            pass
        if rung is None:
            return 0.0
        return self._at_most if rung >= self._ceiling else max(self._factor**rung, self._at_least)

    def _bisected(self) -> int | None:
        factor, ceiling, holds = self._factor, self._ceiling, self._holds
        if self._at_most < self._full and holds(ceiling):
            return ceiling
        low = self._rung(self._at_least or IDLE * min(self._full, self._at_most))
        high = min(self._rung(_FULL * self._full), ceiling) + 1
        while True:
            while high - low > 1:
                middle = min(max(self._rung((factor**low + factor**high) / 2), low + 1), high - 1)
                low, high = (middle, high) if holds(middle) else (low, middle)
            if not holds(low):
                return None
            if low >= ceiling or not holds(further := min(low + self._steps, ceiling)):
                return low
            low, high = further, min(self._rung(2 * factor**further), ceiling) + 1

    def _rung(self, rate: float) -> int:
        return math.floor(math.log(rate, self._factor) + 1e-6)

    def _holds(self, rung: int) -> bool:
        while (verdict := self._settled(rung)) is None:
            self._checked(self._stand_in(rung))
        return verdict

    def _settled(self, rung: int) -> bool | None:
        if self._is_given(rung) or rung in self._verdicts:
            return self._checked(rung)
        held, missed = self._bracket()
        if rung <= held - self._steps:
            return True
        return False if rung >= missed + self._steps else None

    def _is_given(self, rung: int) -> bool:
        return self._at_least > 0 and rung <= self._rung(self._at_least)

    def _bracket(self) -> tuple[float, float]:
        """The highest rung that held, and the lowest that missed."""
        verdicts = self._verdicts.items()
        return (
            max((rung for rung, is_met in verdicts if is_met), default=-math.inf),
            min((rung for rung, is_met in verdicts if not is_met), default=math.inf),
        )

    def _stand_in(self, rung: int) -> int:
        """A rung next to the expected answer, if that would settle this one. Else itself."""
        if self._expected is None or not self._guesses_left:
            return rung
        (held, missed), last = self._bracket(), self._expected
        if not held - self._steps < last < min(missed + self._steps, self._collapse - self._steps):
            return rung  # the fluid model knows no storms and no refusals
        near = int(min(last, missed - 1) if rung <= last else max(last, held) + 1)
        is_new = near <= self._ceiling and not (near in self._verdicts or self._is_given(near))
        if not is_new or (near - rung if rung <= last else rung - near) < self._steps:
            return rung
        self._guesses_left -= 1
        return near

    def _checked(self, rung: int) -> bool:
        if self._is_given(rung):
            return True
        if rung not in self._verdicts:
            check = self._check(setting := at_rate(self._surrogate, self._factor**rung))
            self._verdicts[rung] = check.is_met
            if check.ratios.max() == math.inf:
                self._collapse = min(self._collapse, rung)
            elif self._guesses_left:
                self._surrogate.learn_latency(setting, check)
                self._expected = self._estimate()
        return self._verdicts[rung]

    def _estimate(self) -> int | None:
        surrogate = self._surrogate
        rate = self._guesses_left and estimated_rate(surrogate, surrogate.fluid.own)
        return self._rung(rate) if 0 < rate < math.inf else None
