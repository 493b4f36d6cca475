"""PettingZoo's interfaces, for the systems that are decentralised in their papers.

Each is a view of the Gymnasium environment of the same settings and seed.
"""

from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from cloudrudder.envs.base import RENDERING
from cloudrudder.envs.single import Env
from cloudrudder.envs.systems import cluster_power, vm_tuning
from cloudrudder.errors import InputError
from cloudrudder.learning.needs import require_extra

require_extra("cloudrudder.envs.multi_agent", "research", "pettingzoo")

from pettingzoo import AECEnv, ParallelEnv  # noqa: E402


class _View:
    """`_seen` has each agent's positions in the whole observation."""

    _seen: dict[str, NDArray[Any]]

    def __init__(self, name: str, render_mode: str | None, settings: dict[str, Any]) -> None:
        self.env = Env(name, render_mode=render_mode, **settings)
        self.metadata = RENDERING | {"name": f"cloudrudder_{name}_v0"}
        self.render_mode, self.state_space = render_mode, self.env.observation_space
        self._observation = np.empty(0, np.float32)

    def _part(self, positions: NDArray[Any]) -> spaces.Box:
        whole = self.state_space
        assert isinstance(whole, spaces.Box)
        return spaces.Box(whole.low[positions], whole.high[positions])

    def _restart(self, seed: int | None, options: dict[str, Any] | None) -> dict[str, Any]:
        # PettingZoo's own tests reset with this, which is no setting.
        own = {key: value for key, value in (options or {}).items() if key != "options"}
        self._observation, info = self.env.reset(seed=seed, options=own)
        return info

    def state(self) -> NDArray[np.float32]:
        """The whole observation, for a centralised critic."""
        return self._observation.copy()

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


class VmTuning(_View, ParallelEnv):
    """Each virtual machine is an agent. All act at once, and all get the system's reward.

    The agents are `host0_web0`, `host0_database0`, `host0_web1` and so on. Each sets its machine's
    cores, memory and disk, and then its threads and keep-alive, or its cache. It observes those,
    its machine's use, and its application's throughput and response time.
    """

    def __init__(self, *, render_mode: str | None = None, **settings: Any) -> None:
        super().__init__("VmTuning", render_mode, settings)
        parts = vm_tuning.machines(self.env.settings["hosts"])
        self.possible_agents, self.agents = list(parts), list[str]()
        self._seen = {agent: seen for agent, (seen, _) in parts.items()}
        self._chosen = {agent: chosen for agent, (_, chosen) in parts.items()}
        self.observation_spaces = {agent: self._part(own) for agent, own in self._seen.items()}
        self.action_spaces = {
            agent: spaces.Box(-1, 1, own.shape) for agent, own in self._chosen.items()
        }

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def _observations(self) -> dict[str, Any]:
        return {agent: self._observation[own] for agent, own in self._seen.items()}

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        info, self.agents = self._restart(seed, options), self.possible_agents.copy()
        return self._observations(), dict.fromkeys(self.agents, info)

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        whole = np.empty(self.env.action_layout.width)
        for agent, positions in self._chosen.items():
            if np.shape(actions.get(agent, ())) != positions.shape:
                raise InputError(f"VmTuning: give {agent} an action of {len(positions)} numbers.")
            whole[positions] = actions[agent]
        self._observation, *outcome = self.env.step(whole)
        shared = [dict.fromkeys(self.agents, one) for one in outcome]
        if any(outcome[1:3]):
            self.agents = []
        return self._observations(), *shared


