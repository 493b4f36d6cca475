"Every packet takes a shortest path, and never waits."
function bound(state::RoutingState, env::PacketRouting, random::Stream)
    total, is_over = 0.0, false
    eras = [hop_counts(env, era) for era in eachindex(env.eras)]
    while !is_over
        (; node, destination), now = state.packet, state.now
        hops = minimum(
            own -> own[node, destination],
            view(eras, state.era:min(state.era + 1, length(eras))),
        )
        total += min(hops, ceil(env.duration - now))
        is_over = !next_packet!(state, env, random, env.duration)
    end
    return -total
end

"Where a plan stands after a chunk."
struct Progress
    position::Float64
    buffer::Float64
    level::Int
    value::Float64
end

const PLAN_SECONDS, WORTH_OF_BUFFER = 1.0, 0.1

"""
The best plan in hindsight, by dynamic programming. Of the plans that reach the same bitrate in the
same second of the trace it keeps one, so the very best may be a little better.
"""
function bound(state::Viewing, env::VideoStreaming, random::Stream)
    plans = [Progress(state.position, state.buffer, state.level, 0)]
    kept, merit = Dict{Tuple{Int, Int}, Progress}(), one -> one.value + WORTH_OF_BUFFER * one.buffer
    for chunk in 2:chunk_count(env)
        noise = delay_noise(env, random)
        for plan in plans, level in state.offered
            bytes = chunk_size(state, env, level, chunk)
            (; position, buffer, stall) = download(state.trace, env, plan, bytes, noise)
            next = Progress(
                position,
                buffer,
                level,
                plan.value + quality(env, plan.level, level, stall),
            )
            key = (floor(Int, position / PLAN_SECONDS), level)
            merit(next) >= merit(get(kept, key, next)) && (kept[key] = next)
        end
        plans = collect(values(kept))
        empty!(kept)
    end
    return maximum(plan -> plan.value, plans)
end

"Every view gets its group's best CDN, and none is crowded."
function bound(state::SessionState, env::SessionRouting, random::Stream)
    cdns = ones(Int, env.views)
    return sum(_ -> step!(state, env, cdns, random), 1:env.horizon) + state.regret / env.views
end

"""
Each host's link is by itself, and sends the least left first; or so does each link into a host, if
that takes longer. This holds for the objective of completion time, on one workload.
"""
function bound(state::FlowState, env::FlowScheduling, random::Stream)
    (; hosts, rate), limit = env.fabric, env.horizon * env.period
    pieces = [Piece[] for _ in 1:hosts, _ in 1:2]
    while (state.now = state.next_arrival) < limit
        arrive!(state, env, random)
        (; source, target, size) = pop!(state.flows)
        push!(pieces[source, 1], Piece(state.now, size / rate))
        push!(pieces[target, 2], Piece(state.now, size / rate))
    end
    waiting = zeros(2)
    for side in 1:2, own in view(pieces, :, side)
        serve_by(one -> one.left, own, limit) do _, from, to, present
            waiting[side] += (to - from) * (present - 1)
        end
    end
    sending = env.horizon * first(env.workloads).mean / rate
    return -sending - maximum(waiting) / (env.period * arrival_rate(env, 0))
end
