# A distance-vector protocol for `PacketRouting`. Once in each unit of time, every node smooths its own
# wait and tells its neighbours how long it expects a packet to take from there:
#
#     delay(x, d) = min over neighbours y of 1 + weight × wait(y) + delay(y, d)

"`hops` are by node and destination, and `delays` the other way round."
Base.@kwdef mutable struct DistanceVectors
    const smoothing::Float64 = 0.03
    const weight::Float64 = 3 # over 1, since a packet also holds up those behind it
    const waits::Vector{Float64}
    hops::Matrix{Int} = zeros(Int, 0, 0)
    delays::Matrix{Float32} = zeros(Float32, 0, 0)
    era::Int = 0
    next_round::Float64 = 0
end

"For how long a packet that is sent now would queue there."
wait_at(state, node::Int) = max(state.handled[node] - state.now, 0.0)

function exchange!(vectors::DistanceVectors, state, env)
    if vectors.era != state.era
        vectors.era, vectors.hops = state.era, hop_counts(env, state.era)
        vectors.delays = permutedims(vectors.hops)
    end
    state.now < vectors.next_round && return
    (; waits, delays), vectors.next_round = vectors, floor(state.now) + 1
    for node in eachindex(waits)
        waits[node] += vectors.smoothing * (wait_at(state, node) - waits[node])
        view(delays, :, node) .= floatmax(Float32)
        for arc in arcs_from(env.arcs, node)
            is_up(state, env, arc) || continue
            next = env.arcs.heads[arc]
            hop = Float32(1 + vectors.weight * waits[next])
            @inbounds @simd ivdep for destination in axes(delays, 1)
                through = hop + delays[destination, next]
                delays[destination, node] = @fastmath min(delays[destination, node], through)
            end
            delays[next, node] = 1
        end
        delays[node, node] = 0
    end
end
