"""
Cloud systems as environments for reinforcement learning, with their baselines.

An [`Environment`](@ref) says what one copy of a system does in one step. A [`Batch`](@ref) steps
many copies, and [`play!`](@ref) lets a policy act in them.
"""
module CloudRudderEnvs

import CloudRudder as Queueing
import CloudRudderThermal as Thermal
using CloudRudder: Heap, Stream, bits!, least_key, on_threads, pick!, position_at, take_least!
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
using CloudRudderThermal: AIR_HEAT_CAPACITY, Servers, SolvedAir, over_servers, server_fan_power
using CloudRudderThermal: settle!, settle_servers!, smallest_mesh, steady_flow
using Random: randexp, randperm
using Serialization: deserialize, serialize

export Environment, Box, Discrete, MultiDiscrete, Mixed
export Batch, Player, play!, TreeSearch
export Picture, box!, line!, text!
export Autoscaling, Workload, LoadBalancing, Mdp, DataCenter, DataCenterCFD, ServerJobs, Weather
export ResourcePacking, DagPacking, SparkScheduling, JobGraph, PlanSearch
export PacketRouting, VideoStreaming, SessionRouting, FlowScheduling
public observation_space, action_space, start, step!, observe, observe!
public allowed,
    allow!,
    horizon,
    metrics,
    baselines,
    draw!,
    adapt!,
    redraw_luck!,
    details,
    prepared,
    reset!

include("platform/chance.jl")
include("platform/spaces.jl")
include("platform/pictures.jl")
include("platform/interface.jl")
include("platform/batch.jl")
include("platform/playing.jl")

include("environments/autoscaling.jl")
include("environments/autoscalers.jl")
include("environments/latency_counts.jl")
include("environments/load_balancing.jl")
include("environments/mdp.jl")
include("environments/server_jobs.jl")
include("environments/data_center.jl")
include("environments/weather.jl")
include("environments/data_center_cfd.jl")
include("environments/cooling_policies.jl")

include("environments/scheduling/job_graph.jl")
include("environments/scheduling/timeline.jl")
include("environments/scheduling/plan.jl")
include("environments/scheduling/lower_bound.jl")
include("environments/scheduling/resource_packing.jl")
include("environments/scheduling/dag_packing.jl")
include("environments/scheduling/annealing.jl")
include("environments/scheduling/spark_scheduling.jl")
include("environments/scheduling/spark_view.jl")
include("environments/scheduling/spark_policies.jl")

include("environments/networks/packet_routing.jl")
include("environments/networks/routers.jl")
include("environments/networks/video_streaming.jl")
include("environments/networks/bitrate_policies.jl")
include("environments/networks/session_routing.jl")
include("environments/networks/cdn_policies.jl")
include("environments/networks/fabric.jl")
include("environments/networks/flow_scheduling.jl")
include("environments/networks/flow_control.jl")
include("environments/networks/flow_policies.jl")

include("policies/tree_search.jl")
include("policies/tabular.jl")
include("policies/bandit.jl")
include("policies/layers.jl")
include("policies/plan_search.jl")
include("policies/graph_policy.jl")
include("policies/graph_learning.jl")

include("entry/environments.jl")
include("entry/batches.jl")
include("entry/learners.jl")
include("entry/schedules.jl")
include("entry/table.jl")
include("entry/precompile.jl")

end
