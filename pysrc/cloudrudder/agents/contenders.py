"""What can be named as a policy: a baseline, a trained one, a tree search or a function."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from cloudrudder.agents.network import Network
from cloudrudder.agents.outside_policies import OutsidePlayer, is_library_model, library_player
from cloudrudder.agents.policy import Policy, fitted_network, load_policy, network_of, view_of
from cloudrudder.agents.shipped import pretrained_file
from cloudrudder.envs.batch import Batch
from cloudrudder.envs.players import NativePlayer, Player, baseline_player
from cloudrudder.envs.settings import Amount, Count, Fraction, as_table, changed, setting, values_of
from cloudrudder.envs.system import Baseline
from cloudrudder.envs.task import Task
from cloudrudder.errors import InputError, listing, option, unknown_name

PRETRAINED, TREE_SEARCH = "pretrained", "tree-search"


@dataclass(frozen=True)
class TreeSearch:
    """Monte Carlo tree search as a policy, for an environment with one choice a step.

    It plays on copies of the state, with random numbers of its own.

    Attributes:
        simulations: For each decision.
        depth: Steps that a simulation looks ahead.
        exploration: The weight of the confidence bound, over the range of the returns.
        discount: Of each later step's reward.
        keeps_best: Value a node by its best return instead of their mean.
        rollout: The baseline that plays below the tree.
    """

    simulations: Count = setting(200, "For each decision")
    depth: Count = setting(20, "Steps that a simulation looks ahead")
    exploration: Amount = setting(
        1.0, "The weight of the confidence bound, over the returns' range"
    )
    discount: Fraction = setting(0.99, "Of each later step's reward")
    keeps_best: bool = setting(False, "Value a node by its best return instead of their mean")
    rollout: str = setting("random", "The baseline that plays below the tree")


Named = str | os.PathLike[str] | Policy | TreeSearch | Callable[..., Any] | Any
"""The last is a model of Stable-Baselines3."""
_WITH_PARAMETERS = re.compile(r"([\w-]+):(\s*[\w-]+\s*=.*)")


@dataclass(frozen=True)
class Contender:
    name: str
    player: Callable[[Batch], Player]
    settings: Mapping[str, Any] = field(default_factory=dict)
    parameters: tuple[str, ...] = ()
    """The names of those that it has."""
    policy: Policy | None = None
    is_outsider: bool = False
    """Whether it may not know the masks, so that a masked choice is replaced."""


def pretrained_policy(task: Task) -> Policy | None:
    """None if none is shipped that fits these settings."""
    if not (file := pretrained_file(task)):
        return None
    policy = load_policy(file)
    with suppress(InputError):  # where its view does not go with them
        return policy if network_of(policy).for_task(task.viewed(view_of(policy, task))) else None
    return None


def policy_names(task: Task) -> dict[str, str]:
    """With their meanings."""
    names = {name: baseline.meaning for name, baseline in task.baselines.items()}
    if pretrained_policy(task):
        names[PRETRAINED] = "A small trained policy that comes with the package"
    if task.outline.action.kind == "Discrete":
        names.setdefault(TREE_SEARCH, "Monte Carlo tree search on copies of the state")
    return names


def is_policy_file(policy: Named) -> bool:
    """A name wins over a file that is called the same, unless that is written as a path."""
    return isinstance(policy, os.PathLike) or (
        isinstance(policy, str)
        and any(sign in policy for sign in "./\\")
        and not _WITH_PARAMETERS.fullmatch(policy)
    )


def contender(task: Task, policy: Named, param: Mapping[str, Any] | None = None) -> Contender:
    """It takes those of `param` that it has."""
    given = param or {}
    if isinstance(policy, str) and (parts := _WITH_PARAMETERS.fullmatch(policy)):
        if not isinstance(own := as_table(f"{{{parts[2]}}}"), dict):
            raise InputError(f"{option('policy', policy)}: write it as hpa:target=0.6,window=60.")
        found = contender(task, parts[1], {**given, **own})
        require_taken(own, [found])
        return replace(found, name=policy)
    if isinstance(policy, Policy):
        return trained(task, policy, policy.agent, given)
    if isinstance(policy, TreeSearch):
        return _searching(task, changed(TreeSearch(), values_of(policy), TREE_SEARCH))
    if is_library_model(policy):
        player = partial(library_player, model=policy)
        return Contender(type(policy).__name__, player, is_outsider=True)
    if callable(policy):
        name = getattr(policy, "__name__", type(policy).__name__)
        return Contender(name, partial(OutsidePlayer, function=policy), is_outsider=True)
    if is_policy_file(policy):
        return trained(task, load_policy(policy), os.fspath(policy), given)
    if baseline := task.baselines.get(name := str(policy)):
        return _baseline(name, baseline, given)
    if name not in (known := policy_names(task)):
        kind = f"policy for this {task.system.name}"
        error = unknown_name(option("policy"), kind, name, known, most=99)
        raise InputError(f"{error} Or give the path of a file, such as ./{name}.")
    if name == PRETRAINED and (shipped := pretrained_policy(task)):
        return with_own_view(task, shipped, name, given)
    search = _with_own(TreeSearch(), given, TREE_SEARCH)
    return replace(_searching(task, search), parameters=tuple(vars(search)))


def _with_own(parameters: Any, given: Mapping[str, Any], name: str) -> Any:
    own = {key: one for key, one in given.items() if key.replace("-", "_") in vars(parameters)}
    return changed(parameters, own, name)


def require_taken(param: Mapping[str, Any], takers: Sequence[Contender]) -> None:
    known = list(dict.fromkeys(name for one in takers for name in one.parameters))
    for key in filter(lambda key: key.replace("-", "_") not in known, param):
        if known:
            raise unknown_name(option("param"), "parameter", key, known, most=len(known))
        raise InputError(
            f"{option('param')} is for {option('policy', TREE_SEARCH)}, and others that have "
            f"parameters. Give settings with {option('set')}."
        )


def _baseline(name: str, baseline: Baseline, param: Mapping[str, Any], **more: Any) -> Contender:
    if baseline.parameters:
        baseline = replace(baseline, parameters=_with_own(baseline.parameters, param, name))
    player = partial(baseline_player, name=name, baseline=baseline, **more)
    return Contender(
        name, player, baseline.settings, tuple(getattr(baseline.parameters, "__dict__", ()))
    )


def require_same_system(task: Task, policy: Policy, name: str) -> None:
    if policy.env != task.system.name:
        loader = option("envs.register", flag="extend")
        loading = f", with {loader} {policy.extends}" if policy.extends else ""
        raise InputError(
            f"{name}: this policy is for {policy.env}, not {task.system.name}. Name that{loading}."
        )


def trained(task: Task, policy: Policy, name: str, param: Mapping[str, Any]) -> Contender:
    require_same_system(task, policy, name)
    network = fitted_network(policy, task, name)
    if isinstance(network, Network) and _guides_search(policy, network):
        guide = network.as_layers() | {"ranks": bool(network.items)}
        search = _baseline(TREE_SEARCH, task.baselines[TREE_SEARCH], param, **guide)
        return replace(search, name=name, policy=policy)
    return Contender(name, network.player, policy=policy)


def _guides_search(policy: Policy, network: Network) -> bool:
    """Spear's does, and any other that the search of `DagPacking` can run on the features."""
    is_plain = network.activation == "relu" and network.mean is None
    is_ranking = policy.env == "DagPacking" and bool(network.items and network.items.is_table)
    return policy.agent == "spear" or (is_plain and is_ranking)


def with_own_view(task: Task, policy: Policy, name: str, param: Mapping[str, Any]) -> Contender:
    """It observes as it did in training, whatever the others do."""
    require_same_system(task, policy, name)
    view = view_of(policy, task)
    return replace(trained(task.viewed(view), policy, name, param), settings=view)


def _searching(task: Task, search: TreeSearch) -> Contender:
    if task.outline.action.kind != "Discrete":
        raise InputError(f"Tree search needs one choice a step, not {task.outline.action}.")
    native = {
        n: one
        for n, one in task.baselines.items()
        if not (one.player or one.settings or n == TREE_SEARCH)
    }
    if search.rollout not in native:
        raise InputError(f"{TREE_SEARCH}, rollout: choose from {listing(native, 99)}.")
    settings = values_of(search)
    rollout = settings.pop("rollout")
    name = native[rollout].native or rollout.replace("-", "_")
    return Contender(TREE_SEARCH, partial(NativePlayer, name=name, search=settings))
