"""The benchmark: for each system a distribution to train and test on, and a shifted test.

Results rest on these numbers. Any change to one needs the next version in `table.py`.
"""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from cloudrudder.envs.table import SCENARIO_VERSIONS, scenario_id
from cloudrudder.errors import InputError, unknown_name

Given = dict[str, Any]
Locate = Callable[[str], Path]
"""Finds a file by its path in the folder of real data."""
_REFERENCE = re.compile(r"(?:cloudrudder-)?benchmark/(\w+?)(Shifted)?(?:-v(\d+))?")
_EIGHT_DAYS = slice(60 * 1440, 68 * 1440)
"""Minutes of the World Cup's trace, in its knockout rounds."""


@dataclass(frozen=True)
class Scenario:
    """`shift` and what `recorded` gives are changes to `training`."""

    training: Given
    shift: Given
    episodes: int
    recorded: Callable[[Locate], Given] | None = None
    view: Given = field(default_factory=lambda: {"observe": "features"})
    """How a policy observes, unless it brings its own way."""
    bounded: int | None = None
    """Where a bound is slow to find, so many episodes give its lead over the best rule."""


def between(low: float, high: float) -> Given:
    return {"between": [low, high]}


def one_of(*values: Any) -> Given:
    return {"one_of": list(values)}


def _call_graphs(seed: int, longest: int) -> Given:
    """Each has six services and three workloads. A step of waiting makes a request late."""
    draw, graphs = random.Random(seed).random, list[list[Given]]()
    while len(graphs) < 32:
        orders = [sorted(range(1, 7), key=lambda service: service + 4 * draw()) for _ in range(3)]
        paths = [
            [order[0], *sorted(order[1:], key=lambda _: draw())[: 1 + int(draw() * (longest - 1))]]
            for order in orders
        ]
        workloads = [
            {"path": path, "rate": [0, 2 + int(3 * draw())], "deadline": len(path) + 0.5}
            for path in paths
        ]
        if len({service for path in paths for service in path}) == 6:
            graphs.append(workloads)
    return one_of(*graphs)


def world_cup(locate: Locate) -> Any:
    from cloudrudder.traces.requests.rate_file import read_rates

    return read_rates(locate("systems/requests/worldcup98_per_minute.csv"))[_EIGHT_DAYS]


def _autoscaling() -> Scenario:
    training = {
        "workloads": _call_graphs(1, longest=4),
        "boot": one_of(1, 1, 2, 3, 5, 10),
        "shutdown": one_of(0, 0, 2),
        "arrivals": one_of("even", "poisson"),
        "cost": between(0.25, 0.75),
        "change_chance": between(0.05, 0.2),
        "max_replicas": 14,
        "horizon": 1000,
    }
    shift = {
        "workloads": _call_graphs(2, longest=5),
        "boot": between(1, 15),
        "rate_scale": between(0.8, 1.3),
    }
    # A minute of the trace is a step.
    return Scenario(
        training, shift, 256, lambda at: {"rates": world_cup(at)[:, 1], "rate_scale": 3}
    )


def _servers(speeds: list[float]) -> Any:
    """They serve in turn, at a load of 80%."""
    from cloudrudder.model.model import Model

    replicas = {f"s{n}": {"speed": speed, "weight": speed} for n, speed in enumerate(speeds, 1)}
    own = {"rate": 8 * sum(speeds), "discipline": "fcfs", "replicas": replicas, "steps": ["100ms"]}
    return Model.from_dict({"services": {"servers": own}})


def _load_balancing() -> Scenario:
    fleets = (
        [0.3 + 0.2 * n for n in range(10)],
        [0.5] * 7 + [2.5] * 3,
        [0.2] * 3 + [1.5] * 7,
        [0.25 * 1.35**n for n in range(10)],
    )
    training = {"decide": "request", "model": one_of(*map(_servers, fleets)), "load": (0.5, 1.2)}
    others = [0.1] * 2 + [1.0] * 6 + [5.0] * 2, [0.15 * 1.5**n for n in range(10)]
    shift = {"model": one_of(*map(_servers, others)), "load": (0.8, 1.25)}
    return Scenario(training | {"spell": 10}, shift, 400)


def _data_center() -> Scenario:
    def in_phoenix(locate: Locate) -> Given:
        from cloudrudder.airflow.weather import read_weather

        hours = read_weather(locate("datacenter/weather/USA_AZ_Phoenix-Sky.Harbor.epw"))
        return {"outdoors": one_of(*hours[::137, 1].tolist())}

    training = {
        "outdoors": between(12, 30),
        "job_duration": between(300, 550),
        "job_chance": between(0.5, 1),
        "horizon": 3000,
    }
    shift = {"outdoors": between(20, 35), "job_load": 30, "job_duration": between(250, 400)}
    return Scenario(training, shift, 64, in_phoenix)


def _data_center_cfd() -> Scenario:
    training = {
        "leaks": True,
        "outdoors": between(14, 25),
        "job_chance": one_of(0.4, 0.5, 0.6),
        "fault_at": between(0, 20_000),
        "fault_cooler": between(1, 4),
        "fault_flow": between(0.6, 1),
        "horizon": 14_400,
    }
    shift = {"outdoors": between(22, 28), "fault_at": 0, "fault_flow": between(0.5, 0.8)}
    weather = "datacenter/weather/USA_WA_Seattle-Tacoma.epw"
    return Scenario(training, shift, 32, lambda at: {"weather": at(weather)})


def _resource_packing() -> Scenario:
    training = {"arrival_chance": between(0.2, 0.5), "arrival_steps": 500, "drop_penalty": 100}
    return Scenario(training, {"arrival_chance": 0.52, "arrival_steps": 1000}, 1000)


