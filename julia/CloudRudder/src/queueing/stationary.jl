# The stationary point of the fluid model has a closed form. For each replica,
#
#     load = rate · weight · demand / speed       ρ = load / k       x = load / g(ρ)
#
# and there is none if any ρ ≥ 1. A delay holds its flow times its mean. `laws.jl` has the same for
# a replica with a share law, `slots.jl` and `hosts.jl` for what else can run out, and
# `settling.jl` for a model with terms or a correction.

"""
Mean requests present: `in_flight` by replica, and `in_transit` on links and in external calls.
`utilization` is by replica, and `states` are those of the terms.
"""
struct Populations{T}
    in_flight::Vector{T}
    in_transit::T
    utilization::Vector{T}
    states::Vector{T}
    missed::T # seconds of the p95, by a learned correction
end

"Thrown where no stationary point exists, as when replicas get more work than they can do."
struct Overload <: Exception
    replicas::Vector{String}
    utilization::Vector{Float64}
end

function Base.showerror(io::IO, overload::Overload)
    isempty(overload.replicas) && return print(io, "the equations have no stationary point")
    levels = round.(Int, 100 .* overload.utilization)
    print(io, "overloaded: ")
    join(io, ("$name at $level%" for (name, level) in zip(overload.replicas, levels)), ", ")
end

"The mean number of busy cores that a replica would need."
function load(network::Network, setting::Setting, replica::Int)
    (; rate, weights, speed) = setting
    return rate * weights[replica] * network.demand[replica] / speed[replica]
end

"In cores; and the mean requests present at this `load`, or `Inf` if it is too much."
function capacity_and_population(
    network::Network,
    setting::Setting,
    r::Int,
    load::T = load(network, setting, r),
    cores::T = setting.cores[r],
    smoothing::T = setting.smoothing[r],
) where {T}
    law = law_of(network, setting, r)
    if !isnothing(law)
        plain = setting isa Setting{Float64} ? law : invokelatest(plain_law, network, setting, r)
        return invokelatest(operating_point, law, plain, load, cores, smoothing)::Tuple{T, T}
    end
    busy = load / cores
    return cores, busy < 1 ? load / share_at_utilization(busy, smoothing) : T(Inf)
end

"The offered load as a part of the replica's processor capacity."
function utilization(network::Network, setting::Setting, r::Int)
    own, cores = load(network, setting, r), limited_cores(network, setting, r)
    return own / first(capacity_and_population(network, setting, r, own, cores))
end

"""
The stationary point without terms or a correction. An overloaded replica holds `Inf`, and so does
the transit if a dependency is overloaded. A replica's level is that of what it has least of.
"""
function closed_form(network::Network, given::Setting{T}) where {T}
    setting = with_usable_cores(network, given)
    in_flight, levels = similar(setting.cores), similar(setting.cores)
    for r in eachindex(in_flight)
        capacity, in_flight[r] = capacity_and_population(network, setting, r)
        own = load(network, setting, r)
        never_shares(network, setting, r) && (in_flight[r] = own)
        levels[r] = network.is_confined ? utilization(network, given, r) : own / capacity
    end
    function raise!(r::Int, level::T)
        levels[r] = max(levels[r], level)
        level < 1 || (in_flight[r] = Inf)
    end
    for node in network.nodes
        level = node_load(network, setting, node) / node.cores
        foreach(r -> raise!(r, level), node.replicas)
    end
    in_transit = setting.rate * transit_time(network, setting.weights)
    for ((; replica), level) in zip(network.semaphores, offered_slots(network, setting))
        replica > 0 ? raise!(replica, level) : level < 1 || (in_transit = T(Inf))
    end
    return Populations(in_flight, in_transit, levels, fill(T(Inf), state_count(network)), zero(T))
end

is_stable(point::Populations) = all(isfinite, point.in_flight) && isfinite(point.in_transit)

state_count(network::Network) = sum(length, network.extensions.states; init = 0)

function require_no_rule(network::Network)
    any(>(0), network.extensions.rules) &&
        throw(ArgumentError("a dispatch rule acts in the simulator only"))
end

function long_run(network::Network, setting::Setting{T}) where {T}
    has_dynamics(network) || return closed_form(network, setting)
    return invokelatest(settled_point, network, setting)::Populations{T}
end

"""
    stationary(network, setting = Setting(network))

The long-run means: `in_flight` and `utilization` by replica, `in_transit`, and the `states` of any
terms. Requests that wait for a slot are in neither mean. Throws
[`Overload`](@ref) if there are no such means.
"""
function stationary(network::Network, setting::Setting = Setting(network))
    require_no_rule(network)
    point = long_run(network, setting)
    is_stable(point) && return point
    names, levels = String[replica.name for replica in network.replicas], primals(point.utilization)
    for (semaphore, level) in zip(network.semaphores, offered_slots(network, setting))
        semaphore.replica == 0 && (push!(names, semaphore.name); push!(levels, primal(level)))
    end
    throw(Overload(names[levels .>= 1], levels[levels .>= 1]))
end

"The seconds that one request to the entries adds on links and in external calls."
function transit_time(network::Network, weights::Vector{T}) where {T}
    total = zero(T)
    for (route, visits) in zip(network.routes, network.visits)
        for step in route.steps, branch in step.branches, (i, replica) in enumerate(route.replicas)
            delay = mean_delay(network, weights, branch, i)
            total += visits * mean_count(branch) * weights[replica] * delay
        end
    end
    return total
end

"The mean time that one call from the route's `caller`-th replica spends outside any replica."
function mean_delay(network::Network, weights::Vector{T}, branch::Branch, caller::Int) where {T}
    branch.callee == 0 && return T(mean_time(network.delays[branch.delay]))
    total = zero(T)
    for (i, replica) in enumerate(network.routes[branch.callee].replicas)
        link = branch.links[i, caller]
        link == 0 || (total += weights[replica] * 2mean_time(network.delays[link]))
    end
    return total
end
