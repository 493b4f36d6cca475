# Boyan and Littman's network. A step routes one packet over one link.
#
#     a packet sent to y at t is handled at max(y's last handling + 1, t + 1)
#     reward = -(the time until then, or 1 if y is its destination)
#
# So minus the return is the total delivery time. A new packet is handled at once.

"Links as arcs both ways. Those of node x are `firsts[x]:firsts[x + 1] - 1`, by rising head."
Base.@kwdef struct Arcs
    firsts::Vector{Int}
    heads::Vector{Int}
    links::Vector{Int}
    most::Int = maximum(diff(firsts)) # from one node
end

function Arcs(edges::Matrix{Int})
    arcs = [
        (edges[side, link], edges[3 - side, link], link)
        for side in 1:2
        for link in axes(edges, 2)
    ]
    tails = first.(sort!(arcs))
    firsts = [searchsortedfirst(tails, node) for node in 1:(last(tails) + 1)]
    return Arcs(; firsts, heads = [arc[2] for arc in arcs], links = last.(arcs))
end

@inline arcs_from(arcs::Arcs, node::Int) = @inbounds arcs.firsts[node]:(arcs.firsts[node + 1] - 1)

const GRID_EDGES = stack(DEFAULTS["grid"]["edges"]) .+ 1

"The grid's own places, or else a circle."
function usual_places(edges)
    nodes, columns, rows = maximum(edges), DEFAULTS["grid"]["columns"], DEFAULTS["grid"]["rows"]
    edges == GRID_EDGES || return stack((1 .+ sincospi(2i / nodes)) ./ 2 for i in 1:nodes)
    return stack([(x / last(columns), y / last(rows)) for y in rows for x in columns])
end

"From `start` on, packets arrive at this rate and these links are down."
Base.@kwdef struct Era
    start::Float64 = 0
    load::Float64 = 2.25
    is_down::Vector{Bool} = falses(size(GRID_EDGES, 2))
end

"`edges` has a column for each link, and `places` one for each node. By default the 6 x 6 grid."
Base.@kwdef struct PacketRouting <: Environment
    edges::Matrix{Int} = GRID_EDGES
    places::Matrix{Float64} = usual_places(edges)
    eras::Vector{Era} = [Era(is_down = falses(size(edges, 2)))]
    duration::Float64 = 10_000
    warmup::Float64 = 0
    most_packets::Int = 1000
    has_features::Bool = false
    horizon::Int = 10^12
    arcs::Arcs = Arcs(edges)
end

"`sent` is when it set out for `node`, from `previous`. A new one has no previous node."
struct Packet
    node::Int
    destination::Int
    previous::Int
    hops::Int
    born::Float64
    sent::Float64
end

const TIME_BINS = 100

mutable struct RoutingState
    const packets::Vector{Packet}
    const spare::Vector{Int} # places among those
    const agenda::Heap
    const handled::Vector{Float64}                 # when each node handles its last packet
    const carried::Vector{Int}                     # by link
    const bins::Matrix{Float64}                    # deliveries and their total time
    const vectors::Union{DistanceVectors, Nothing} # for the features
    packet::Packet                                 # to be routed
    era::Int
    now::Float64
    next_arrival::Float64
    arrived::Int
    refused::Int
    delivered::Int # after the warm-up, as are the next two
    delay::Float64
    hops::Int
end

node_count(env::PacketRouting) = size(env.places, 2)
observation_space(env::PacketRouting) = env.has_features ?
    feature_space(env) :
    Box([0, 0, -1, 0, 0], [fill(node_count(env) - 1, 3); 1.0e15; 1.0e15])
action_space(env::PacketRouting) = Discrete(env.arcs.most)

@inline function is_up(state::RoutingState, env::PacketRouting, arc::Int)
    return @inbounds !env.eras[state.era].is_down[env.arcs.links[arc]]
end

# Without a branch on the node's degree, which the processor could not foresee.
@inline function allowed(state::RoutingState, env::PacketRouting, option)
    own = arcs_from(env.arcs, state.packet.node)
    return (option <= length(own)) & is_up(state, env, min(first(own) + option - 1, last(own)))
end

@inline function observe!(out, state::RoutingState, env::PacketRouting)
    env.has_features && return observe_features!(out, state, env)
    (; packet, now) = state
    out[1], out[2], out[3] = packet.node - 1, packet.destination - 1, packet.previous - 1
    out[4], out[5] = now - packet.sent, now
    return
end

function start(env::PacketRouting, random::Stream)
    # Steps rely on this, and check no bounds.
    length(env.arcs.firsts) == node_count(env) + 1 &&
        all(era -> length(era.is_down) == size(env.edges, 2), env.eras) ||
        throw(DimensionMismatch("Each node needs a place, and each era a flag for each link."))
    counts = (zeros(node_count(env)), zeros(Int, size(env.edges, 2)), zeros(2, TIME_BINS))
    first_arrival, blank = arrival_after(env, 1, 0.0, random), Packet(1, 1, 0, 0, 0, 0)
    state = RoutingState(
        Packet[],
        Int[],
        Heap(),
        counts...,
        env.has_features ? DistanceVectors(waits = zeros(node_count(env))) : nothing,
        blank,
        1,
        0,
        first_arrival,
        0,
        0,
        0,
        0,
        0,
    )
    next_packet!(state, env, random, Inf)
    isnothing(state.vectors) || exchange!(state.vectors, state, env)
    return state
