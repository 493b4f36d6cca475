# What each timeout of `DevicePower` would have cost on the gaps so far, in sleeps. There are three
# memories: a long one, a short one, and one for the gaps that followed one like the last.

mutable struct Hindsight
    const costs::Matrix{Float64} # by timeout: long, short, after a short gap, after a long one
    const counts::Vector{Int}
    context::Int
    short_share::Float64 # of the gaps of late
end

const HINDSIGHT_RATES = (0.005, 0.1, 0.02, 0.02)

Hindsight(timeouts::Int) = Hindsight(zeros(timeouts, 4), zeros(Int, 4), 3, 0.5)

function note_gap!(hindsight::Hindsight, gap::Float64, env)
    (; costs, counts), unit, even = hindsight, gap_cost(env, 0.0, Inf), break_even(env.device)
    for memory in (1, 2, hindsight.context)
        rate = max(inv(counts[memory] += 1), HINDSIGHT_RATES[memory])
        for (option, multiple) in enumerate(env.timeouts)
            cost = gap_cost(env, multiple * even, gap) / unit
            costs[option, memory] += rate * (cost - costs[option, memory])
        end
    end
    hindsight.context = gap > even / 2 ? 4 : 3
    hindsight.short_share += 0.05((gap <= env.most_wait) - hindsight.short_share)
    return
end

"Its cost beyond the best timeout's, by each of the three memories."
regrets((; costs, context)::Hindsight, option::Int) = map(
    memory -> costs[option, memory] - minimum(view(costs, :, memory)),
    (1, 2, context),
)
