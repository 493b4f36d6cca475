"""What `--set` may change."""

from dataclasses import dataclass

from cloudrudder.errors import InputError
from cloudrudder.studies.inputs import require_counts


@dataclass(frozen=True)
class Settings:
    seeds: int
    steps: int
    """Of training, for each seed."""
    hours: int = 24
    """Of an episode. The unbroken run has as many before the fault, and as many after it."""
    episodes: int = 8
    fault_flow: float = 0.8
    stretches: int = 6
    stretch: int = 600
    """Seconds of each that the solver checks."""
    seed: int = 0

    def __post_init__(self) -> None:
        require_counts(
            self.seeds, self.steps, self.hours, self.episodes, self.stretches, self.stretch
        )
        if self.stretches > 6 or self.stretch > 300 * self.hours or self.fault_flow > 1:
            raise InputError(
                "--set: use at most stretches=6, fault_flow=1, and 300 s of stretch for each hour."
            )
