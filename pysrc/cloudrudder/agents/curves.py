"""A learning curve as a table and as a figure."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, product
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


FROZEN = "frozen"
_SMOOTHED_PART = 25


@dataclass(frozen=True)
class Point:
    """Means over the steps since the point before."""

    steps: int
    seconds: float
    reward_per_step: float
    episode_return: float
    """NaN if no episode ended."""
    others: dict[str, float]
    """The reward per step of the policies beside an online run."""
    losses: dict[str, float]


def curve_frame(curve: Sequence[Point]) -> "pd.DataFrame":
    import pandas as pd

    rows = [
        {key: value for key, value in vars(point).items() if not isinstance(value, dict)}
        | {f"reward_per_step.{name}": value for name, value in point.others.items()}
        | {f"loss.{name}": value for name, value in point.losses.items()}
        for point in curve
    ]
    return pd.DataFrame(rows).set_index("steps")


def curve_figure(
    curve: Sequence[Point],
    title: str,
    agent: str,
    turning_points: Sequence[int],
    *,
    by_episode: bool = False,
) -> "Figure":
    """Call it inside `plots.style()`. Other policies get a panel of their lead over the learner."""
    from matplotlib.figure import Figure

    from cloudrudder.plots.style import COLORS, SERIES

    frame = curve_frame(curve).filter(like="reward_per_step")
    learner, has_others = frame.pop("reward_per_step"), len(frame.columns) > 0
    if by_episode:
        learner = curve_frame(curve).episode_return.dropna()

    def smooth(rewards: "pd.Series[float]") -> "pd.Series[float]":
        return rewards.dropna().rolling(len(curve) // _SMOOTHED_PART + 1, 1, center=True).mean()

    figure = Figure(figsize=(8, 6 if has_others else 4.2))
    panels = figure.subplots(2 if has_others else 1, sharex=True, squeeze=False)[:, 0]
    top, bottom = panels[0], panels[-1]
    top.plot(learner, color=COLORS["model"], alpha=0.25, linewidth=1)
    top.plot(
        smooth(learner), color=COLORS["model"], zorder=3, label=f"{agent}, learning and exploring"
    )
    spare = cycle([COLORS["recommended"], *SERIES[1:], SERIES[0]])
    for column, rewards in frame.items():
        name = str(column).partition(".")[2]
        color = COLORS["limit"] if name == FROZEN else next(spare)
        top.plot(smooth(rewards), color=color, linewidth=1.5, label=name)
        bottom.plot(smooth(rewards - learner), color=color, linewidth=1.5)
    if has_others:
        # The learner's first steps would leave no room to see the rest.
        later = frame.sub(learner, axis=0).apply(smooth).iloc[len(curve) // 4 :]
        reach = 1.2 * float(later.abs().max().max())
        bottom.axhline(0, color=COLORS["model"])
        bottom.set(ylabel="lead over the learner", ylim=(-reach, reach) if reach > 0 else None)
    for panel, step in product(panels, turning_points):
        label = "a change" if (panel, step) == (top, turning_points[0]) else None
        panel.axvline(step, color=COLORS["today"], linestyle=":", linewidth=1, label=label)
    top.set(title=title, ylabel="return of whole episodes" if by_episode else "reward per step")
    bottom.set(xlabel="steps", xlim=(0, None))
    bottom.xaxis.set_major_formatter("{x:,.0f}")
    bottom.locator_params(axis="x", nbins=6)
    figure.legend(loc="outside lower center", ncols=5, columnspacing=1.2)
    return figure
