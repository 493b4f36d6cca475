"""One training run, and its folder: the policy, the curve and a checkpoint, which is its pickle."""

import math
import pickle
import time
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path, PurePath

import numpy as np
from gymnasium.vector import AutoresetMode

from cloudrudder import documents
from cloudrudder.agents.contenders import Contender
from cloudrudder.agents.curves import FROZEN, Point, curve_figure, curve_frame
from cloudrudder.agents.learners.learner import Agent, DivergenceError, Parameters
from cloudrudder.agents.policy import POLICY_FILE, Policy
from cloudrudder.documents import replacing, unreadable
from cloudrudder.envs.batch import ENDLESS, Batch, Changes
from cloudrudder.envs.players import Player
from cloudrudder.envs.settings import values_of
from cloudrudder.envs.task import Task
from cloudrudder.errors import CloudRudderError, InputError, SetupError, option
from cloudrudder.spreadsheets import to_csv

_POINTS = 200
POLICY, CURVE, FIGURE, CHECKPOINT = "trained.policy", "curve.csv", "curve.png", "checkpoint"
_FILES = {
    CHECKPOINT: documents.opening_with("a checkpoint", rb"cloudrudder \S+ checkpoint\n"),
    POLICY: POLICY_FILE,
    CURVE: documents.opening_with(
        "a learning curve", rb"steps,seconds,reward_per_step,episode_return"
    ),
}


@dataclass(frozen=True)
class Online:
    """One unbroken run of one copy."""

    changes: Changes = field(default_factory=dict)
    freeze: int | None = None
    beside: tuple[Contender, ...] = ()


