"""`train`: a run with its progress, its checkpoints and its files."""

import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cloudrudder.agents import boards
from cloudrudder.agents.contenders import Named, contender
from cloudrudder.agents.curves import FROZEN, Point, curve_frame
from cloudrudder.agents.policy import Policy
from cloudrudder.agents.run import CHECKPOINT, Online, Run, claim_folder, read_run, write_run
from cloudrudder.agents.seeds import parse_seed
from cloudrudder.agents.table import choose_agent
from cloudrudder.documents import exclusive_folder
from cloudrudder.envs.batch import Changes
from cloudrudder.envs.settings import changed
from cloudrudder.envs.task import Task
from cloudrudder.errors import InputError, option
from cloudrudder.runtime.progress import announce, showing_progress
from cloudrudder.units import parse_count, parse_number

if TYPE_CHECKING:
    import pandas as pd


_MOST_STEPS = 10**12


@dataclass(frozen=True)
class Training:
    """What `train` gives.

    Attributes:
        policy: As it was at the end, without exploration.
        curve: The points of the learning curve.
        files: Those that were written.
    """

    policy: Policy
    curve: tuple[Point, ...] = field(repr=False)
    files: tuple[str, ...]

    def to_frame(self) -> "pd.DataFrame":
        """The learning curve: by steps, the mean reward and losses since the row before."""
        return curve_frame(self.curve)


def train(
    env: str,
    agent: str | None = None,
    *,
    steps: int | None = None,
    set: Mapping[str, Any] | None = None,
    param: Mapping[str, Any] | None = None,
    seed: int | None = None,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    resume: bool = False,
    checkpoint_every: float = 30,
    tensorboard: bool = False,
    online: bool = False,
    change: Changes | None = None,
    freeze: int | None = None,
    beside: Sequence[Named] = (),
) -> Training:
    """Train an agent. The same arguments give the same policy, also across a resume.

    Args:
        env: The environment's NAME.
        agent: By default, the one that the environment is tuned for.
        steps: How many to take, summed over the copies. It is also the parameter `steps`.
        set: The environment's settings.
        param: The agent's parameters.
        seed: By default 0.
        output: A folder for the policy, the curve and the checkpoint. Without, nothing is written.
        force: Replace the run in that folder, and files of those names that are not ours.
        resume: Go on from the checkpoint there, if there is one. That is a pickle, so it must be
            your own. Other arguments may be left out, and only `steps` may differ.
        checkpoint_every: Seconds between checkpoints.
        tensorboard: Also write the curve and the losses for TensorBoard, into `output`.
        online: Learn from one copy that is never reset.
        change: For `online`: settings that hold after so many steps, as `{5000: {"cost": 1}}`.
        freeze: For `online`: the step at which a copy of the policy stops learning, and goes on
            beside it. By default the first change, or else half way.
        beside: For `online`: further policies to run on the same inputs, as for `evaluate`.

    Returns:
        The policy and its learning curve.

    Raises:
        InputError: If an argument is wrong, or `output` holds another run.
        SetupError: If the agent needs the extra `learn`, and that is missing.
    """
    if not online and (change or freeze or beside):
        raise InputError(
            f"{option('change')}, {option('freeze')} and {option('beside')} are for one unbroken "
            f"run. Add {option('online', True)}."
        )
    if (resume or tensorboard) and output is None:
        raise InputError(
            f"{'resume' if resume else 'tensorboard'}: give the run's folder as output."
        )
    if tensorboard:
        boards.require_tensorboard()
    given = dict(param or {}) | ({} if steps is None else {"steps": steps})
    period = parse_number(checkpoint_every, option("checkpoint_every"), zero=True)
    changes = {
        parse_count(at, option("change"), 0, _MOST_STEPS): one for at, one in (change or {}).items()
    }

    # A mistake in the arguments is to leave no empty folder behind.
    is_resumed = bool(resume and output and (Path(output) / CHECKPOINT).exists())
    unbroken = (changes, freeze, beside) if online else None
    run = None if is_resumed else new_run(Task.named(env, set), agent, given, seed, unbroken)
    with nullcontext() if output is None else exclusive_folder(output) as folder:
        if run is None:
            assert folder
            run = read_run(folder)
            asked = (Task.named(env), agent, set or {}, given, seed, changes if online else None)
            if difference := _difference(run, *asked):
                raise InputError(
                    f"{folder}: the run there has another {difference}. Leave that out to resume "
                    f"it, or give another {option('output')}."
                )
            run.parameters = replace(run.parameters, steps=changed(run.parameters, given, "").steps)
        if folder:
            claim_folder(folder, resume=is_resumed, force=force)
        try:
            files = _completed(run, folder, period, tensorboard)
        except KeyboardInterrupt:
            if folder and (folder / CHECKPOINT).exists():
                resuming = option("resume", True)
                announce(f"Stopped. {resuming} goes on from the last checkpoint in {folder}.")
            raise
    return Training(run.policy(), tuple(run.curve), tuple(map(str, files)))


