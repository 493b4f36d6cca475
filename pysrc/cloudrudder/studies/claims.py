"""What a study finds."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from cloudrudder.agents.policy import Policy

_HEADINGS = ("Claim", "Published", "Measured", "Holds", "Size")
_VERDICTS = {True: "yes", False: "no", None: ""}


@dataclass(frozen=True)
class Claim:
    """`measured` and `holds` are None if it needs data that was not given.

    Of a published gain, `holds` is the direction, and `size` whether it is as large as published.
    """

    name: str
    published: str
    measured: str | None = None
    holds: bool | None = None
    size: bool | None = None

    def __post_init__(self) -> None:
        # A comparison with one of NumPy's numbers gives its own bool, which JSON does not take.
        for key in ("holds", "size"):
            if (verdict := getattr(self, key)) is not None:
                object.__setattr__(self, key, bool(verdict))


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


def as_table(claims: Sequence[Claim]) -> list[tuple[str, ...]]:
    """The headings, and then the rows. The last column is left out where it would be empty."""
    rows = [
        (
            one.name,
            one.published,
            one.measured or "needs --data",
            _VERDICTS[one.holds],
            _VERDICTS[one.size],
        )
        for one in claims
    ]
    width = len(_HEADINGS) - all(one.size is None for one in claims)
    return [row[:width] for row in (_HEADINGS, *rows)]


def as_markdown(claims: Sequence[Claim]) -> str:
    headings, *rows = as_table(claims)
    lines = headings, ("---",) * len(headings), *rows
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def is_markdown(text: str) -> bool:
    """Whether it is what `as_markdown` gives, with no notes around it."""
    opening = as_markdown([]).partition("\n")[0]
    return text.startswith(opening) and all(line.startswith("| ") for line in text.splitlines())
