"""After Pytheas: J. Jiang, S. Sun, V. Sekar and H. Zhang, NSDI 2017. The simulator is our own.

Observation: for each view of a round its viewer's network, city and device, and the quality of the
view in the same place of the round before.
Action: a CDN for each view.
Reward: the round's mean quality.
Episode end: truncated at `horizon`.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta

from cloudrudder.arrays import Ints
from cloudrudder.envs import system
from cloudrudder.envs.items import in_rows
from cloudrudder.envs.settings import Amount, Count, Fraction, setting
from cloudrudder.envs.system import OBSERVED, Baseline, Observed

Few = Annotated[int, Meta(ge=1, le=30)]
Rounds = Annotated[int, Meta(ge=1, le=10_000)]
_SHIFT_CHANCE, _CAPACITY = 1 / 120, 1.2


@dataclass(frozen=True)
class Bandits:
    discount: Fraction | None = setting(None, "Of what was learned, in each round")
    exploration: Amount | None = setting(None, "The weight of the confidence bound")
    epsilon: Fraction | None = setting(None, "The share of views that go at random")


@dataclass(frozen=True)
class Probing:
    discount: Fraction = setting(0.8, "Of what was learned, in each round")
    least: Amount = setting(0.2, "The discounted views under which a CDN is tried again")


@dataclass(frozen=True)
class Predicting:
    period: Rounds = setting(30, "Rounds between estimates")
    window: Rounds = setting(60, "Rounds that an estimate is made from")
    fewest: Count = setting(10, "Views of like viewers that an estimate needs")
    epsilon: Fraction = setting(0.0, "The share of views that go at random")


@dataclass(frozen=True, eq=False)
class Settings(system.Settings):
    scenario: Literal["steady", "shift", "load"] = setting("shift", "What the qualities do")
    shift_chance: Fraction | None = setting(
        None, "That a mean is drawn again in a round. In shift 1/120"
    )
    capacity: Annotated[float, Meta(gt=0, le=1)] | None = setting(
        None, "The share of views that a CDN serves well. In load 1.2 / cdns"
    )
    networks: Few = setting(8, "That viewers are in")
    cities: Few = setting(5, "A network in a city is a group")
    devices: Few = setting(3, "They make no difference to the quality")
    cdns: Annotated[int, Meta(ge=2, le=20)] = setting(2, "To choose from")
    views: Annotated[int, Meta(ge=1, le=10**5)] = setting(100, "In a round")
    noise: Fraction = setting(0.1, "The deviation of a view's quality")
    observe: Observed = setting("plain", OBSERVED)
    horizon: Count = setting(1440, "Rounds in an episode")

    def arguments(self) -> dict[str, Any]:
        own = {key: value for key, value in vars(self).items() if key != "scenario"}
        own["has_features"] = own.pop("observe") == "features"
        if self.shift_chance is None:
            own["shift_chance"] = _SHIFT_CHANCE if self.scenario == "shift" else 0.0
        if self.capacity is None:
            own["capacity"] = _CAPACITY / self.cdns if self.scenario == "load" else 1.0
        return own

    def feature_owners(self) -> Ints | None:
        return in_rows(self.views * self.cdns, 1) if self.observe == "features" else None

    def baselines(self) -> dict[str, Baseline]:
        return {
            "prediction": Baseline(
                "In the style of CFA: all go where it predicts the best", parameters=Predicting()
            ),
            "prediction-10": Baseline(
                "The same, with a tenth at random", "prediction", parameters=Predicting(epsilon=0.1)
            ),
            "pytheas": Baseline("Discounted UCB for each group", parameters=Bandits()),
            "global-bandit": Baseline("One for all viewers", parameters=Bandits()),
            "epsilon-greedy": Baseline(
                "Each group's best so far, with a tenth at random", parameters=Bandits()
            ),
            "probing": Baseline(
                "Each group's best so far, and now and then one view of another",
                parameters=Probing(),
            ),
            "oracle": Baseline("It knows the means and the capacity"),
        }


SYSTEM = system.System(
    "SessionRouting",
    "A CDN for each video view (Pytheas)",
    Settings(),
    family="video",
)
