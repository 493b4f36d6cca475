# A learned correction (Heimerson 2023, chapter 9). F is the right side of the fluid equations, and
# the network N sees the phases, the rate, and all shares but the last of each service:
#
#     FLUID          F                    FLUID_PLUS_MEAN   F + N - mean(N)
#     NETWORK        N + A λ              FLUID_PLUS_FLOWS  F + M N
#     FLUID_PLUS     F + N
#
# M has a column for each flow of the model, with -1 where it starts and +1 where it ends. A second
# network maps the populations of the queues to what the p95 misses.

@enum Variant FLUID NETWORK FLUID_PLUS FLUID_PLUS_MEAN FLUID_PLUS_FLOWS

struct Correction
    variant::Variant
    dynamics::Union{Perceptron{Float64}, Nothing}
    percentile::Union{Perceptron{Float64}, Nothing}
    shares::Vector{Int}            # the replicas whose shares N sees
    flows::Vector{Tuple{Int, Int}} # from a phase to another, or to 0 for out of the system
    queues::Vector{Int}            # by phase: its replica or link, numbered as they first occur
    seen::Matrix{Float64}          # in training, the least and the most rate and shares
end

function add_correction!(
    dx,
    correction::Correction,
    dynamics,
    weights,
    x::Vector{T},
    inflow,
) where {T}
    (; variant, shares, flows) = correction
    isnothing(dynamics) && return
    phases = length(correction.queues)
    input = copyto!(Vector{T}(undef, phases + 1 + length(shares)), 1, x, 1, phases)
    input[phases + 1] = inflow
    for (i, replica) in enumerate(shares)
        input[phases + 1 + i] = weights[replica]
    end
    output = respond(dynamics, input)
    if variant == FLUID_PLUS_FLOWS
        for ((from, to), flow) in zip(flows, output)
            dx[from] -= flow
            to == 0 || (dx[to] += flow)
        end
    else
        mean = variant == FLUID_PLUS_MEAN ? sum(output) / phases : zero(T)
        for i in 1:phases
            dx[i] += output[i] - mean
        end
    end
end

"The seconds that the p95 misses in this state."
function percentile_error(correction::Correction, x::Vector{T}) where {T}
    isnothing(correction.percentile) && return zero(T)
    totals = zeros(T, maximum(correction.queues))
    for (queue, population) in zip(correction.queues, x)
        totals[queue] += population
    end
    return only(respond(correction.percentile, totals))
end
