"""The baselines on each scenario's leaderboard."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

Ranges = Mapping[str, tuple[float, float]]


@dataclass(frozen=True)
class Entrant:
    """A baseline. None that knows the future or a job's hidden size takes part."""

    name: str
    ranges: Ranges = field(default_factory=dict)
    """Where its parameters are searched. Two whole numbers mean that they are whole."""
    learns: bool = False
    """Whether it is a paper's learner, which learns within each episode."""
    then: Mapping[str, Any] = field(default_factory=dict)
    """Parameters that it gets after the search."""


_SHARE: tuple[float, float] = (0.0, 1.0)
_HPA: Ranges = {"target": (0.2, 1.0), "tolerance": (0.0, 0.3), "window": (1, 300)}
_COOLING: Ranges = {"supply": (18.0, 27.0), "flow": (0.2, 1.0)}
_MATCHING: Ranges = {"margin": (0.001, 2.0), "flow": (0.9, 1.3)}
_PATIENCE: Ranges = {"quiet": (0, 8), "long": (1.0, 14.0)}
_ROUTING: Ranges = {"learning_rate": (0.02, 1.0)}
_PLANNING: Ranges = {"history": (1, 10), "caution": (0.0, 1.5), "share": (0.5, 1.3)}
_FORGETTING: Ranges = {"discount": (0.3, 0.99)}
_SEARCH = {"budget": 1000, "least_budget": 100}

ENTRANTS: dict[str, tuple[Entrant, ...]] = {
    "Autoscaling": (
        Entrant(
            "feed-forward",
            {
                "smoothing": (0.02, 1.0),
                "reserve": (0.0, 3.0),
                "spare": (-0.5, 2.0),
                "drain": (0.0, 2.0),
                "hold": (0.0, 1.5),
            },
        ),
        Entrant("constant", {"factor": (0.5, 3.0), "spare": (0.0, 4.0)}),
        Entrant("hpa", {**_HPA, "period": (1, 15)}),
        Entrant("hpa-thesis", _HPA),
        Entrant("threshold", {"high": (0.3, 1.2), "low": (0.0, 0.7)}),
        Entrant("oracle", {"spare": (0, 4)}),  # it knows paths, and no more than the others
    ),
    "LoadBalancing": (
        Entrant("scaled-queue", {"exponent": (0.1, 1.2), "offset": (0.05, 3.0)}),
        Entrant("shortest-delay"),
        Entrant("shortest-queue"),
    ),
    "DataCenter": (
        Entrant("matched", _MATCHING),
        Entrant("tuned", _MATCHING),
        Entrant("thesis", _COOLING),
    ),
    "DataCenterCFD": (
        Entrant("compensating", {"spill": (0.0, 12.0)}),
        Entrant("scheduled"),
        Entrant("b22", _COOLING),
    ),
    "ResourcePacking": (
        Entrant("patient-packer", {**_PATIENCE, "packing": _SHARE, "crowd": (2, 11)}),
        Entrant("patient-sjf", _PATIENCE),
        Entrant("tetris", {"packing": _SHARE}),
        Entrant("sjf"),
    ),
    "DagPacking": (
        Entrant(
            "blend",
            {"size": (0.0, 10.0), "length": (-2.0, 2.0), "children": (-2.0, 2.0)},
            then=_SEARCH,
        ),
        Entrant("tree-search", then=_SEARCH),
        Entrant("critical-path"),
        Entrant("graphene"),
        Entrant("tetris"),
    ),
    "SparkScheduling": (
        Entrant(
            "marginal-gain",
            {
                "exponent": (0.0, 1.5),
                "bulk": (0.0, 1.5),
                "loyalty": (0.0, 4.0),
                "readiness": (-1.0, 2.0),
            },
        ),
        Entrant("weighted-fair", {"exponent": (-3.0, 1.0), "overdraft": (0.5, 4.0)}),
        Entrant("fair"),
        Entrant("sjf-cp"),
    ),
    "PacketRouting": (
        Entrant(
            "least-delay",
            {
                "smoothing": (0.005, 1.0),
                "weight": (0.0, 8.0),
                "haste": (0.0, 4.0),
                "backtrack": (0.0, 5.0),
            },
        ),
        Entrant("random-shortest-path"),
        Entrant("full-echo", _ROUTING, learns=True, then={"informed": True}),
        Entrant("q-routing", _ROUTING, learns=True, then={"informed": True}),
        Entrant("predictive-q-routing", {"recovery": _SHARE, "decay": _SHARE}, learns=True),
    ),
    "VideoStreaming": (
        Entrant("reserving-mpc", {**_PLANNING, "reserve": (0.0, 20.0)}),
        Entrant("robust-mpc", _PLANNING),
        Entrant("bola", {"least": (1.0, 15.0), "target": (16.0, 60.0)}),
        Entrant("buffer-based", {"reservoir": (0.0, 20.0), "cushion": (5.0, 60.0)}),
    ),
    "SessionRouting": (
        Entrant("probing", {**_FORGETTING, "least": (0.005, 2.0)}),
        Entrant("epsilon-greedy", {**_FORGETTING, "epsilon": (0.005, 0.4)}),
        Entrant("prediction", {"period": (5, 30), "window": (5, 60), "epsilon": (0.005, 0.4)}),
        Entrant("pytheas", {**_FORGETTING, "exploration": (0.002, 0.3)}, learns=True),
    ),
    "FlowScheduling": (
        Entrant(
            "aging",
            {"first": (1e3, 3e6), "ratio": (1.0, 10.0), "young": (3e4, 3e7), "aging": (1.0, 10.0)},
        ),
        Entrant("pias"),
        Entrant("balanced"),
        Entrant("fair"),
    ),
    "VmTuning": (
        Entrant(
            "proportional",
            {
                "exponent": (0.2, 1.5),
                "cache_exponent": _SHARE,
                "threads": (0.05, 1.2),
                "keep_alive": (1.0, 21.0),
            },
        ),
        Entrant("thresholds", {"high": (0.4, 1.0), "low": (0.05, 0.6)}),
        Entrant("cotuner", {"budget": (5, 70), "simplex_share": _SHARE}, learns=True),
    ),
    "DevicePower": (
        Entrant("leader", {"recent": (0.0, 15.0), "alike": (0.0, 10.0), "patience": (0.0, 2.0)}),
        Entrant("tracking-experts", {"share": (0.0001, 0.2), "kept": (0.05, 1.0)}),
        Entrant("timeout", {"multiple": (0.0, 2.0)}),
        Entrant("adaptive-dpm", {"least_rate": (0.001, 1.0)}, learns=True),
        Entrant("near-optimal-dpm", {"trace": _SHARE, "exploration": (0.0005, 0.1)}, learns=True),
    ),
    "ClusterPower": (
        Entrant(
            "least-extension",
            {"extension": (0.0, 30.0), "slack": (-1.0, 5.0), "spread": (0.0, 8.0)},
        ),
        Entrant("best-fit"),
        Entrant("first-fit"),
    ),
}
