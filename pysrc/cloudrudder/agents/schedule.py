"""`schedule`: the shortest schedule that can be found for a job graph in the time given."""

import math
import os
import re
import time
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cloudrudder import runtime
from cloudrudder.agents.seeds import parse_seed
from cloudrudder.display import Block, Table, notebook_html
from cloudrudder.documents import Kind
from cloudrudder.envs.systems.dag_packing import GREEDY
from cloudrudder.envs.systems.inputs.jobs.files import read_jobs
from cloudrudder.envs.systems.inputs.jobs.graphs import Job, as_one_job
from cloudrudder.errors import InputError, option, unknown_name
from cloudrudder.julia.values import ask, encode, read_reply
from cloudrudder.runtime.package import FAMILIES
from cloudrudder.runtime.progress import showing_progress
from cloudrudder.units import parse_duration, parse_number

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


_PER_SECOND = 1_000_000
_USUAL_EXECUTORS = 50
_SECONDS_PER_CALL = 0.1
_FORMATS = ("png", "svg", "pdf")
_MOST_ROWS, _MOST_CHART_BYTES = 60, 2**27
_CREATOR = "cloudrudder schedule"
_CREATOR_TAG = re.compile(rb"(Creator\x00|<dc:title>|/Creator \()" + _CREATOR.encode())
"""In PNG, SVG and PDF."""


def _is_our_chart(path: Path) -> bool:
    return path.stat().st_size < _MOST_CHART_BYTES and bool(_CREATOR_TAG.search(path.read_bytes()))


CHART = Kind("a Gantt chart", _is_our_chart)


@dataclass(frozen=True)
class Slot:
    """`count` of a task's copies run from `start` to `end`, in seconds."""

    name: str
    start: float
    end: float
    count: int


