# `PacketRouting` has a row for each neighbour. Waits are in units of four.
#
#     1, 2   its hops to the destination beyond the best neighbour's, and whether the packet came from it
#     3-5    its wait now, its usual wait, and its expected delay beyond the best neighbour's
#     6, 7   the shortest wait now among its own next hops, and the hops from it
#     8      the packets in flight for each node

feature_shape(env::PacketRouting) = (env.arcs.most, 8)

function common_features(state::RoutingState, env::PacketRouting)
    (; node, destination), (; delays) = state.packet, state.vectors::DistanceVectors
    least = minimum(arc -> delays[destination, env.arcs.heads[arc]], arcs_from(env.arcs, node))
    return rough_log(1 + 2state.agenda.size / node_count(env)), least
end

function features(state::RoutingState, env::PacketRouting, option::Int, (crowd, least_delay))
    allowed(state, env, option) || return ntuple(Returns(0.0), Val(8))
    (; node, destination, previous), (; hops, waits, delays) = state.packet,
        state.vectors::DistanceVectors
    next = env.arcs.heads[arcs_from(env.arcs, node)[option]]
    left, is_relay, onwards = hops[next, destination], next != destination, Inf
    for arc in arcs_from(env.arcs, next)
        later = env.arcs.heads[arc]
        hops[later, destination] < left && (onwards = min(onwards, wait_at(state, later)))
    end
    return Float64.((
        (left + 1 - hops[node, destination]) / 2,
        next == previous,
        is_relay * wait_at(state, next) / 4,
        is_relay * waits[next] / 4,
        (delays[destination, next] - least_delay) / 4,
        left > 1 ? onwards / 4 : 0.0,
        left / 8,
        crowd,
    ))
end

# `SessionRouting` has a row for each CDN of each view. All is of the view's group.
#
#     1-3    its mean quality there under the best CDN's, with a short, a middling and a long memory
#     4, 5   the doubt about the last two
#     6-8    whether this is the group's first view of the round, the group's views, and the CDN's
#            share of the last round against its capacity

feature_shape(env::SessionRouting) = (env.views * env.cdns, 8)

function features(state::SessionState, env::SessionRouting, row::Int, _)
    (; lags, counts, firsts), (view, cdn) = state.records::QualityRecords, fldmod1(row, env.cdns)
    group = state.waiting.groups[view]
    doubt(memory) = @fastmath inv(sqrt(Float32(0.5 + counts[memory, cdn, group])))
    return (
        ntuple(memory -> 5lags[memory, cdn, group], Val(3))...,
        doubt(2),
        doubt(3),
        firsts[group] == view,
        (state.records::QualityRecords).sizes[group],
        max(state.loads[cdn] / env.views - env.capacity, -0.2) * 5 + 1,
    )
end

# `FlowScheduling` has a row for each of the oldest long flows.
#
#     1-3    1, the bytes that it has sent, and the other long flows at its two hosts
#     4      how many fewer it would meet on the next spine, once the older ones are spread
#     5      the mean size of the flows that have just ended

feature_shape(::FlowScheduling) = (LONG_SLOTS, 5)

function common_features(state::FlowState, env::FlowScheduling)
    long, reliefs = long_flows(state, env), zeros(Int, LONG_SLOTS)
    users = link_users(env, long)
    spread_flows!(users, long, env) do slot, flow, _
        reliefs[slot] = rivals(users, env, flow, 0) - rivals(users, env, flow, 1)
    end
    sizes = sum(one -> log10(one.size) - 5, state.finished; init = 0.0)
    return long, users, reliefs, sizes / max(length(state.finished), 1)
end

function features(::FlowState, ::FlowScheduling, slot::Int, (long, users, reliefs, size))
    slot <= length(long) || return (0.0, 0.0, 0.0, 0.0, size)
    (; sent, links) = long[slot]
    crowd = (users[links[1]] + users[links[2]] - 2) / 4
    return (1.0, 2log10(sent + 1) - 13, crowd, clamp(reliefs[slot], -1.0, 1.0), size)
end
