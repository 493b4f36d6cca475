"""How latency moves with the load beyond what the simulation shows, and how unsure that is.

A recording gives latency's level and its slope at the loads that it had. It says nothing of how
that slope changes, so the interval widens with the distance from those loads. Contention that the
model lacks can only add latency as the load rises, and take some away as it falls.
"""

import math
from dataclasses import dataclass

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.model.engine.answers import NORMAL_95

_BEND = 0.2
"""The standard error of an unmeasured slope, once the load is e times the highest measured."""
MOST_RELIEF = 0.5
"""At most about this part of a latency is contention that passes for work."""
DOUBT = 0.2
"""Real servers are not exact queues."""

ByFigure = tuple[float, float, float, float]


@dataclass(frozen=True)
class Trend:
    """Slopes are by figure: the change in its logarithm when the load grows by today's."""

    loads: tuple[float, ...]
    """Those that were measured, as `Predictor.load` gives them. Today's is the first."""
    slopes: ByFigure = (0.0, 0.0, 0.0, 0.0)
    """What the simulation clearly lacks. Never negative, so that no luck lowers a plan."""
    suspected: ByFigure = (0.0, 0.0, 0.0, 0.0)
    """What it may lack, or have too much of."""
    relief: float = MOST_RELIEF
    """The standard error of the slope below the lowest load that was measured."""
    idle: tuple[float, ...] = ()
    """The standard figures as simulated where nothing waits for a slot. Empty without slots."""
    doubt: float = DOUBT
    """The part by which a predicted change is uncertain."""

    def _ratios(self, load: float) -> tuple[float, Floats]:
        """This load and the measured ones, over today's."""
        if not (load and self.loads[0]):  # no replica ever queues
            return 1.0, np.ones(1)
        return load / self.loads[0], np.divide(self.loads, self.loads[0])

    def log_factors(self, load: float) -> Floats:
        return np.asarray(np.multiply(self.slopes, self._ratios(load)[0] - 1))

    def errors(self, load: float) -> Floats:
        """Two rows: the standard errors of the logarithms, downwards and upwards."""
        ratio, measured = self._ratios(load)
        lowest, highest = float(measured.min()), float(measured.max())
        unmeasured = np.abs(self.suspected) * np.abs(ratio - measured).min()
        uncorrected = np.abs(np.subtract(self.suspected, self.slopes) * (ratio - 1))
        unsure = np.maximum(unmeasured, uncorrected) / NORMAL_95
        if ratio <= highest:
            return np.array([np.hypot(unsure, self.relief * max(lowest - ratio, 0)), unsure])
        # Requests get in each other's way in pairs, which grow with the square of the load.
        pairs = np.array(self.suspected) * (ratio**2 - highest**2) / NORMAL_95
        pairs = np.where(pairs > 0, np.maximum(pairs, unsure), 0)
        return np.array([unsure, np.hypot(pairs, _BEND * math.log(ratio / highest) ** 2 / 2)])