def _dag_packing() -> Scenario:
    training = {"graphs": one_of("layered", "wide"), "tasks": between(30, 60)}
    return Scenario(training, {"graphs": "wide", "tasks": 90}, 64)


def _spark_scheduling() -> Scenario:
    def tpch(locate: Locate) -> Given:
        return {"jobs": locate("systems/tpch"), "interval": 25}

    training = {"queries": 44, "query_seed": 1, "batch": 5, "streamed": 40}
    shift = {"query_seed": 2, "interval": 20, "moving_delay": 3}
    return Scenario(training | {"interval": one_of(22, 30, 45)}, shift, 128, tpch)


def _packet_routing() -> Scenario:
    def outage(*link: int) -> list[Given]:
        return [{"link": link, "start": 300, "end": 600}]

    training = {
        "load": between(1.5, 3),
        "load_changes": one_of([[500, 1.5]], [[500, 2.5]], [[500, 3]]),
        "failures": one_of([], outage(14, 20), outage(21, 22), outage(19, 20)),
        "duration": 1000,
    }
    shift = {"load": between(2.5, 3.3), "load_changes": [], "failures": outage(15, 21)}
    lata = "systems/topology/lata_116.json"
    return Scenario(training, shift, 64, lambda at: {"topology": at(lata), "failures": []})


def _video_streaming() -> Scenario:
    def norway(locate: Locate) -> Given:
        files = {"traces": "test_norway", "chunk_sizes": "chunk_sizes.csv"}
        own = {"test": True, "round_trip": 0.08, "missing_chance": 0, "most_buffer": 60}
        return own | {key: locate(f"systems/abr/{name}") for key, name in files.items()}

    training = {
        "round_trip": between(0.02, 0.2),
        "missing_chance": one_of(0, 0, 0.1),
        "most_buffer": between(30, 60),
    }
    shift = {"chunks": 90, "round_trip": 0.3, "most_buffer": 24}
    return Scenario(training, shift, 3000, norway, view={}, bounded=60)


def _session_routing() -> Scenario:
    training = {
        "networks": 4,
        "cities": 3,
        "views": 40,
        "shift_chance": between(0.003, 0.03),
        "noise": between(0.05, 0.2),
        "capacity": one_of(1, 1, 0.65),
        "horizon": 300,
    }
    return Scenario(training, {"networks": 8, "shift_chance": 0.04, "noise": 0.25}, 128)


def _flow_scheduling() -> Scenario:
    training = {
        "hosts": 8,
        "oversubscription": 1.3,
        "load": one_of(0.4, 0.55, 0.65),
        "objective": "completion",
        "period": 0.05,
        "horizon": 100,
    }
    sizes = "systems/flows/web_search_cdf.csv"
    return Scenario(training, {"load": 0.72, "delay": 0.04}, 64, lambda at: {"sizes": at(sizes)})


def _vm_tuning() -> Scenario:
    shift = {"clients": (300, 800), "mix": (1, 6), "noise": 0.06}
    training = {"spell": 20, "horizon": 100, "step_seconds": 6}
    return Scenario(training, shift, 256, lambda at: {"rates": world_cup(at)}, bounded=8)


def _device_power() -> Scenario:
    training = {
        "arrivals": one_of("bursts", "switching", "switching", "poisson"),
        "rate": between(0.02, 0.5),
        "burst_gap": between(0.2, 3),
        "lull": between(20, 120),
        "spell": 500,
        "weight": one_of(0.02, 0.05, 0.1, 0.25, 0.5, 2),
        "duration": 4000,
    }
    shift = {"burst_end": 0.25, "wake_energy": 10, "wake_time": 2, "spell": 200}
    nasa = "systems/requests/nasa95_one_week_per_second.txt"
    view = {"observe": "features", "decide": "events"}
    return Scenario(training, shift, 256, lambda at: {"rates": at(nasa), "rate": 0.1}, view)


def _cluster_power() -> Scenario:
    training = {"servers": 16, "utilization": between(0.15, 0.45), "jobs": 3000}
    shift = {"utilization": between(0.3, 0.5), "demands": (0.05, 0.4), "wake_time": 90}
    return Scenario(training, shift, 256, lambda at: {"rates": world_cup(at), "utilization": 0.2})


_SCENARIOS: dict[str, Callable[[], Scenario]] = {
    "Autoscaling": _autoscaling,
    "LoadBalancing": _load_balancing,
    "DataCenter": _data_center,
    "DataCenterCFD": _data_center_cfd,
    "ResourcePacking": _resource_packing,
    "DagPacking": _dag_packing,
    "SparkScheduling": _spark_scheduling,
    "PacketRouting": _packet_routing,
    "VideoStreaming": _video_streaming,
    "SessionRouting": _session_routing,
    "FlowScheduling": _flow_scheduling,
    "VmTuning": _vm_tuning,
    "DevicePower": _device_power,
    "ClusterPower": _cluster_power,
}


@cache
def scenario_of(name: str) -> Scenario:
    if name not in _SCENARIOS:
        raise unknown_name("benchmark", "scenario", name, _SCENARIOS, most=len(_SCENARIOS))
    return _SCENARIOS[name]()


def scenario_settings(reference: str) -> tuple[str, Given] | None:
    """The system and the settings of such as `benchmark/Autoscaling`. None for any other name."""
    if not (parts := _REFERENCE.fullmatch(reference)):
        return None
    name, is_shifted, version = parts.groups()
    scenario = scenario_of(name)
    if version and int(version) != SCENARIO_VERSIONS[name]:
        raise InputError(f"{reference}: there is no such version. Use {scenario_id(name)}.")
    return name, scenario.training | (scenario.shift if is_shifted else {}) | scenario.view
