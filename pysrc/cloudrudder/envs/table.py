"""The built-in environments. Gymnasium gets their names alone, so each loads at its first use."""

import gymnasium

BUILT_IN = {
    "Autoscaling": "autoscaling",
    "LoadBalancing": "load_balancing",
    "DataCenter": "data_center",
    "DataCenterCFD": "data_center_cfd",
    "ResourcePacking": "resource_packing",
    "DagPacking": "dag_packing",
    "SparkScheduling": "spark_scheduling",
    "PacketRouting": "packet_routing",
    "VideoStreaming": "video_streaming",
    "SessionRouting": "session_routing",
    "FlowScheduling": "flow_scheduling",
    "VmTuning": "vm_tuning",
    "DevicePower": "device_power",
    "ClusterPower": "cluster_power",
    "Mdp": "mdp",
}
"""By name, the module of `systems` that has its `SYSTEM`."""


SCENARIO_VERSIONS = {name: 1 for name in BUILT_IN if name != "Mdp"}
"""Of the benchmark. A scenario that changes gets the next."""


def add_to_gymnasium(name: str, reference: str) -> str:
    """Gives the id. It replaces an earlier environment of that name."""
    return _register(f"cloudrudder/{name}-v0", reference)


def scenario_id(name: str, part: str = "") -> str:
    """In a namespace of its own, or Gymnasium would call each -v0 out of date."""
    return f"cloudrudder-benchmark/{name}{part}-v{SCENARIO_VERSIONS[name]}"


def _register(identifier: str, reference: str) -> str:
    gymnasium.registry.pop(identifier, None)
    gymnasium.register(
        identifier,
        entry_point="cloudrudder.envs:Env",
        vector_entry_point="cloudrudder.envs:VectorEnv",
        kwargs={"system": reference},
    )
    return identifier


for _name in BUILT_IN:
    add_to_gymnasium(_name, _name)
for _name in SCENARIO_VERSIONS:
    for _identifier in (scenario_id(_name), scenario_id(_name, "Shifted")):
        _register(_identifier, _identifier)