class _InTurns(_View, AECEnv):
    """One step of the environment is one agent's turn. Observations come with their masks."""

    _name: ClassVar[str]

    def _name_agents(self, options: dict[str, int]) -> None:
        """With how many options each has."""
        self.possible_agents, self.agents = list(options), list[str]()
        self.action_spaces = {agent: spaces.Discrete(count) for agent, count in options.items()}
        self.observation_spaces = {
            agent: spaces.Dict(
                observation=self._part(self._seen[agent]),
                action_mask=spaces.Box(0, 1, (count,), np.int8),
            )
            for agent, count in options.items()
        }

    def _whose_turn(self) -> str:
        raise NotImplementedError

    def _rewards(self, reward: float, is_over: bool) -> dict[str, float]:
        """Of the step that was just taken."""
        raise NotImplementedError

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def observe(self, agent: str) -> dict[str, NDArray[Any]]:
        """All zeros, unless it is the agent's turn."""
        is_due, options = agent == self._whose_turn(), self.action_spaces[agent].n
        return {
            "observation": self._observation[self._seen[agent]] * is_due,
            "action_mask": (self.env.action_masks()[:options] & is_due).astype(np.int8),
        }

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        info, self.agents = self._restart(seed, options), self.possible_agents.copy()
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0.0) for _ in "rc")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "tt")
        self._note(info)

    def step(self, action: Any) -> None:
        if self.terminations[agent := self.agent_selection] or self.truncations[agent]:
            self._was_dead_step(action)
            return
        if not self.action_spaces[agent].contains(action):
            raise InputError(f"{self._name}: {action!r} is no action of {agent}'s. Use its space.")
        self._observation, reward, terminated, truncated, info = self.env.step(action)
        earned = self._rewards(reward, terminated or truncated)
        self.rewards, self._cumulative_rewards[agent] = dict.fromkeys(self.agents, 0.0) | earned, 0
        self._accumulate_rewards()
        if terminated or truncated:
            self.terminations = dict.fromkeys(self.agents, terminated)
            self.truncations = dict.fromkeys(self.agents, truncated)
        self._note(info)

    def _note(self, info: dict[str, Any]) -> None:
        info.pop("action_mask")
        self.infos, self.agent_selection = dict.fromkeys(self.agents, info), self._whose_turn()


class PacketRouting(_InTurns):
    """Each node is an agent, `node_0` and so on, whose turn comes when it holds the next packet.

    Its observation, action and reward are the environment's. So the rewards of all agents sum to
    minus the total delivery time.
    """

    _name = "PacketRouting"

    def __init__(self, *, render_mode: str | None = None, **settings: Any) -> None:
        super().__init__(self._name, render_mode, settings)
        whole = self._part(np.arange(np.prod(self.state_space.shape or ())))
        agents = [f"node_{number}" for number in range(int(whole.high[0]) + 1)]
        self._seen = dict.fromkeys(agents, np.arange(len(whole.high)))
        self._name_agents(dict.fromkeys(agents, self.env.action_layout.counts[0]))

    def _whose_turn(self) -> str:
        return self.possible_agents[int(self._observation[0])]

    def _rewards(self, reward: float, is_over: bool) -> dict[str, float]:
        return {self.agent_selection: reward}


class ClusterPower(_InTurns):
    """The paper's two tiers: a `broker` places each job, and `server_0` and so on choose timeouts.

    The broker's observation, action and reward are the environment's. A server's turn comes when
    it goes idle. It observes the gaps between its last 35 jobs, and chooses to sleep after 0, 0.1,
    0.2, 0.5, 1 or 2 break-even times. Its reward is minus its own part of the cost.
    """

    _name = "ClusterPower"

    def __init__(self, *, render_mode: str | None = None, **settings: Any) -> None:
        if settings.setdefault("local", "chosen") != "chosen":
            raise InputError("ClusterPower: here the servers choose. Leave out local.")
        super().__init__(self._name, render_mode, settings)
        count = self.env.settings["servers"]
        self._servers = [f"server_{number}" for number in range(count)]
        self._asked = cluster_power.placing_width(count)
        gaps = np.arange(self._asked + 2, np.prod(self.state_space.shape or ()))
        self._seen = {"broker": np.arange(self._asked)} | dict.fromkeys(self._servers, gaps)
        self._name_agents({"broker": count} | dict.fromkeys(self._servers, cluster_power.TIMEOUTS))

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        super().reset(seed, options)
        self._charged = dict.fromkeys(self._servers, 0.0)

    def _whose_turn(self) -> str:
        return self.possible_agents[int(self._observation[self._asked])]

    def _rewards(self, reward: float, is_over: bool) -> dict[str, float]:
        """A server is charged just before its turn, and at the end."""
        rewards = {"broker": reward}
        if is_over:
            spent = zip(self._servers, self.env.details()["spent"].tolist(), strict=True)
            return rewards | {server: self._charged[server] - own for server, own in spent}
        if (server := self._whose_turn()) != "broker":
            self._charged[server] += (cost := float(self._observation[self._asked + 1]))
            rewards[server] = -cost
        return rewards
