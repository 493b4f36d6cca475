# Entry points of the fluid model. A setting crosses as one vector: the rate, then the weights,
# cores, smoothing and speed of every replica.

function unpack_setting(network::Network, packed::Vector{T}) where {T}
    n = length(network.replicas)
    expect_length(packed, 1 + 4n)
    column(i) = packed[(2 + (i - 1) * n):(1 + i * n)]
    return Setting{T}(packed[1], normalise!(column(1), network), column(2), column(3), column(4))
end

"""
Utilisation by replica, requests in flight by replica, requests in transit, and then one latency
for each question. `query` is a horizon (`Inf` for the stationary point), then pairs of an entry
and a quantile level (0 for the mean). Under overload, what has no value is `Inf`.
"""
function answers(network::Network, setting::Setting{T}, query::Vector{Float64}) where {T}
    replicas, horizon = eachindex(network.replicas), first(query)
    if isfinite(horizon)
        (; in_flight, in_transit) = last(trajectory(network, setting, [0.0, horizon]))
    else
        in_flight = T[stationary_population(network, setting, r) for r in replicas]
        in_transit = stationary_in_transit(network, setting)
    end
    n = length(replicas)
    values = fill(T(Inf), 2n + 1 + length(query) ÷ 2)
    for r in replicas
        values[r], values[n + r] = utilization(network, setting, r), in_flight[r]
    end
    values[2n + 1] = in_transit
    all(isfinite, in_flight) || return values
    latency = Latency(network, setting, in_flight)
    for question in 1:(length(query) ÷ 2)
        entry, level = Int(query[2question]), query[2question + 1]
        values[2n + 1 + question] = latency_figure(latency, entry, level)
    end
    return values
end

function evaluate(handle, packed, query, values)
    network = OBJECTS[handle]::Network
    return deliver!(values, answers(network, unpack_setting(network, packed), query))
end

"The answers, followed by their derivatives by each of the positions `wrt` (from 1) of the setting."
function differentiate(handle, packed, query, wrt, result)
    network = OBJECTS[handle]::Network
    values, slopes = jacobian(x -> answers(network, unpack_setting(network, x), query), packed; wrt)
    return deliver!(result, append!(values, slopes))
end

function latency_survival(handle, packed, entry, times, tails)
    network = OBJECTS[handle]::Network
    latency = Latency(network, unpack_setting(network, packed))
    return deliver!(tails, [survival(latency, t; entry = only(entry)) for t in times])
end

"A trajectory under way, which Python advances in slices."
struct Transient
    phases::Phases{Float64}
    setting::Setting{Float64}
    x::Vector{Float64}
end

function start_trajectory(handle, packed, from_stationary)
    network = OBJECTS[handle]::Network
    setting = unpack_setting(network, packed)
    phases = Phases(network, setting)
    x = only(from_stationary) == 1 ? stationary_phases(network, phases, setting) : zero(phases.rate)
    return keep(Transient(phases, setting, x))
end

"For each time, the requests in flight by replica and those in transit."
function advance_trajectory(handle, times, rates, result)
    (; phases, setting, x) = OBJECTS[handle]::Transient
    values = Float64[]
    for point in follow_trajectory!(x, phases, setting, times, rates, TRAJECTORY_TOLERANCE)
        push!(append!(values, point.in_flight), point.in_transit)
    end
    return deliver!(result, values)
end
