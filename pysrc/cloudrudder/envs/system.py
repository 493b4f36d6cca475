"""What the platform needs to know of a system. A system's file fills this in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from cloudrudder import runtime
from cloudrudder.arrays import Ints
from cloudrudder.envs.items import Items
from cloudrudder.envs.packed import Packed
from cloudrudder.runtime.package import ENVIRONMENTS, FAMILIES

Observed = Literal["plain", "features"]
OBSERVED = "The state as it is, or a row of features for each option or like part"


@dataclass(frozen=True)
class Baseline:
    meaning: str
    native: str | None = None
    """Its name in Julia, if that is not its own."""
    player: str | None = None
    """For one in Python, its `Player` as MODULE:CLASS. Those are slow, and run only if named."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """What it needs changed. The random inputs stay the same."""
    parameters: Any = None
    """A dataclass of settings for the fields of its Julia struct. None leaves a field as it is."""


@dataclass(frozen=True)
class Settings:
    """A subclass has a field for each setting, and raises `InputError` where they clash."""

    def arguments(self) -> dict[str, Any]:
        """The keywords of the Julia struct."""
        return dict(vars(self))

    def pick(self, *keys: str) -> dict[str, Any]:
        return {key: getattr(self, key) for key in keys}

    def observation_shape(self) -> tuple[int, ...] | None:
        """In which Gymnasium gets the numbers, if that is no list."""
        return None

    def like_parts(self) -> Items | None:
        """Its servers, jobs or services, if one network could serve each of them."""
        return None

    def feature_owners(self) -> Ints | None:
        """If the observation is a table of features: each row's positions in the action."""
        return None

    def baselines(self) -> dict[str, Baseline]:
        """By name. An evaluation compares the others with the first."""
        return {}

    def tuning(self) -> dict[str, dict[str, Any]]:
        """By agent, parameters that suit the system. The first agent is the default."""
        return {}

    def usual_episodes(self) -> int:
        """How many an evaluation needs, for its means to be of use."""
        return 20

    def first_in_order(self, seed: int) -> int:
        """A seed near this one. Where recordings are played in order, it is that of the first."""
        return seed

    def variant(self) -> str | None:
        """Which of the pretrained policies is for these settings, if any."""
        return "default"

    def turning_points(self) -> list[int]:
        """The steps at which the system changes by itself."""
        return []


@dataclass(frozen=True)
class System:
    name: str
    """That of its Julia struct too."""
    summary: str
    defaults: Settings
    changeable: tuple[str, ...] = ()
    """The settings that may change during a run."""
    file: str = ""
    """A user's Julia file."""
    terminates: bool = False
    """Whether episodes end by themselves, so that a return says more than a step's reward."""
    dynamics: Packed | None = None
    """An environment from the user's Julia code, which the settings then change."""
    family: str = ""
    """The built-in systems that it is compiled with."""

    views: tuple[str, ...] = ("observe",)
    """The settings that change only what a policy sees or chooses from. Each may have its own."""

    def load(self) -> None:
        """Load its Julia code, which is compiled at the first use of its family."""
        runtime.load_package(FAMILIES[self.family] if self.family else ENVIRONMENTS)

    @property
    def reference(self) -> str:
        """Finds the system again, in another process too."""
        return f"{self.file}:{self.name}" if self.file else self.name
