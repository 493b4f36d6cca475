# Discounted UCB, with one bandit for each value of a `Discrete` observation.
#
# A round is one step of a batch. Each round scales every arm's sum and count by `discount`, and plays
#
#     argmax  sum / count + exploration × √(2 ln N / count)
#
# where untried arms come first. A choice counts at once, so that the copies of a round spread out.

"Gives the group's most promising arm, and counts it in `promised`."
@inline function promise!(
    is_allowed::F,
    promised,
    sums,
    counts,
    group::Int,
    exploration,
    random,
) where {F}
    doubt, best, most = 2log(max(sum(view(promised, :, group)), 1)), 1, (-Inf, 0.0, 0.0)
    for arm in axes(counts, 1)
        tried, due = counts[arm, group], promised[arm, group]
        bound = tried > 0 ? sums[arm, group] / tried + exploration * sqrt(doubt / due) : Inf
        score = (bound, -due, uniform!(random))
        is_allowed(arm) && score > most && ((best, most) = (arm, score))
    end
    promised[best, group] += 1
    return best
end

function play_bandits!(
    sums,
    counts,
    batch::Batch,
    discount::Float64,
    exploration::Float64,
    rounds::Int,
    random::Stream,
)
    (; observations, choices, rewards, masks) = batch.buffers
    groups, promised = ones(Int, length(rewards)), similar(counts)
    for _ in 1:rounds
        promised .= counts
        for i in eachindex(groups)
            size(counts, 2) > 1 && (groups[i] = Int(observations[1, i]))
            choices[1, i] = promise!(
                arm -> masks[arm, i] == 1,
                promised,
                sums,
                counts,
                groups[i],
                exploration,
                random,
            )
        end
        step!(batch)
        sums .*= discount
        counts .*= discount
        for (i, group) in enumerate(groups)
            sums[choices[1, i], group] += rewards[i]
            counts[choices[1, i], group] += 1
        end
    end
end