class Run:
    def __init__(
        self,
        task: Task,
        agent: Agent,
        parameters: Parameters,
        seed: int,
        online: Online | None = None,
    ) -> None:
        self.task, self.agent, self.seed, self.online = task, agent, seed, online
        self.curve: list[Point] = []
        self._others: dict[str, Player] = {}
        agent.require()
        kind = agent.learner
        if online and kind.needs_episodes:
            raise InputError(
                f"{option('online')}: {agent.name} needs several runs at once. Choose another "
                "agent."
            )
        if online and hasattr(parameters, "copies"):
            parameters = replace(parameters, copies=1)  # type: ignore[call-arg]
        self.parameters = parameters
        self.learner = kind(self._batch(task, kind.autoreset), parameters, seed)
        for one in online.beside if online else ():
            batch = self._batch(task.changed(one.settings), AutoresetMode.SAME_STEP)
            batch.reset([self.learner.first_seed])
            self._others[one.name] = one.player(batch)
        self._freeze = None
        if online:
            self._freeze = online.freeze or min(self.turning_points, default=self.goal // 2)

    def _batch(self, task: Task, autoreset: AutoresetMode) -> Batch:
        return Batch(
            task,
            getattr(self.parameters, "copies", 1),
            autoreset,
            horizon=ENDLESS if self.online else None,
            replaces_masked=True,
            changes=self.online.changes if self.online else None,
        )

    @property
    def goal(self) -> int:
        return self.parameters.steps

    @property
    def is_done(self) -> bool:
        return self.learner.steps >= self.goal

    @property
    def turning_points(self) -> list[int]:
        """The steps at which an online run's environment changes."""
        points = {*self.task.settings.turning_points(), *self.online.changes} if self.online else ()
        return sorted(point for point in points if 0 < point < self.goal)

    def advance(self) -> Point:
        """Learn up to the curve's next point."""
        learner, began, before = self.learner, time.monotonic(), self.learner.totals
        stride, done = math.ceil(self.goal / _POINTS), learner.steps
        stops = [(done // stride + 1) * stride, self.goal, *self.turning_points, self._freeze or 0]
        learner.progress = done / self.goal
        try:
            learner.learn(min(stop for stop in stops if stop > done) - done)
        except DivergenceError:
            raise self._divergence() from None
        except InputError:
            if np.isnan(learner.batch.values).any():
                raise self._divergence() from None
            raise
        reward, steps, returns, episodes = (learner.totals - before).tolist()
        others = {name: _mean_reward(one, int(steps)) for name, one in self._others.items()}
        if self._freeze is not None and learner.steps >= self._freeze and FROZEN not in others:
            twin = self._batch(self.task, AutoresetMode.SAME_STEP)
            twin.restore(learner.batch.state())
            self._others[FROZEN] = learner.network().player(twin)
        seconds = time.monotonic() - began + (self.curve[-1].seconds if self.curve else 0)
        mean_return = returns / episodes if episodes else math.nan
        losses = learner.take_losses()
        self.curve.append(
            Point(learner.steps, seconds, reward / steps, mean_return, others, losses)
        )
        return self.curve[-1]

    def _divergence(self) -> CloudRudderError:
        return CloudRudderError(
            f"{self.agent.name} diverged after {self.learner.steps:,} steps. Lower learning_rate."
        )

    def policy(self) -> Policy:
        system, network = self.task.system, self.learner.network()
        if not all(np.isfinite(array).all() for array in network.arrays):
            raise self._divergence()
        return Policy(
            system.name,
            self.task.stored_settings(),
            PurePath(system.file).name,
            self.agent.name,
            values_of(self.parameters),
            self.learner.steps,
            self.seed,
            network,
        )


def _mean_reward(player: Player, steps: int) -> float:
    before = player.batch.totals[0, 0]
    player.play(steps)
    return float(player.batch.totals[0, 0] - before) / steps


def _signature() -> bytes:
    return f"cloudrudder {version('cloudrudder')} checkpoint\n".encode()


def claim_folder(folder: Path, *, resume: bool, force: bool) -> None:
    """A run is costly, so that even one of ours is replaced only with `force`."""
    documents.check_folder(folder, _FILES, {FIGURE: documents.PLOT}, force=force)
    if not (resume or force) and any((folder / name).exists() for name in (CHECKPOINT, POLICY)):
        raise InputError(
            f"{folder}: it holds a run. Add {option('resume', True)}, give another "
            f"{option('output')}, or add {option('force', True)} to replace it."
        )


def write_run(folder: Path, run: Run) -> list[Path]:
    """After `claim_folder`. The checkpoint comes first, since the rest can be made from it."""
    import cloudpickle

    from cloudrudder.plots import style

    policy = run.policy()
    with replacing(folder / CHECKPOINT) as file:
        file.write(_signature())
        cloudpickle.dump(run, file)
    policy.save(folder / POLICY, force=True)
    with replacing(folder / CURVE) as file:
        file.write(to_csv(curve_frame(run.curve), "%.6g"))
    with style(), replacing(folder / FIGURE) as file:
        title = run.task.system.name + (", in one unbroken run" if run.online else "")
        by_episode = run.task.system.terminates and not run.online
        figure = curve_figure(
            run.curve, title, run.agent.name, run.turning_points, by_episode=by_episode
        )
        figure.savefig(file, format="png")
    return [folder / name for name in (POLICY, CURVE, FIGURE, CHECKPOINT)]


def read_run(folder: Path) -> Run:
    path = folder / CHECKPOINT
    try:
        with path.open("rb") as file:
            if file.readline(100) != _signature():
                raise InputError(
                    f"{path}: this is no checkpoint of this version of cloudrudder. Resume it with "
                    "the version that wrote it, or train anew in another folder."
                )
            run: Run = pickle.load(file)
    except OSError as error:
        raise unreadable(path, error) from error
    except (InputError, SetupError):
        raise
    except (
        CloudRudderError,
        pickle.UnpicklingError,
        EOFError,
        AttributeError,
        ImportError,
    ) as error:
        raise InputError(
            f"{path}: it is damaged, or the code has changed since ({error}). Train anew in "
            "another folder."
        ) from error
    return run
