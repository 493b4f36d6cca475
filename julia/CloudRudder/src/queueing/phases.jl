# The call tree unrolled into phases, which trajectories need and stationary answers do not.
#
# Every call site has its own copy of the callee for each calling replica, so a reply returns to
# the replica that asked. Three things are simplified, and none moves the stationary point:
#
#   - a repeated call is a loop with the same mean count and chance of none;
#   - of parallel calls, the longest on an idle system is awaited and the others are spawned;
#   - after a nested call, the replica that called the caller is drawn again by its weight.

const MOST_PHASES = 2_000_000

"""
What a phase is part of: a replica, a route and the step's position in it; or the called replica, 0,
and 1 for the way there or 2 for the way back; or zeros for an external call.
"""
const Class = NTuple{3, Int}

"""
Phase `i` belongs to replica `queue[i]`, or to none (0), and ends at `rate[i]` times that replica's
pace. What leaves it goes on by `moves[i]`. Apart from loops, moves lead to higher numbers.
"""
struct Phases{T}
    queue::Vector{Int}
    rate::Vector{Float64}
    throughput::Vector{T} # stationary, per request
    moves::Vector{Vector{Pair{Int, T}}}
    arrivals::Vector{Pair{Int, T}}
    class::Vector{Class}
    entrances::Vector{Int} # the phases in which a visit to a replica begins
end

"The same phases, for states of another number type."
Phases{T}(phases::Phases) where {T} = Phases{T}(ntuple(
    i -> getfield(phases, i),
    Val(fieldcount(Phases)),
)...)

"A graph under construction. Positive nodes are phases; negative ones are junctions, passed at once."
struct Unrolling{T}
    phases::Phases{T}
    junctions::Vector{Vector{Pair{Int, T}}}
    weights::Vector{T}
    idle::Latency{Float64}
end

"The idle system that ranks parallel calls, and so orders the phases. A correction needs one order."
function call_order(network::Network, setting::Setting)
    weights, speed = primals(setting.weights), primals(setting.speed)
    if !isnothing(network.correction)
        normalise!(fill!(weights, 1.0), network), fill!(speed, 1.0)
    end
    return stretched_latency(network, weights, map(inv, speed))
end

function Phases(
    network::Network,
    setting::Setting{T},
    order::Latency = call_order(network, setting),
) where {T}
    phases = Phases{T}([], [], [], [], [], [], [])
    graph = Unrolling{T}(phases, [], setting.weights, order)
    outside = junction!(graph)
    for source in vcat(network.entries, network.background)
        door = junction!(graph)
        connect!(graph, outside, door, source.share)
        unroll_call!(graph, Branch(callee = source.route), [door], [one(T)], source.share)
    end
    follow!(phases.arrivals, graph, outside, one(T))
    for (phase, moves) in enumerate(phases.moves)
        phases.moves[phase] = Pair{Int, T}[]
        for (node, fraction) in moves
            follow!(phases.moves[phase], graph, node, fraction)
        end
    end
    return phases
end

junction!(graph::Unrolling) = -length(push!(graph.junctions, []))

function connect!(graph::Unrolling{T}, from::Int, to::Int, fraction) where {T}
    push!(from > 0 ? graph.phases.moves[from] : graph.junctions[-from], to => T(fraction))
end

"Add to `moves` the phases that `node` leads to, passing through junctions."
function follow!(moves, graph::Unrolling, node::Int, fraction)::Nothing
    node > 0 && (push!(moves, node => fraction); return)
    for (next, part) in graph.junctions[-node]
        follow!(moves, graph, next, fraction * part)
    end
end

"Append the phases of `time` after the junction `from`. Returns the junction at their end."
function unroll_time!(graph::Unrolling{T}, from::Int, time::Coxian, class::Class, flow::T) where {T}
    (; phases) = graph
    length(phases.rate) < MOST_PHASES ||
        error("the call tree unrolls to over $MOST_PHASES phases, too many for a trajectory")
    finished, reach = junction!(graph), 1.0
    for (i, rate) in enumerate(time.rates)
        flow *= reach
        push!(phases.queue, class[2] == 0 ? 0 : class[1])
        push!(phases.class, class)
        push!(phases.rate, rate)
        push!(phases.throughput, flow)
        phase = length(push!(phases.moves, []))
        connect!(graph, from, phase, reach)
        from, reach = phase, get(time.advance, i, 0.0)
        reach < 1 && connect!(graph, phase, finished, 1 - reach)
    end
    return finished