end

function redraw_luck!(state::RoutingState, env::PacketRouting, random)
    state.next_arrival = arrival_after(env, state.era, state.now, random)
end

@inline era_end(env::PacketRouting, era::Int) = era < length(env.eras) ?
    env.eras[era + 1].start :
    Inf

@inline function arrival_after(env::PacketRouting, era::Int, time::Float64, random::Stream)
    due = randexp(random)
    while era < length(env.eras) &&
            (expected = env.eras[era].load * (era_end(env, era) - time)) < due
        due, time, era = due - expected, era_end(env, era), era + 1
    end
    return time + due / env.eras[era].load
end

"Gives whether there is one before `limit`."
@inline function next_packet!(
    state::RoutingState,
    env::PacketRouting,
    random::Stream,
    limit::Float64,
)
    (; agenda) = state
    while (now = min(state.next_arrival, least_key(agenda))) < limit
        state.now = now
        while now >= era_end(env, state.era)
            state.era += 1
        end
        if now < state.next_arrival
            _, place = take_least!(agenda)
            state.packet = state.packets[place]
            push!(state.spare, place)
            return true
        end
        source, other = between!(random, 1, node_count(env)),
            between!(random, 1, node_count(env) - 1)
        state.next_arrival, state.arrived = arrival_after(env, state.era, now, random),
            state.arrived + 1
        if agenda.size < env.most_packets
            state.packet = Packet(source, other + (other >= source), 0, 0, now, now)
            return true
        end
        state.refused += 1
    end
    return false
end

function step!(state::RoutingState, env::PacketRouting, option::Int, random::Stream)
    (; packet, now, packets, spare) = state
    arc = arcs_from(env.arcs, packet.node)[option]
    next, due = env.arcs.heads[arc], now + 1
    state.carried[env.arcs.links[arc]] += 1
    if next == packet.destination
        deliver!(state, env, due - packet.born, packet.hops + 1)
    else
        due = state.handled[next] = max(state.handled[next] + 1, due)
        place = isempty(spare) ? length(push!(packets, packet)) : pop!(spare)
        packets[place] = Packet(
            next,
            packet.destination,
            packet.node,
            packet.hops + 1,
            packet.born,
            now,
        )
        Queueing.add!(state.agenda, due, place)
    end
    is_over = !next_packet!(state, env, random, env.duration)
    isnothing(state.vectors) || exchange!(state.vectors, state, env)
    return now - due, is_over
end

@inline function deliver!(state::RoutingState, env::PacketRouting, delay::Float64, hops::Int)
    bin = position_at(min(state.now / env.duration, prevfloat(1.0)), TIME_BINS)
    state.bins[1, bin] += 1
    state.bins[2, bin] += delay
    state.now < env.warmup && return
    state.delivered += 1
    state.delay += delay
    state.hops += hops
    return
end

costs(state::RoutingState, ::PacketRouting) = (; state.refused)

function metrics(state::RoutingState, ::PacketRouting)
    return (;
        delivery_time = state.delay / max(state.delivered, 1),
        hops = state.hops / max(state.delivered, 1),
        delivered = state.delivered,
        refused = state.refused / state.arrived,
        in_flight = state.agenda.size,
    )
end

function details((; bins, carried, arrived, agenda, packets, now)::RoutingState, ::PacketRouting)
    ages = Float64[due - packets[place].born for (due, place) in agenda.items[1:agenda.size]]
    return (; deliveries = bins[1, :], delays = bins[2, :], carried, arrived, ages, now)
end

function draw!(picture::Picture, state::RoutingState, env::PacketRouting)
    at(node) = (0.08 + 0.84env.places[1, node], 0.15 + 0.69env.places[2, node])
    square!(node, size, colour) = box!(
        picture,
        (at(node) .- (size, 1.6size))...,
        2size,
        3.2size,
        colour,
    )
    busy = 0.6maximum(state.carried)
    for (link, (one, other)) in enumerate(eachcol(env.edges))
        colour = env.eras[state.era].is_down[link] ? RED : state.carried[link] > busy ? INK : GREY
        line!(picture, at(one)..., at(other)..., colour)
    end
    square!(state.packet.destination, 0.017, GREEN), square!(state.packet.node, 0.017, AMBER)
    for (node, handled) in enumerate(state.handled)
        square!(node, min(0.006sqrt(max(handled - state.now, 1)), 0.04), BLUE)
    end
    text!(picture, 0.5, 0.05, "nodes by queue; busy links dark, failed red; amber sends to green")
    delay = tenths(metrics(state, env).delivery_time)
    text!(
        picture,
        0.5,
        0.94,
        "time $(tenths(state.now)): $(state.agenda.size) in flight, mean delivery $delay",
    )
end
