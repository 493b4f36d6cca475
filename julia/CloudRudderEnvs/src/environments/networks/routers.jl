# Routing policies. Q-routing keeps, for each arc x → y and destination d,
#
#     Q += rate × e,   e = w + min Q over y's arcs - Q
#
# where w is the time since the packet was sent to x. Predictive Q-routing also keeps the least Q so
# far, B, and a rate of recovery R ≤ 0, and goes by max(Q + R × time since the last update, B).

"By node and destination, over the links that are up."
function hop_counts(env::PacketRouting, era::Int)
    (; arcs), count = env, node_count(env)
    hops = fill(-1, count, count)
    for destination in 1:count
        hops[destination, destination], reached = 0, [destination]
        for node in reached, arc in arcs_from(arcs, node)
            next = arcs.heads[arc]
            hops[next, destination] < 0 && !env.eras[era].is_down[arcs.links[arc]] || continue
            hops[next, destination] = hops[node, destination] + 1
            push!(reached, next)
        end
    end
    return hops
end

"The option whose arc is up and costs least. Ties go to the first, or with `random` to any."
@inline function cheapest(cost::F, state::RoutingState, env::PacketRouting, random) where {F}
    best, least, ties = 1, Inf, 0
    for (option, arc) in enumerate(arcs_from(env.arcs, state.packet.node))
        own = is_up(state, env, arc) ? Float64(cost(arc)) : Inf
        if own < least
            best, least, ties = option, own, 1
        elseif own == least < Inf && !isnothing(random)
            uniform!(random) * (ties += 1) < 1 && (best = option)
        end
    end
    return best
end

"It learns of a failure at once. Unless it `spreads`, a destination has one fixed next hop."
Base.@kwdef mutable struct ShortestPath
    spreads::Bool = false
    era::Int = 0
    hops::Matrix{Int} = zeros(Int, 0, 0)
end

function (rule::ShortestPath)(state::RoutingState, env::PacketRouting, random)
    rule.era == state.era || ((rule.era, rule.hops) = (state.era, hop_counts(env, state.era)))
    hops(arc) = rule.hops[env.arcs.heads[arc], state.packet.destination]
    return rule.spreads ? cheapest(hops, state, env, random) : cheapest(hops, state, env, nothing)
end

"""
The neighbour with the least expected delay by [`DistanceVectors`](@ref), plus `haste` times its wait
now, plus `backtrack` if the packet has just come from it.
"""
Base.@kwdef struct LeastDelay
    smoothing::Float64 = 0.1
    weight::Float64 = 1
    haste::Float64 = 1
    backtrack::Float64 = 2
    vectors::Union{DistanceVectors, Nothing} = nothing
end

function prepared((; smoothing, weight, haste, backtrack)::LeastDelay, env::PacketRouting)
    vectors = DistanceVectors(; smoothing, weight, waits = zeros(node_count(env)))
    return LeastDelay(smoothing, weight, haste, backtrack, vectors)
end

function (rule::LeastDelay)(state::RoutingState, env::PacketRouting, random)
    vectors, (; destination, previous) = rule.vectors::DistanceVectors, state.packet
    exchange!(vectors, state, env)
    return cheapest(state, env, random) do arc
        next = env.arcs.heads[arc]
        own = rule.haste * wait_at(state, next) + rule.backtrack * (next == previous)
        return next == destination ? 0.0 : own + vectors.delays[destination, next]
    end
end

"Q starts at 0; or if `informed`, as in an empty network. Tables are by arc and destination."
Base.@kwdef struct QRouting
    learning_rate::Float64 = 0.7
    informed::Bool = false
    echoes::Bool = false
    predicts::Bool = false
    recovery::Float64 = 0.7
    decay::Float64 = 0.9
    values::Matrix{Float64} = zeros(0, 0)
    past::Matrix{NTuple{3, Float64}} = fill((0.0, 0.0, 0.0), 0, 0) # B, R and the last update
end

function prepared(rule::QRouting, env::PacketRouting)
    values = rule.informed * (1.0 .+ hop_counts(env, 1)[env.arcs.heads, :])
    past = rule.predicts ? map(value -> (value, 0.0, 0.0), values) : rule.past
    return QRouting(
        rule.learning_rate,
        rule.informed,
        rule.echoes,
        rule.predicts,
        rule.recovery,
        rule.decay,
        values,
        past,
    )
end

@inline function learn!(rule::QRouting, state::RoutingState, env::PacketRouting, arc::Int)
    (; values, past), (; now), (; destination, sent) = rule, state, state.packet
    next, onwards = env.arcs.heads[arc], Inf
    @inbounds for later in arcs_from(env.arcs, next)
        value = values[later, destination]
        onwards = ifelse(is_up(state, env, later) & (value < onwards), value, onwards)
    end
    surprise = now - sent + (next == destination ? 0.0 : onwards) - values[arc, destination]
    value = values[arc, destination] += rule.learning_rate * surprise
    rule.predicts || return
    best, rate, updated = past[arc, destination]
    surprise < 0 && now > updated && (rate += rule.recovery * surprise / (now - updated))
    past[arc, destination] = (min(best, value), surprise > 0 ? rule.decay * rate : rate, now)
    return
end

@inline function (rule::QRouting)(state::RoutingState, env::PacketRouting, random)
    (; destination), own = state.packet, arcs_from(env.arcs, state.packet.node)
    rule.echoes && foreach(arc -> is_up(state, env, arc) && learn!(rule, state, env, arc), own)
    option = cheapest(state, env, random) do arc
        rule.predicts || return rule.values[arc, destination]
        best, rate, updated = rule.past[arc, destination]
        return max(rule.values[arc, destination] + (state.now - updated) * rate, best)
    end
    learn!(rule, state, env, own[option])
    return option
end

function baselines(::PacketRouting)
    return (
        shortest_path = ShortestPath(),
        random_shortest_path = ShortestPath(spreads = true),
        least_delay = LeastDelay(),
        q_routing = QRouting(),
        full_echo = QRouting(echoes = true),
        predictive_q_routing = QRouting(learning_rate = 1, informed = true, predicts = true),
    )
end
