# The stationary point of the fluid model has a closed form. For each replica,
#
#     load = rate · weight · demand / speed       ρ = load / k       x = load / g(ρ)
#
# and there is none if any ρ ≥ 1. A delay holds its flow times its mean.

"Mean requests present: `in_flight` by replica, and `in_transit` on links and in external calls."
struct Populations{T}
    in_flight::Vector{T}
    in_transit::T
end

"Thrown where replicas get more work than their cores can do, so that no stationary point exists."
struct Overload <: Exception
    replicas::Vector{String}
    utilization::Vector{Float64}
end

function Base.showerror(io::IO, overload::Overload)
    levels = round.(Int, 100 .* overload.utilization)
    print(io, "overloaded: ")
    join(io, ("$name at $level%" for (name, level) in zip(overload.replicas, levels)), ", ")
end

"The mean number of busy cores that a replica would need."
function load(network::Network, setting::Setting, replica::Int)
    (; rate, weights, speed) = setting
    return rate * weights[replica] * network.demand[replica] / speed[replica]
end

utilization(network, setting, replica) = load(network, setting, replica) / setting.cores[replica]

"The mean requests present at one replica, or `Inf` if it is overloaded."
function stationary_population(network::Network, setting::Setting{T}, replica::Int) where {T}
    busy = utilization(network, setting, replica)
    busy < 1 || return T(Inf)
    return load(network, setting, replica) / share_at_utilization(busy, setting.smoothing[replica])
end

"""
    stationary(network, setting = Setting(network))

The long-run means: `in_flight` by replica, and `in_transit`. Throws [`Overload`](@ref) if there
are none.
"""
function stationary(network::Network, setting::Setting = Setting(network))
    in_flight = [stationary_population(network, setting, r) for r in eachindex(network.replicas)]
    if !all(isfinite, in_flight)
        full = findall(!isfinite, in_flight)
        levels = [primal(utilization(network, setting, r)) for r in full]
        throw(Overload([network.replicas[r].name for r in full], levels))
    end
    return Populations(in_flight, stationary_in_transit(network, setting))
end

function stationary_in_transit(network::Network, setting::Setting{T}) where {T}
    total = zero(T)
    for (route, visits) in zip(network.routes, network.visits)
        for step in route.steps, branch in step.branches, (i, replica) in enumerate(route.replicas)
            delay = mean_delay(network, setting.weights, branch, i)
            total += visits * mean_count(branch) * setting.weights[replica] * delay
        end
    end
    return setting.rate * total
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
