"""
Queueing models of microservice applications: describe or fit one, then ask for its populations,
its latency and their derivatives, or simulate it.
Times are seconds and rates are per second.

Start from [`Network`](@ref), [`Setting`](@ref), [`stationary`](@ref) and [`simulate`](@ref).
[`extend`](@ref) adds your own share laws, costs, terms and dispatch rules.
"""
module CloudRudder

using LinearAlgebra: issuccess, logabsdet, lu!
using Random: Random, Xoshiro
import TOML

export Coxian, erlang, fit_coxian
export Arrival, Async, Call, Compute, Endpoint, Link, Parallel, Replica, Service, Wait
export CallPolicy, Slots
export Balancer, RANDOM, ROUND_ROBIN, LEAST_REQUEST, SHORTEST_QUEUE, POWER_OF_D, IDLE_QUEUE
export SHARING, FCFS, SJF, SRPT
export Network, Setting, Overload
export stationary, trajectory, Latency, mean_latency, survival, latency_quantile
export Simulator, Traffic, simulate
export Occupancy, estimate_cores, fit_smoothing, recover_work
export derivative, gradient, jacobian
export ShareLaw, Cost, Term, DispatchRule, extend, total_cost
public share, cost, dynamics, states, dispatch
export changed, read_model, write_model
export add_correction, correction_scales, correction_weights, with_correction_weights
public equations, pack, unpack_setting, sciml_gradient

include("slices.jl")

include("numerics/calculus.jl")
include("numerics/dual.jl")
include("numerics/tape.jl")
include("numerics/newton.jl")
include("numerics/perceptron.jl")
include("numerics/ranking.jl")
include("numerics/laplace.jl")
include("numerics/rosenbrock.jl")
include("numerics/separable.jl")

include("extensions/kinds.jl")
include("extensions/fields.jl")
include("extensions/attachments.jl")
include("extensions/laws.jl")

include("queueing/correction.jl")
include("queueing/coxian.jl")
include("queueing/sharing.jl")
include("queueing/limits.jl")
include("queueing/call_tree.jl")
include("queueing/network.jl")
include("queueing/setting.jl")
include("queueing/stationary.jl")
include("queueing/latency.jl")
include("queueing/slots.jl")
include("queueing/hosts.jl")
include("queueing/adjoint.jl")
include("queueing/phases.jl")
include("extensions/extend.jl")
include("extensions/costs.jl")
include("extensions/terms.jl")
include("queueing/trajectory.jl")
include("queueing/settling.jl")
include("queueing/correcting.jl")
include("queueing/course.jl")
include("queueing/training.jl")
include("queueing/equations.jl")

include("description/reading.jl")
include("description/writing.jl")
include("description/model_file.jl")
include("description/changes.jl")

include("simulation/streams.jl")
include("simulation/agenda.jl")
include("simulation/station.jl")
include("simulation/hosts.jl")
include("simulation/visit.jl")
include("simulation/semaphores.jl")
include("simulation/rules.jl")
include("simulation/balancing.jl")
include("simulation/replay.jl")
include("simulation/program.jl")
include("simulation/arrivals.jl")
include("simulation/run.jl")
include("simulation/moving.jl")
include("simulation/guards.jl")
include("simulation/measuring.jl")
include("simulation/simulate.jl")
include("simulation/stepping.jl")

include("autoscaling/hpa.jl")
include("autoscaling/deployment.jl")
include("autoscaling/slowed.jl")
include("autoscaling/windows.jl")

include("fitting/em.jl")
include("fitting/occupancy.jl")
include("fitting/cores.jl")
include("fitting/likelihood.jl")
include("fitting/throttling.jl")
include("fitting/nodes.jl")

include("entry/handles.jl")
include("entry/values.jl")
include("entry/user_files.jl")
include("entry/failures.jl")
include("entry/packages.jl")
include("entry/exchange.jl")
include("entry/fluid.jl")
include("entry/steering.jl")
include("entry/simulation.jl")
include("entry/autoscaling.jl")
include("entry/fitting.jl")
include("entry/batches.jl")
include("entry/corrections.jl")
include("entry/self_check.jl")
include("entry/table.jl")
include("entry/precompile.jl")

end
