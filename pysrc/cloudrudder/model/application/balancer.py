"""Balancers' algorithms, by the names that people write."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from cloudrudder.errors import unknown_name
from cloudrudder.julia.extensions import CALL, Extension, as_extension

RULES = ("random", "round-robin", "least-request", "shortest-queue", "power-of-d", "idle-queue")
"""As CloudRudder names them."""
ALGORITHMS = tuple(rule.replace("-d", "-2") for rule in RULES)

_POWER_OF_D = re.compile(r"power-of-([1-9]\d?)")
_OTHER_NAMES = {
    "weighted-random": "random",
    "weighted-round-robin": "round-robin",
    "roundrobin": "round-robin",
    "leastconn": "shortest-queue",
    "least-conn": "shortest-queue",
    "join-shortest-queue": "shortest-queue",
    "jsq": "shortest-queue",
    "join-idle-queue": "idle-queue",
    "jiq": "idle-queue",
    "power-of-two": "power-of-2",
    "p2c": "power-of-2",
}


@dataclass(frozen=True)
class Balancer:
    algorithm: str = "random"
    per_caller: bool = False
    """Each calling replica balances by itself, as sidecars do."""
    between_pools: str = "random"
    """Where there are pools, this chooses one, and `algorithm` a replica in it."""
    extension: Extension | None = None
    """A dispatch rule. `algorithm` is then how it is written."""

    @classmethod
    def named(cls, name: object, place: str, *, per_caller: bool = False) -> "Balancer":
        if isinstance(name, Extension | Mapping) or CALL.fullmatch(str(name)):
            rule = as_extension(name, place)
            return cls(repr(rule), per_caller, "random", rule)
        text = str(name).lower().replace("_", "-")
        algorithm = _OTHER_NAMES.get(text, text)
        if algorithm not in ALGORITHMS and not _POWER_OF_D.fullmatch(algorithm):
            raise unknown_name(place, "balancer", name, ALGORITHMS)
        return cls(algorithm, per_caller, algorithm if algorithm == "round-robin" else "random")

    @property
    def is_load_aware(self) -> bool:
        return self.algorithm not in ("random", "round-robin")

    @property
    def rule(self) -> tuple[str, int]:
        """One of `RULES`, and the d of power of d."""
        if match := _POWER_OF_D.fullmatch(self.algorithm):
            return "power-of-d", int(match[1])
        return "random" if self.extension else self.algorithm, 2