end

function unroll_link!(
    graph::Unrolling,
    from::Int,
    branch::Branch,
    i::Int,
    caller::Int,
    flow,
    way::Int,
)
    link = isempty(branch.links) ? 0 : branch.links[i, caller]
    (; delays, routes) = graph.idle.network
    class = (routes[branch.callee].replicas[i], 0, way)
    return link == 0 ? from : unroll_time!(graph, from, delays[link], class, flow)
end

"""
Unroll one call, made `visits` times per request by callers with these `shares`. `asks` has a
junction for each caller. Returns the junctions at which their replies arrive.
"""
function unroll_call!(
    graph::Unrolling{T},
    branch::Branch,
    asks::Vector{Int},
    shares::Vector{T},
    visits::Float64,
)::Vector{Int} where {T}
    (; network), (; weights, phases) = graph.idle, graph
    if branch.callee == 0
        delay = network.delays[branch.delay]
        return [
            unroll_time!(graph, a, delay, (0, 0, 0), visits * s)
            for (a, s) in zip(asks, shares)
        ]
    end
    route = network.routes[branch.callee]
    flows = [visits * weights[replica] * share for replica in route.replicas, share in shares]
    cursors = zeros(Int, size(flows))
    for (caller, ask) in enumerate(asks), (i, replica) in enumerate(route.replicas)
        chosen = junction!(graph)
        connect!(graph, ask, chosen, weights[replica])
        cursors[i, caller] = unroll_link!(graph, chosen, branch, i, caller, flows[i, caller], 1)
    end
    opening = findfirst(step -> step.kind == COMPUTE, route.steps)
    for (n, step) in enumerate(route.steps)
        for caller in eachindex(asks), (i, work) in enumerate(step.work)
            n == opening && push!(phases.entrances, length(phases.rate) + 1)
            cursors[i, caller] = unroll_time!(
                graph,
                cursors[i, caller],
                work,
                (route.replicas[i], branch.callee, n),
                flows[i, caller],
            )
        end
        branches = step.kind == PARALLEL ? shortest_first(graph.idle, route, step) : step.branches
        for (b, inner) in enumerate(branches)
            awaited = step.kind == SEQUENTIAL || (step.kind == PARALLEL && b == length(branches))
            looped = step.kind == SEQUENTIAL
            unroll_branch!(graph, cursors, route, inner, shares, visits, awaited, looped)
        end
    end
    replies = [junction!(graph) for _ in asks]
    for caller in eachindex(asks), i in eachindex(route.replicas)
        back = unroll_link!(graph, cursors[i, caller], branch, i, caller, flows[i, caller], 2)
        connect!(graph, back, replies[caller], 1.0)
    end
    return replies
end

"Unroll the calls of one branch of `route`, and move `cursors` past them if they are awaited."
function unroll_branch!(
    graph,
    cursors,
    route::Route,
    branch::Branch,
    shares,
    visits,
    awaited,
    looped,
)
    made, count = chance_of_any(branch), mean_count(branch)
    count > 0 || return
    asks = [junction!(graph) for _ in route.replicas]
    replies = unroll_call!(graph, branch, asks, graph.weights[route.replicas], visits * count)
    last_reply = made / count
    for (i, ask) in enumerate(asks)
        looped && last_reply < 1 && connect!(graph, replies[i], ask, 1 - last_reply)
        for (caller, share) in enumerate(shares)
            connect!(graph, cursors[i, caller], ask, looped ? made : count)
            awaited || continue
            resumed = junction!(graph)
            made < 1 && connect!(graph, cursors[i, caller], resumed, 1 - made)
            connect!(graph, replies[i], resumed, last_reply * share)
            cursors[i, caller] = resumed
        end
    end
end
