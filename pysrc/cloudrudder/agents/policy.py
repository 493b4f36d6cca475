"""A trained policy, and its file: one JSON manifest and `.npy` arrays in a zip."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from cloudrudder.agents.network import Array, NativeNetwork, Network
from cloudrudder.documents import Archive, read_bytes
from cloudrudder.envs.items import Items
from cloudrudder.envs.spaces import Layout
from cloudrudder.envs.task import Task
from cloudrudder.errors import InputError

POLICY_FILE = Archive(
    "policy", 2, "Make one with `cloudrudder train`.", "Copy it again, or train it again."
)


@dataclass(frozen=True, eq=False)
class Policy:
    """Get one from `train` or `load_policy`. Running it needs no torch; Decima's needs Julia.

    Attributes:
        env: The environment's NAME. `gymnasium.make(policy.env_id, **policy.settings)` makes it.
        settings: All of the environment's, with any model or rate file that they named, and the
            ranges of those that varied.
        extends: The name of the Julia file that defines the environment, if that is a user's.
        agent: The name of the agent that learned it, with its `parameters`, `steps` and `seed`.
    """

    env: str
    settings: dict[str, Any] = field(repr=False)
    extends: str
    agent: str
    parameters: dict[str, Any] = field(repr=False)
    steps: int
    seed: int
    _network: Network | NativeNetwork = field(repr=False)

    @property
    def env_id(self) -> str:
        """The id for `gymnasium.make`."""
        return f"cloudrudder/{self.env}-v0"

    def __call__(self, observation: ArrayLike, action_mask: ArrayLike | None = None) -> Any:
        """The best action for an observation, or one for each of a vector environment's.

        Args:
            observation: As the environment gave it.
            action_mask: That of `info`, where the environment has masks.
        """
        rows, is_single = self._rows(observation)
        options = sum(self._network.action.counts)
        masks = None if action_mask is None else np.asarray(action_mask, bool)
        if masks is not None and masks.size != len(rows) * options:
            raise InputError(f"action_mask: give {options} values for each observation.")
        tables = self._network.actions(
            rows, None if masks is None else masks.reshape(len(rows), options)
        )
        return self._network.action.joined(*(one[0] if is_single else one for one in tables))

    def scores(self, observation: ArrayLike) -> Array:
        """What the best choice is read from: action values for DQN and the tabular agents."""
        rows, is_single = self._rows(observation)
        scores = self._network.outputs(rows)[:, : sum(self._network.action.counts)]
        return np.asarray(scores[0] if is_single else scores)

    def adapted_to(self, env: Any) -> "Policy":
        """One with shared weights, for a Gymnasium environment of another size.

        Raises:
            InputError: If it does not fit that environment.
        """
        task = Task.named(self.env, env.unwrapped.settings)
        return replace(self, _network=fitted_network(self, task, "policy"))

    def _rows(self, observation: ArrayLike) -> tuple[Array, bool]:
        seen, layout = np.asarray(observation), self._network.observation
        if layout.counts:
            is_single = seen.ndim == 0
            fits = seen.ndim < 2 and seen.dtype.kind in "iu"
            fits = fits and bool(((seen >= 0) & (seen < layout.counts[0])).all())
        else:
            if seen.ndim > 1 and layout.width == seen.shape[-2] * seen.shape[-1] != seen.shape[-1]:
                seen = seen.reshape(*seen.shape[:-2], layout.width)  # images
            is_single = seen.ndim == 1
            fits = (
                seen.ndim in (1, 2) and seen.shape[-1] == layout.width and seen.dtype.kind in "fiu"
            )
        if not fits:
            raise InputError(
                f"This policy observes {layout}. Give it that, or a row for each copy."
            )
        return seen[None] if is_single else seen, is_single

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write it for `load_policy`. Only `force` replaces a file that is not a policy."""
        with POLICY_FILE.writing(path, force=force) as file:
            file.write(to_bytes(self))


def network_of(policy: Policy) -> Network | NativeNetwork:
    """The inside of a policy, for the rest of the package."""
    return policy._network


def view_of(policy: Policy, task: Task) -> dict[str, Any]:
    """The settings with which it sees and chooses as it learned to."""
    usual = vars(task.system.defaults)
    return {key: policy.settings.get(key, usual[key]) for key in task.system.views if key in usual}


def fitted_network(policy: Policy, task: Task, name: str) -> Network | NativeNetwork:
    own, outline = policy._network, task.outline
    if (network := own.for_task(task)) is None:
        raise InputError(
            f"{name}: it observes {own.observation} and chooses {own.action}. With these "
            f"settings, {task.system.name} has {outline.observation} and {outline.action}. Use the "
            "settings that it was trained with."
        )
    return network


def to_bytes(policy: Policy) -> bytes:
    tables = {key.lstrip("_"): value for key, value in vars(policy).items()}
    return POLICY_FILE.packed(tables)


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Open a policy that `train` wrote. The file holds no code.

    Raises:
        InputError: If the file is no policy, is damaged, or is of a newer format.
    """
    return from_bytes(read_bytes(path), os.fspath(path))


def from_bytes(content: bytes, file: str) -> Policy:
    with POLICY_FILE.opened(content, file) as tables:
        kinds = {"env": str, "settings": dict, "extends": str, "agent": str, "parameters": dict}
        plain = (msgspec.convert(tables[key], kind) for key, kind in kinds.items())
        return Policy(
            *plain, int(tables["steps"]), int(tables["seed"]), _network(tables["network"])
        )  # type: ignore[call-arg]


def _network(table: dict[str, Any]) -> Network | NativeNetwork:
    seen, chosen = (msgspec.convert(table[key], Layout) for key in ("observation", "action"))
    network: Network | NativeNetwork
    if "kind" in table:
        network = NativeNetwork(seen, chosen, str(table["kind"]), dict(table["options"]))
    else:
        rest = {key: table[key] for key in ("activation", "squashes", "mean", "deviation")}
        layers = tuple(table["weights"]), tuple(table["biases"])
        if table.get("shared"):  # since format 2
            rest |= {"shared": table["shared"], "items": Items(**table["items"])}
        network = Network(seen, chosen, *layers, **rest)
    if not all(np.isfinite(array).all() for array in network.arrays):
        raise ValueError("some of its numbers are not finite")
    return network