@dataclass(frozen=True)
class Schedule:
    """Get one from `schedule`.

    Attributes:
        makespan: Seconds until the last task ends.
        lower_bound: No schedule is shorter. The shortest may well be longer.
        optimal: Whether the makespan meets that bound.
        tasks: When each runs, by rising start.
        capacity: By resource.
        baselines: The makespans of the heuristics that the search began from.
        trials: The orders of tasks that it tried.
    """

    makespan: float
    lower_bound: float
    optimal: bool
    tasks: tuple[Slot, ...] = field(repr=False)
    capacity: dict[str, float]
    baselines: dict[str, float]
    trials: int
    files: tuple[str, ...]
    _job: Job = field(repr=False, compare=False)

    def to_frame(self) -> "pd.DataFrame":
        """One row per task and start."""
        import pandas as pd

        return pd.DataFrame(map(asdict, self.tasks))

    def plot(self) -> "Figure":
        """The Gantt chart, over the use of each resource."""
        from cloudrudder.agents.gantt import gantt_figure
        from cloudrudder.plots import style

        with style():
            return gantt_figure(self.to_frame(), self._job, self.capacity, self.lower_bound)

    def save_chart(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the Gantt chart. Only `force` replaces a file that is not such a chart."""
        from cloudrudder.plots import style

        ending = _chart_format(path)
        with style(), CHART.writing(path, force=force) as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.plot().savefig(file, format=ending, metadata={"Creator": _CREATOR})

    def _repr_html_(self) -> str:
        return notebook_html(schedule_blocks(self))


def _chart_format(path: str | os.PathLike[str]) -> str:
    place = option("output", os.fspath(path))
    if (ending := Path(path).suffix[1:].lower()) not in _FORMATS:
        raise InputError(f"{place}: end it in .png, .svg or .pdf.")
    if not Path(path).parent.is_dir():
        raise InputError(f"{place}: there is no such folder. Make it first.")
    return ending


def _seconds(value: float) -> str:
    return f"{value:,.6f}".rstrip("0").rstrip(".")


def schedule_blocks(result: Schedule) -> list[Block]:
    spans: dict[str, Slot] = {}
    for slot in result.tasks:
        first = spans.get(slot.name, Slot(slot.name, slot.start, slot.end, 0))
        spans[slot.name] = Slot(slot.name, first.start, slot.end, first.count + slot.count)
    rows = [
        [one.name, f"{one.count:,}", _seconds(one.start), _seconds(one.end)]
        for one in spans.values()
    ]
    blocks: list[Block] = [Table(["task", "count", "start", "end"], rows[:_MOST_ROWS])]
    if len(rows) > _MOST_ROWS:
        listed = option("to_frame()", flag="json")
        blocks.append(f"And {len(rows) - _MOST_ROWS:,} more, which {listed} lists.")
    cluster = ", ".join(f"{amount:.12g} {name}" for name, amount in result.capacity.items())
    verdict = (
        "No schedule is shorter."
        if result.optimal
        else f"That is {result.makespan / result.lower_bound - 1:.1%} over the lower bound of "
        f"{_seconds(result.lower_bound)} s, which may be out of reach."
    )
    others = ", ".join(f"{name} {_seconds(one)} s" for name, one in result.baselines.items())
    return [
        *blocks,
        f"On {cluster}, it ends after {_seconds(result.makespan)} s. {verdict}",
        f"Heuristics: {others}.",
    ]


def schedule(
    jobs: str | os.PathLike[str] | Mapping[str, Any],
    *,
    capacity: Mapping[str, float] | None = None,
    job: str | None = None,
    budget: float | str = 5.0,
    seed: int = 0,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
) -> Schedule:
    """Find start times that keep every dependency and capacity, and end as early as possible.

    Args:
        jobs: A file of job graphs as in docs/scheduling.md, or its content as a dictionary.
        capacity: By resource, in the place of the file's.
        job: The name of the one to schedule. By default all of them share the cluster.
        budget: Seconds to search for, or a time such as `"2min"`. It stops once it meets the bound.
        seed: Of the search.
        output: A file for the Gantt chart: `.png`, `.svg` or `.pdf`.
        force: Replace that file even if it is not such a chart.

    Returns:
        The shortest schedule found, with a lower bound on any.

    Raises:
        InputError: If the file is wrong, has a cycle, or has a task that the cluster cannot hold.
    """
    if isinstance(budget, str) and budget.strip()[-1:].isalpha():
        seconds = parse_duration(budget, option("budget"))
    else:
        seconds = parse_number(budget, option("budget"), zero=True)
    given = {
        key: parse_number(one, option("capacity", key=key)) for key, one in (capacity or {}).items()
    }
    if output is not None:
        _chart_format(output)
        CHART.check(output, force=force)
    found = read_jobs(jobs)
    place, names = ", ".join(found.documents), Counter(one.name for one in found.jobs)
    if job is not None:
        if job not in names:
            raise unknown_name(option("job"), "job", job, names)
        found = replace(found, jobs=tuple(one for one in found.jobs if one.name == job))
    for twice in (one for one in found.jobs if names[one.name] > 1):
        raise InputError(f"{twice.place}: another job is named {twice.name!r} too. Rename one.")
    cluster = found.cluster(given, _cure, _USUAL_EXECUTORS)
    result = _search(as_one_job(found.jobs, place), cluster, seconds, parse_seed(seed))
    if output is None:
        return result
    result.save_chart(output, force=force)
    return replace(result, files=(os.fspath(output),))


def _cure(resource: str) -> str:
    return "raise it with " + option("capacity", {resource: "N"})


def _search(job: Job, capacity: dict[str, float], seconds: float, seed: int) -> Schedule:
    # In whole ticks all sums are exact, and the bound can be rounded up.
    durations = [round(stage.duration * _PER_SECOND) for stage in job.stages]
    tick = math.gcd(*durations)
    graph = job.arguments(job.demands(list(capacity))) | {"durations": np.array(durations) / tick}
    cluster = np.array(list(capacity.values()), float)
    runtime.load_package(FAMILIES["packing"])
    settings = {"jobs": [graph], "capacity": cluster, "visible": len(job.stages)}
    env = runtime.Handle("create_environment", encode([0, "DagPacking", settings]))
    search = runtime.Handle("create_scheduling", np.array([seed]), owner=env)

    bound, began = math.ceil(ask("schedule_bound", owner=search) * (1 - 1e-8)), time.monotonic()
    greedy: dict[str, float] = {}
    for name in sorted(GREEDY):
        if not greedy or time.monotonic() - began < max(seconds, 1):
            rule = encode(name.replace("-", "_"))
            reply = runtime.call_in_slices("schedule_greedily", rule, owner=search)
            greedy[name] = read_reply(runtime.Handle.numbered(reply))
    least, trials = np.array([np.inf]), 0
    with showing_progress("Searching") as report:
        while least[0] > bound and (left := seconds - (time.monotonic() - began)) > 0:
            plan = np.array([min(left, _SECONDS_PER_CALL), left / seconds, bound])
            trials += runtime.call_in_slices("improve_schedule", plan, least, owner=search)
            report(1 - left / seconds, f"{least[0] / bound - 1:.1%} over the bound")

    def in_seconds(ticks: float) -> float:
        return round(ticks) * tick / _PER_SECOND

    best, counts = ask("best_schedule", owner=search), Counter[tuple[float, int]]()
    for start, stage, count in zip(
        *(best[f"run_{key}"].tolist() for key in ("starts", "stages", "counts")), strict=True
    ):
        counts[start, stage - 1] += count
    slots = tuple(
        Slot(
            job.stages[stage].name,
            in_seconds(start),
            in_seconds(start + durations[stage] // tick),
            count,
        )
        for (start, stage), count in sorted(counts.items())
    )
    makespan, lower_bound = max(slot.end for slot in slots), in_seconds(bound)
    baselines = {name: in_seconds(one) for name, one in greedy.items()}
    return Schedule(
        makespan, lower_bound, makespan <= lower_bound, slots, capacity, baselines, trials, (), job
    )
