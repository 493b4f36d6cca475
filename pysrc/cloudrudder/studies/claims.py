"""What a study finds."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from cloudrudder.agents.policy import Policy

HEADINGS = ("Claim", "Published", "Measured", "Holds")


@dataclass(frozen=True)
class Claim:
    """`measured` and `holds` are None if it needs data that was not given."""

    name: str
    published: str
    measured: str | None = None
    holds: bool | None = None

    def __post_init__(self) -> None:
        # A comparison with one of NumPy's numbers gives its own bool, which JSON does not take.
        object.__setattr__(self, "holds", None if self.holds is None else bool(self.holds))

    def cells(self) -> tuple[str, ...]:
        verdict = {True: "yes", False: "no", None: ""}[self.holds]
        return self.name, self.published, self.measured or "needs --data", verdict


@dataclass(frozen=True)
class Findings:
    claims: list[Claim]
    figures: dict[str, "Figure"]
    """By the stem of their file."""
    policies: Sequence["Policy"] = ()
    """All that the study trained."""


def change_claim(name: str, published: str, before: float, after: float) -> Claim:
    """That it `"falls"` or rises, by a tenth at least, so that noise does not pass for a move."""
    holds = after < 0.9 * before if published == "falls" else after > 1.1 * before
    return Claim(name, published, f"{before:.2f} to {after:.2f}", holds)


def spread(values: Sequence[float], form: str) -> str:
    """The median, and the range of several."""
    ends = f" ({min(values):{form}} to {max(values):{form}})" if len(values) > 1 else ""
    return f"{median(values):{form}}{ends}"


def as_markdown(claims: Sequence[Claim]) -> str:
    rows = [HEADINGS, ("---",) * len(HEADINGS), *(claim.cells() for claim in claims)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in rows)


def is_markdown(text: str) -> bool:
    """Whether it is what `as_markdown` gives, with no notes around it."""
    lines = text.splitlines()
    return text.startswith(as_markdown([])) and all(line.startswith("| ") for line in lines)
