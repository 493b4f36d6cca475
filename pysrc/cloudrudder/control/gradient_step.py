"""The thesis's control law (section 8.2): one gradient step on each balancer's logits w.

    J = Σ price · in_flight + penalty · exp(steepness · (measured - limit)) · predicted latency
    w ← w - c · step_size · ∇J

c is at most 1, and keeps the shares of all balancers together within `max_step` of the old ones.
"""

import math
from collections.abc import Collection

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.control.entries import Figures
from cloudrudder.control.observation import Observation, given_to_fit, seen_only
from cloudrudder.control.policy import Proposal, Situation
from cloudrudder.control.safeguards import floor_of
from cloudrudder.control.settings import Settings
from cloudrudder.model.application.names import Names
from cloudrudder.model.fit.fit import fit
from cloudrudder.model.predict.gradient import Differentiator, Gradient

_PENALTY, _STEEPNESS = 3.0, 6.0
"""Over the limit, in seconds. At 0.6 s they are the thesis's 5 and 10."""
_HORIZON = 10
"""In limits. The thesis takes the state 5 s after an empty start, which overload has too."""


class ThesisPolicy:
    def propose(self, situation: Situation) -> Proposal:
        settings, (limit,) = situation.settings, situation.settings.limits
        names, gradient = refitted(situation.seen, settings, situation.present.names)
        tuning = settings.thesis
        penalty = _PENALTY / limit.bound if tuning.penalty is None else tuning.penalty
        steepness = _STEEPNESS / limit.bound if tuning.steepness is None else tuning.steepness
        excess = situation.measured.latency[limit.label] - limit.bound
        weight = penalty * math.exp(min(steepness * excess, 100))

        def slope(service: str, member: str, share: float) -> float:
            if member not in names.balanced.get(service, ()):
                return 0.0  # it had no request in this window
            label = names.label(service, member)
            by_share = gradient.d_cost.weights[label] + weight * gradient.d_latency.weights[label]
            return share * (1 - share) * by_share

        shares = situation.present.setting.shares
        used = {s: {n: share for n, share in own.items() if share} for s, own in shares.items()}
        old = [np.array(list(own.values())) for own in used.values()]
        moves = [
            -tuning.step_size * np.array([slope(service, *member) for member in own.items()])
            for service, own in used.items()
        ]
        floors = [floor_of(own, settings.safety) for own in used.values()]
        new = {
            service: situation.permitted(service, dict(zip(own, values.tolist(), strict=True)))
            for (service, own), values in zip(
                used.items(), _bounded(old, moves, floors, situation.radius), strict=True
            )
        }
        fitted = Figures({limit.label: gradient.latency}, gradient.cost if settings.cost else None)
        return Proposal(new, "One step down the gradient of the cost and the penalty.", fitted)


def refitted(
    seen: Observation, settings: Settings, members: Collection[str] = ()
) -> tuple[Names, Gradient]:
    """From this window alone, at its recorded setting. `members` may be missing from it."""
    method = "thesis" if settings.method == "thesis" else "fluid"
    # Given as a list, a window with a long silence has the rate of what followed it.
    given = given_to_fit(settings, seen.names, members)
    model = fit([seen.spans], method=method, **given, **seen.metrics)
    application, (limit,) = model.application, settings.limits
    prices = application.names.prices(seen_only(settings.cost, application.names, members))
    gradient = Differentiator(model.predictor(method), prices)(
        application.rate, application.shares, limit.level, _HORIZON * limit.bound
    )
    return application.names, gradient


def _bounded(
    old: list[Floats], moves: list[Floats], floors: list[float], max_step: float
) -> list[Floats]:
    def moved(part: float) -> list[Floats]:
        new = []
        for shares, move, floor in zip(old, moves, floors, strict=True):
            logits = np.log(np.maximum(shares, 1e-9)) + part * move
            odds = np.exp(logits - logits.max())
            above = np.maximum(odds / odds.sum() - floor, 0)
            new.append(floor + above * (1 - floor * len(above)) / above.sum())
        return new

    def is_within(part: float) -> bool:
        return bool(np.linalg.norm(np.concatenate(moved(part)) - np.concatenate(old)) <= max_step)

    if is_within(1):
        return moved(1)
    # Far over the limit the gradient is astronomical, so the search is on the exponent.
    low, high = -200.0, 0.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if is_within(math.exp(middle)) else (low, middle)
    return moved(math.exp(low))
