"""The applications of `benchmarks production`: each runs out of one thing first, and has one or
two more features with room to spare.

Changing this file changes the benchmark: earlier figures no longer compare.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from benchmarks.reference.system import Application, Host, Peer, Service, dependency

DEVELOPMENT_SEEDS = range(3000, 3018)
REPORT_SEEDS = range(5000, 5018)
"""Nothing is tuned on these."""

TIGHTEST = (
    *("entry workers", "inner workers", "connections", "dependency limit", "maxconn"),
    *("retries", "bounded queue", "processor limit", "node", "cores"),
)
_FURTHER = (
    *("entry workers", "inner workers", "connections", "dependency limit", "maxconn"),
    *("timeouts", "bounded queue", "processor limit", "node", "fan-out"),
)
_EXCLUSIVE = (
    {"entry workers", "maxconn", "retries"},  # a limit at the entry would prevent the storm
    {"inner workers", "bounded queue", "retries"},
    {"retries", "timeouts"},
)
_SATURATING_RATES = (20, 50)
_FEWEST_SLOTS, _MOST_SLOTS = 2, 16

# The steps of each service, callers first. A step's calls are made at once, each with a chance.
_Shape = dict[str, list[list[tuple[str, float]]]]
_SHAPES: list[_Shape] = [
    {"web": [[("api", 1)]], "api": [[("db", 1)]], "db": []},
    {"web": [[("api", 1), ("ads", 0.8)]], "api": [[("db", 1)]], "ads": [], "db": []},
    {
        "web": [[("cache", 1)], [("api", 1)]],
        "api": [[("db", 1)], [("db", 0.4)]],
        "cache": [],
        "db": [],
    },
    {"web": [[("api", 1)], [("pay", 0.3)]], "api": [[("db", 1)]], "pay": [], "db": []},
    {"web": [[("db", 0.5)], [("api", 1)]], "api": [[("db", 1)]], "db": []},
]
_FANNING: _Shape = {
    "web": [[("api", 1)], [("search", 0.8)] * 4],
    "api": [[("db", 1)]],
    "search": [],
    "db": [],
}
_DEPENDENCIES = {"db": "postgresql", "cache": "redis", "pay": "http"}
_MEAN_TIMES = {
    "web": (0.004, 0.04),
    "api": (0.008, 0.15),
    "ads": (0.01, 0.06),
    "search": (0.005, 0.04),
    "db": (0.01, 0.2),
    "cache": (0.001, 0.004),
    "pay": (0.05, 0.3),
}


@dataclass(frozen=True)
class Case:
    application: Application
    """Its rate is a rough one at which it saturates."""
    features: tuple[str, ...]
    """The tightest first."""
    recorded_load: float
    """As a share of the saturating rate. Where the load moves, that of the busiest stretch."""
    limit_factor: float
    """The limit on p95, over the p95 at a light load."""


def random_case(seed: int) -> Case:
    random = np.random.default_rng(seed)
    lap, place = divmod(seed % 1000, len(TIGHTEST))
    features, count = [TIGHTEST[place]], random.integers(2, 4)
    for further in random.permutation(_FURTHER).tolist():
        clashes = any(further in group and group & set(features) for group in _EXCLUSIVE)
        if len(features) < count and further not in features and not clashes:
            features.append(further)
    shape = _FANNING if "fan-out" in features else _SHAPES[random.integers(len(_SHAPES))]
    while not (draft := _Draft(random, shape, features)).is_usual:
        pass
    application = Application(
        seed,
        features[0],
        draft.rate,
        list(draft.services.values()),
        draft.nodes,
        load=_moving_load(random) if seed % 1000 % 3 == 2 else (1.0,),
        edge_log="maxconn" in features or (lap + place) % 2 == 1,
        maxconn="maxconn" in features,
        pool_wait_in_span=bool(random.random() < 0.5),
        process_ids=bool(random.random() < 0.5),
    )
    return Case(application, tuple(features), random.uniform(0.4, 0.6), random.uniform(2, 3))


def _moving_load(random: np.random.Generator) -> tuple[float, ...]:
    """Steps, a ramp or a wave, whose top is 1."""
    progress = np.linspace(0, 1, 30)
    steps, wave = random.permutation([0, 0.5, 1]), np.sin(np.pi * progress) ** 2
    curve, lowest = (steps, progress, wave)[random.integers(3)], random.uniform(0.3, 0.6)
    return tuple((lowest + (1 - lowest) * curve / curve.max()).tolist())


class _Draft:
    """Random times, then sizes. The first size is drawn, and sets the rate. The rest suit it."""

    def __init__(self, random: np.random.Generator, shape: _Shape, features: list[str]) -> None:
        self._random, self._is_oversized = random, False
        self.rate = math.nan
        self.nodes: dict[str, float] = {}
        self.services: dict[str, Service] = {}
        visits = dict.fromkeys(shape, 0.0) | {"web": 1.0}
        for name, steps in shape.items():
            for callee, chance in (call for step in steps for call in step):
                visits[callee] += visits[name] * chance
            self.services[name] = self._service(name, shape, visits[name])
        if "fan-out" in features:
            self._change("web", fan_out=int(random.integers(2, 4)))
        for feature in features:
            self._add(feature)
        for name, service in self.services.items():
            if not service.system and not service.hosts[0].cores:
                needed = self.rate * self._processor(name) / random.uniform(0.2, 0.55)
                self._change_hosts(name, cores=_power_of_two(needed))

    @property
    def is_usual(self) -> bool:
        return _SATURATING_RATES[0] <= self.rate <= _SATURATING_RATES[1] and not self._is_oversized

    def _service(self, name: str, shape: _Shape, visits: float) -> Service:
        random, steps = self._random, shape[name]
        mean = math.exp(random.uniform(*np.log(_MEAN_TIMES[name])))
        sigma = math.sqrt(math.log(1 + random.choice([0.5, 0.75, 1, 1.5]) ** 2))
        if name in _DEPENDENCIES:
            made = dependency(name, mean, sigma=sigma, system=_DEPENDENCIES[name])
            return replace(made, visits=visits)
        count = int(random.integers(1, 4))
        delay = 0.0 if name == "web" else float(random.choice([0.0003, 0.001, 0.003]))
        hosts = [
            Host(f"{name}-{i}", 0, random.uniform(0.85, 1.15), 1 / count, delay)
            for i in range(count)
        ]
        means = (mean * random.dirichlet([4] * (len(steps) + 1))).tolist()
        calls = [
            [{"service": list(shape).index(callee), "chance": chance} for callee, chance in step]
            for step in steps
        ]
        round_robin = bool(random.random() < 0.5)
        return Service(name, hosts, visits, round_robin, False, 0.0, means, sigma, calls)

    def _add(self, feature: str) -> None:
        random, is_first = self._random, math.isnan(self.rate)
        match feature:
            case "entry workers" | "maxconn" | "inner workers":
                name = "api" if feature == "inner workers" else "web"
                self._change_hosts(name, workers=self._slots(self._held(name, name)))
                is_sync = feature != "maxconn" and bool(random.random() < 0.6)
                self._change(name, sync=is_sync and not self._has_pool(name))
            case "bounded queue":
                self._add("inner workers")
                workers = self.services["api"].hosts[0].workers
                self._change_hosts("api", queue=round(workers * random.uniform(1, 3)))
            case "connections":
                caller, callee = ("api", "db") if random.random() < 0.7 else ("web", "api")
                self._change_peer(
                    caller, callee, connections=self._slots(self._held(caller, callee))
                )
                self._change(caller, sync=False)  # processes cannot share a pool
            case "dependency limit":
                db = self.services["db"]
                limit = self._size(db.visits * db.means[0], [1, 1, 2, 3, 4, 6, 8], step=1)
                self._change_hosts("db", workers=limit)
            case "retries" | "timeouts":
                if is_first:
                    self._add(random.choice(["inner workers", "cores"]))
                slack = random.uniform(1, 1.6) if is_first else random.uniform(2, 4)
                timeout = slack * np.quantile(self._unhindered_times("api"), 0.99)
                self._change_peer(
                    "web",
                    "api",
                    timeout=float(f"{timeout:.2g}"),
                    attempts=int(random.choice([2, 3, 3] if is_first else [1, 2, 3])),
                    pause=float(random.choice([0, 0.025, 0.1])),
                    cancels=not is_first and bool(random.random() < 0.5),
                )
            case "processor limit":
                limit = self._size(self._processor("api"), [0.5, 1, 1.5, 2], step=0.25)
                cores = self.services["api"].hosts[0].cores or _power_of_two(max(4, 2 * limit))
                self._change_hosts("api", limit=limit, cores=cores)
            case "node":
                self._share_nodes()
            case "cores":
                self._change_hosts("api", cores=self._size(self._processor("api"), [1, 2, 4], 1))

    def _share_nodes(self) -> None:
        demands, placed = {"node-a": 0.0, "node-b": 0.0}, 0
        traced = [service for service in self.services.values() if not service.system]
        for service in traced:
            request, hosts = float(self._random.choice([0.25, 0.5, 1])), []
            for host in service.hosts:
                node, placed = list(demands)[placed % len(demands)], placed + 1
                demands[node] += service.visits * host.weight * sum(service.means) / host.speed
                hosts.append(replace(host, node=node, request=request))
            self._change(service.name, hosts=hosts)
        cores = self._size(max(demands.values()), [2, 4], step=2)
        self.nodes = dict.fromkeys(demands, cores)
        for service in traced:
            if not service.hosts[0].cores:  # a container sees all of its node's
                self._change_hosts(service.name, cores=cores)

    def _size(self, demand: float, choices: list[Any], step: float) -> Any:
        """Of a resource that each request holds for `demand` seconds, in the mean."""
        if math.isnan(self.rate):
            size = choices[self._random.integers(len(choices))]
            self.rate = float(size / demand)
            return size
        size = step * math.ceil(self._random.uniform(1.4, 2.2) * self.rate * demand / step)
        self._is_oversized |= size > _MOST_SLOTS
        return size

    def _slots(self, demand: float) -> int:
        return max(_FEWEST_SLOTS, self._size(demand, [2, 3, 4, 5, 6, 8, 10, 12, 16], step=1))

    def _processor(self, name: str) -> float:
        """What a request from outside takes of the service's slowest replica."""
        service = self.services[name]
        return max(service.visits * h.weight * sum(service.means) / h.speed for h in service.hosts)

    def _held(self, holder: str, callee: str) -> float:
        """The same for a slot that each replica of `holder` holds over its visits to `callee`."""
        service, position = self.services[holder], list(self.services).index(callee)
        chances = [c["chance"] for step in service.calls for c in step if c["service"] == position]
        count = service.visits * (1 if holder == callee else sum(chances))
        return count * float(self._unhindered_times(callee).mean()) / len(service.hosts)

    def _unhindered_times(self, name: str, count: int = 2000) -> np.ndarray:
        """A sample of its calls' durations, were nothing to wait."""
        random, service = self._random, self.services[name]
        noise = random.lognormal(
            -(service.sigma**2) / 2, service.sigma, (count, len(service.means))
        )
        times = noise @ service.means + 2 * service.hosts[0].delay
        for step in service.calls:
            lanes = np.zeros((int(min(len(step), service.fan_out)), count))
            for call in step:
                called = self._unhindered_times(list(self.services)[int(call["service"])])
                lanes[0] += called * (random.random(count) < call["chance"])
                lanes.sort(axis=0)
            times += lanes[-1]
        return times

    def _has_pool(self, name: str) -> bool:
        return any(peer.connections < math.inf for peer in self.services[name].peers.values())

    def _change(self, name: str, **changes: Any) -> None:
        self.services[name] = replace(self.services[name], **changes)

    def _change_hosts(self, name: str, **changes: Any) -> None:
        self._change(name, hosts=[replace(host, **changes) for host in self.services[name].hosts])

    def _change_peer(self, name: str, callee: str, **changes: Any) -> None:
        peers = self.services[name].peers
        self._change(name, peers=peers | {callee: replace(peers.get(callee, Peer()), **changes)})


def _power_of_two(least: float) -> int:
    return 2 ** max(0, math.ceil(math.log2(least)))
