"""
Cloud systems as environments for reinforcement learning, with their baselines.

An [`Environment`](@ref) says what one copy of a system does in one step. A [`Batch`](@ref) steps
many copies, and [`play!`](@ref) lets a policy act in them. Every built-in one has a default for
every keyword, which is that of Python's unless its docstring says otherwise.
"""
module CloudRudderEnvs

using Base.Cartesian: @nexprs
import CloudRudder as Queueing
import CloudRudderThermal as Thermal
using CloudRudder: Heap, Stream, bits!, least_key, pick!, position_at, take_least!
using CloudRudder: uniform!
using CloudRudderThermal:
    Coolers,
    Diverged,
    FittedAir,
    Hall,
    RoomMesh,
    MixedAir,
    Mixing,
    ServerModel
using CloudRudder: Sliced, each_on_threads, finished, on_threads, pause, usable_threads
using CloudRudderThermal: Floats, LANES, load, store!
using CloudRudderThermal: AIR_HEAT_CAPACITY, Servers, SolvedAir, over_servers, server_fan_power
using CloudRudderThermal: settle!, settle_servers!, smallest_mesh, steady_flow
using Random: randexp, randperm
using Serialization: deserialize, serialize
import TOML

export Environment, Box, Discrete, MultiDiscrete, Mixed
export Batch, Player, play!, TreeSearch
export Picture, box!, line!, text!
export Autoscaling, Workload, LoadBalancing, Mdp, DataCenter, DataCenterCFD, ServerJobs, Weather
export ResourcePacking, DagPacking, SparkScheduling, JobGraph, PlanSearch
export PacketRouting, VideoStreaming, SessionRouting, FlowScheduling
export VmTuning, DevicePower, ClusterPower
public observation_space, action_space, start, step!, observe, observe!
public allowed,
    allow!,
    horizon,
    metrics,
    costs,
    baselines,
    bound,
    draw!,
    adapt!,
    redraw_luck!,
    details,
    prepared,
    reset!

include_dependency("defaults.toml")
const DEFAULTS = TOML.parsefile(joinpath(@__DIR__, "defaults.toml"))

include("platform/chance.jl")
include("platform/lists.jl")
include("platform/rate_curves.jl")
include("platform/spaces.jl")
include("platform/pictures.jl")
include("platform/interface.jl")
include("platform/features.jl")
include("platform/footprints.jl")
include("platform/batch.jl")
include("platform/playing.jl")

include("environments/services/autoscaling.jl")
include("environments/services/autoscalers.jl")
include("environments/services/latency_counts.jl")
include("environments/services/load_balancing.jl")

include("environments/mdp.jl")

include("environments/cooling/server_jobs.jl")
include("environments/cooling/data_center.jl")
include("environments/cooling/weather.jl")
include("environments/cooling/data_center_cfd.jl")
include("environments/cooling/cooling_policies.jl")

include("environments/scheduling/job_graph.jl")
include("environments/scheduling/timeline.jl")
include("environments/scheduling/plan.jl")
include("environments/scheduling/lower_bound.jl")
include("environments/scheduling/resource_packing.jl")
include("environments/scheduling/dag_packing.jl")
include("environments/scheduling/annealing.jl")
include("environments/scheduling/spark_scheduling.jl")
include("environments/scheduling/spark_view.jl")
include("environments/scheduling/spark_candidates.jl")
include("environments/scheduling/spark_policies.jl")

include("environments/networks/distance_vectors.jl")
include("environments/networks/packet_routing.jl")
include("environments/networks/routers.jl")
include("environments/networks/video_streaming.jl")
include("environments/networks/bitrate_policies.jl")
include("environments/networks/quality_records.jl")
include("environments/networks/session_routing.jl")
include("environments/networks/cdn_policies.jl")
include("environments/networks/fabric.jl")
include("environments/networks/flow_scheduling.jl")
include("environments/networks/flow_control.jl")
include("environments/networks/flow_policies.jl")

include("environments/machines/two_tiers.jl")
include("environments/machines/vm_tuning.jl")
include("environments/machines/best_configuration.jl")
include("environments/machines/vm_policies.jl")
include("environments/machines/proportions.jl")
include("environments/machines/balloons.jl")
include("environments/machines/stepper.jl")
include("environments/machines/tuner.jl")

include("environments/power/timeout_learning.jl")
include("environments/power/hindsight.jl")
include("environments/power/device_power.jl")
include("environments/power/power_rules.jl")
include("environments/power/power_learners.jl")
include("environments/power/lstm.jl")
include("environments/power/local_managers.jl")
include("environments/power/cluster_power.jl")

for folder in ("features", "bounds")
    for family in ("services", "cooling", "scheduling", "networks", "machines", "power")
        include("$folder/$family.jl")
    end
end

include("policies/tree_search.jl")
include("policies/tabular.jl")
include("policies/bandit.jl")
include("policies/layers.jl")
include("policies/plan_search.jl")
include("policies/graph_policy.jl")
include("policies/graph_learning.jl")

include("ppo/dense.jl")
include("ppo/networks.jl")
include("ppo/actions.jl")
include("ppo/rollout.jl")
include("ppo/update.jl")
include("ppo/population.jl")

include("entry/environments.jl")
include("entry/batches.jl")
include("entry/learners.jl")
include("entry/ppo.jl")
include("entry/schedules.jl")
include("entry/table.jl")
include("entry/precompile.jl")

end