def new_run(
    task: Task,
    agent: str | None,
    param: Mapping[str, Any],
    seed: int | None,
    online: tuple[Changes, int | None, Sequence[Named]] | None = None,
) -> Run:
    """`online` has the changes, the step to freeze at, and the policies beside."""
    chosen = choose_agent(task, agent)
    parameters = chosen.tuned(task, param)
    plan = _online(task, *online, parameters.steps) if online else None
    return Run(task, chosen, parameters, parse_seed(seed or 0), plan)


def _online(
    task: Task, changes: Changes, freeze: int | None, beside: Sequence[Named], steps: int
) -> Online:
    for step in filter(lambda step: step >= steps, changes):
        raise InputError(
            f"{option('change')} at {step:,}: the run ends at {steps:,}. Raise {option('steps')}."
        )
    others = tuple(
        contender(task, one) for one in ([beside] if isinstance(beside, str) else beside)
    )
    if len({FROZEN, *(one.name for one in others)}) <= len(others):
        raise InputError(f"{option('beside')}: two policies have the same name. Give each once.")
    if freeze is not None:
        freeze = parse_count(freeze, option("freeze"), 1, steps - 1)
    return Online(changes, freeze, others)


def _difference(
    run: Run,
    task: Task,
    agent: str | None,
    settings: Mapping[str, Any],
    parameters: Mapping[str, Any],
    seed: int | None,
    changes: Changes | None,
) -> str | None:
    """What is asked for and differs from the run."""
    if task.system.name != run.task.system.name:
        return f"environment, {run.task.system.name}"
    if agent not in (None, run.agent.name):
        return f"agent, {run.agent.name}"
    if seed not in (None, run.seed):
        return f"seed, {run.seed}"
    if changes is not None and (not run.online or (changes and changes != run.online.changes)):
        return f"choice of {option('online')} or {option('change')}"
    for key, value in settings.items():
        if run.task.changed({key: value}).fingerprint != run.task.fingerprint:
            return f"value for {key}"
    for key, value in parameters.items():
        wanted = changed(run.parameters, {key: value}, run.agent.name)
        if wanted != run.parameters and key != "steps":
            return f"value for {key}"
    return None


def _completed(run: Run, folder: Path | None, period: float, tensorboard: bool) -> list[Path]:
    if not (folder and tensorboard):
        return complete(run, folder, period)
    with closing(boards.Board(folder / boards.FOLDER, run.curve)) as board:
        return [*complete(run, folder, period, on_point=board.add), folder / boards.FOLDER]


def complete(
    run: Run,
    folder: Path | None = None,
    period: float = 30,
    *,
    quiet: bool = False,
    on_point: Callable[[Point], None] = lambda _: None,
) -> list[Path]:
    """Take the run to its end. Gives the files written."""
    saved = time.monotonic()
    with showing_progress(f"Training {run.agent.name}", quiet=quiet) as report:
        while not run.is_done:
            on_point(point := run.advance())
            words = f"{point.steps:,} steps, reward per step {point.reward_per_step:.4g}"
            if run.task.system.terminates and not math.isnan(point.episode_return):
                words = f"{point.steps:,} steps, return {point.episode_return:.4g}"
            report(point.steps / run.goal, words)
            if folder and not run.is_done and time.monotonic() - saved >= period:
                write_run(folder, run)
                saved = time.monotonic()
    return write_run(folder, run) if folder else []
