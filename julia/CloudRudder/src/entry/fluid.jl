# Entry points of the fluid model. A setting crosses as one vector, as `pack` gives it.

"Cores, weights and the like come with each call instead."
create_network(_, text, samples) = keep(read_network(TOML.parse(String(copy(text))), samples))

"""
Utilisation by replica, requests in flight by replica, requests in transit, the cost if the network
holds one, the states of its terms, and then one latency for each question. `query` is a horizon
(`Inf` for the stationary point), then pairs of an entry and a quantile level (0 for the mean).
Requests that wait for a worker are in flight, and those that wait for another slot in transit.
Under overload, what has no value is `Inf`.
"""
function answers(network::Network, setting::Setting{T}, query::Vector{Float64}) where {T}
    horizon, questions = first(query), length(query) ÷ 2
    point = isfinite(horizon) ?
        invokelatest(after_start, network, setting, horizon)::Populations{T} :
        long_run(network, setting)
    values, n = append!(copy(point.utilization), point.in_flight), length(point.in_flight)
    push!(values, point.in_transit)
    if has_cost(network)
        cost = is_stable(point) ? invokelatest(total_cost, network, setting, point)::T : T(Inf)
        push!(values, cost)
    end
    append!(values, point.states)
    is_carried = is_stable(point) && (isinf(horizon) || all(<(1), offered_slots(network, setting)))
    is_carried || return append!(values, fill(T(Inf), questions))
    questions == 0 && isempty(network.semaphores) && return values
    latency = Latency(network, setting, point.in_flight)
    if !isempty(network.semaphores)
        for (s, waiting) in enumerate(waiting_for_slots(latency, setting))
            r = network.semaphores[s].replica
            values[r > 0 && network.workers[r] == s ? n + r : 2n + 1] += waiting
        end
    end
    factors = isnothing(network.correction) ?
        nothing :
        invokelatest(latency_factors, setting, point, latency)::Tuple{T, T}
    for question in 1:questions
        entry, level = Int(query[2question]), query[2question + 1]
        figure = latency_figure(latency, entry, level)
        push!(values, isnothing(factors) ? figure : figure * factor_at(level, factors...))
    end
    return values
end

# Few runs ask for a horizon, so it is compiled at its first use.
after_start(network, setting, horizon) = last(trajectory(network, setting, [0.0, horizon]))

"""
The offered load as a part of the capacity, whatever terms do with it: of each replica's processor,
then of each semaphore, and then of each node.
"""
function offered_load(handle, packed, result)
    network = OBJECTS[handle]::Network
    setting = unpack_setting(network, packed)
    levels = Float64[utilization(network, setting, r) for r in eachindex(network.replicas)]
    append!(levels, offered_slots(network, setting))
    foreach(node -> push!(levels, node_load(network, setting, node) / node.cores), network.nodes)
    return deliver!(result, levels)
end

"For each replica: its cost, and the slopes by the three figures that `usage` has a row of each."
function replica_costs(handle, packed, usage, result)
    network, values = OBJECTS[handle]::Network, Float64[]
    setting, n = unpack_setting(network, packed), length(network.replicas)
    expect_length(usage, 3n)
    for r in 1:n
        in_flight, busy, rate = (unit(usage[(lane - 1) * n + r], lane) for lane in 1:3)
        total = replica_cost(network, setting, r, in_flight, busy, rate)
        push!(values, total.value, total.partials[1:3]...)
    end
    return deliver!(result, values)
end

function evaluate(handle, packed, query, values)
    network = OBJECTS[handle]::Network
    return deliver!(values, answers(network, unpack_setting(network, packed), query))
end

"The answers, followed by their derivatives by each of the positions `wrt` (from 1) of the setting."
function differentiate(handle, packed, query, wrt, result, by::F = jacobian) where {F}
    network = OBJECTS[handle]::Network
    values, slopes = by(x -> answers(network, unpack_setting(network, x), query), packed; wrt)
    return deliver!(result, append!(values, slopes))
end

forward_differentiate(arguments...) = differentiate(arguments..., forward_jacobian)

function latency_survival(handle, packed, entry, times, tails)
    network = OBJECTS[handle]::Network
    latency = Latency(network, unpack_setting(network, packed))
    return deliver!(tails, [survival(latency, t; entry = only(entry)) for t in times])
end

"Errors add up along a path, and should stay below a millionth of its values."
const PATH_TOLERANCE = TRAJECTORY_TOLERANCE / 5

"A trajectory under way, which Python advances in slices."
struct Transient
    network::Network
    phases::Phases{Float64}
    setting::Setting{Float64}
    x::Vector{Float64}
end

function start_trajectory(handle, packed, from_stationary)
    network = OBJECTS[handle]::Network
    setting = unpack_setting(network, packed)
    phases = Phases(network, setting)
    x = starting_state(network, phases, setting, only(from_stationary) == 1)
    return keep(Transient(network, phases, setting, x))
end

"The requests in flight by replica, those in transit, and the states of terms."
function append_point!(values::Vector{Float64}, (; network, phases, setting)::Transient, x)
    point = populations(network, phases, setting, x)
    return append!(push!(append!(values, point.in_flight), point.in_transit), point.states)
end

function advance_trajectory(handle, times, rates, result)
    transient, values = OBJECTS[handle]::Transient, Float64[]
    (; network, phases, setting, x) = transient
    follow_trajectory!(x, network, phases, setting, times, rates, PATH_TOLERANCE) do state
        append_point!(values, transient, state)
    end
    return deliver!(result, values)
end

"The same by a solver of OrdinaryDiffEq, which starts afresh wherever the rate jumps."
function solve_trajectory(handle, solver, times, rates, result)
    (; network, setting, x) = transient = OBJECTS[handle]::Transient
    values, from = append_point!(Float64[], transient, x), 1
    while from < length(times)
        to = something(findnext(!=(rates[from]), rates, from), length(times))
        states = solved_states(
            network,
            setting,
            copy(x),
            times[from:to],
            rates[from],
            OBJECTS[only(solver)],
        )
        foreach(state -> append_point!(values, transient, state), states)
        copyto!(x, last(states))
        from = to
    end
    return deliver!(result, values)
end

"Replies with the solver's handle, or else with the names that there are."
function find_solver(_, name)
    found = solver_named(String(copy(name)))
    return keep(encode(found isa Vector{String} ? found : keep(found)))
end
