"""
Queueing models of microservice applications: describe or fit one, then ask for its populations,
its latency and their derivatives. Times are seconds and rates are per second.

Start from [`Network`](@ref), [`Setting`](@ref) and [`stationary`](@ref).
"""
module CloudRudder

using Random: Xoshiro
import TOML

export Coxian, erlang, fit_coxian
export Arrival, Async, Call, Compute, Endpoint, Link, Parallel, Replica, Service, Wait
export Network, Setting, Overload
export stationary, trajectory, Latency, mean_latency, survival, latency_quantile
export Occupancy, estimate_cores, fit_smoothing, recover_work
export derivative, jacobian

include("numerics/dual.jl")
include("numerics/ranking.jl")
include("numerics/laplace.jl")
include("numerics/rosenbrock.jl")

include("queueing/coxian.jl")
include("queueing/sharing.jl")
include("queueing/call_tree.jl")
include("queueing/network.jl")
include("queueing/setting.jl")
include("queueing/stationary.jl")
include("queueing/latency.jl")
include("queueing/phases.jl")
include("queueing/trajectory.jl")

include("fitting/em.jl")
include("fitting/occupancy.jl")
include("fitting/cores.jl")

include("entry/handles.jl")
include("entry/description.jl")
include("entry/fluid.jl")
include("entry/fitting.jl")
include("entry/self_check.jl")
include("entry/table.jl")
include("entry/precompile.jl")

end
