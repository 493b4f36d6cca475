# Gradients for Decima's policy. Copies that meet the same jobs are siblings, and for a decision at t
#
#     advantage = the siblings' mean cost after t - its own cost after t
#
# where cost is the integral of the jobs present up to a cutoff that they share. An average reward
# would be the same in both terms, so none is subtracted. An episode is played twice: first for its
# costs, and again for the gradient, which saves keeping a tape for every decision.

"The time of each decision and of the end, the cost before each, and the options that were taken."
struct Course
    times::Vector{Float64}
    costs::Vector{Float64}
    places::Vector{NTuple{2, Int}}
end

function cost_before((; times, costs)::Course, time::Float64)
    k = searchsortedlast(times, time)
    k == length(times) && return costs[k]
    return costs[k] + (costs[k + 1] - costs[k]) * (time - times[k]) / (times[k + 1] - times[k])
end

"Calls `decided(state)` after each choice, and before it is carried out."
function play_copy!(
    decided::F,
    select::S,
    batch::Batch,
    i::Int,
    policy::GraphPolicy,
    seed,
    cutoff,
) where {F, S}
    (; choices, observations, masks), own = batch.buffers, batch.copies[i]
    reset!(batch, i, seed)
    while !own.is_over && own.state.now < cutoff
        choose!(
            view(choices, :, i),
            policy,
            view(observations, :, i),
            view(masks, :, i),
            batch.counts,
            select,
        )
        decided(own.state)
        step_copy!(batch, i)
        pause()
    end
end

"Add the gradient of `weight` × the log chance of these places, and of `entropy` × the entropy."
function reinforce!(gradient, policy::GraphPolicy, places, heads::Int, weight, entropy)
    slopes = clear_slopes!(policy.tape)
    for head in 1:heads
        chances = policy.chances[head]
        spread = -sum(chance -> chance * log(chance + 1.0e-30), chances)
        for (place, chance) in enumerate(chances)
            by_entropy = -chance * (log(chance + 1.0e-30) + spread)
            slope = weight * ((place == places[head]) - chance) + entropy * by_entropy
            slopes[policy.scores[head][place] + 1] = abs(slope) < 1.0e-12 ?
                0 :
                slope # subnormals are slow
        end
    end
    pull_back!(gradient, policy.tape)
end

heads_used(batch::Batch, i::Int) = batch.buffers.choices[1, i] < batch.counts[1] ? 2 : 1

"The mean over all decisions of what `work(gradient, policy, i)` adds for each of these copies."
function mean_gradient(work::F, policy::GraphPolicy, batch::Batch, count::Int) where {F}
    gradients = [zero(policy.weights) for _ in 1:count]
    share_out!(i -> work(gradients[i], deepcopy(policy), i), batch.crew, count)
    return sum(gradients) / Float32(sum(i -> batch.copies[i].steps, 1:count))
end

"Copies with equal `seeds` are siblings. A cost counts for less by e with every `foresight` seconds."
function policy_gradient(policy::GraphPolicy, batch::Batch, seeds, cutoff, foresight, entropy)
    courses = [Course(Float64[], Float64[], NTuple{2, Int}[]) for _ in seeds]
    share_out!(batch.crew, length(seeds)) do i
        (; times, costs, places), taken = courses[i], [1, 1]
        random = seeded(bits!(seeded(seeds[i])) + i)
        note!(state) = (push!(times, state.now); push!(costs, state.waited))
        draw(head, chances) = taken[head] = pick!(random, chances)
        play_copy!(draw, batch, i, deepcopy(policy), seeds[i], cutoff) do state
            note!(state)
            push!(places, (taken[1], taken[2]))
        end
        note!(batch.copies[i].state)
    end
    advantages = [
        advantages_of(courses[i], courses[seeds .== seeds[i]], cutoff, foresight)
        for i in eachindex(seeds)
    ]
    scale = sqrt(sum(own -> sum(abs2, own), advantages) / sum(length, advantages)) + 1.0e-8
    totals = copy(batch.buffers.totals)
    gradient = mean_gradient(policy, batch, length(seeds)) do sums, own, i
        (; places) = courses[i]
        turn() = batch.copies[i].steps + 1
        play_copy!((head, _) -> places[turn()][head], batch, i, own, seeds[i], cutoff) do _
            reinforce!(
                sums,
                own,
                places[turn()],
                heads_used(batch, i),
                advantages[i][turn()] / scale,
                entropy,
            )
        end
    end
    batch.buffers.totals .= totals
    return gradient
end

function advantages_of(course::Course, siblings::Vector{Course}, cutoff, foresight)
    ending = min(cutoff, maximum(one -> last(one.times), siblings))
    lead(time) = sum(one -> cost_before(one, time), siblings) / length(siblings) -
        cost_before(course, time)
    advantages, later, total = zeros(length(course.places)), ending, 0.0
    for k in reverse(eachindex(advantages))
        time = course.times[k]
        total = exp((time - later) / foresight) * total + lead(later) - lead(time)
        advantages[k], later = total, time
    end
    return advantages
end

"""
The gradient of the log chance of a teacher's actions. The policy's own draw is carried out with the
chance `straying`, so that it also learns where its mistakes lead.
"""
function imitation_gradient(
    policy::GraphPolicy,
    batch::Batch,
    teacher::Player,
    seeds,
    cutoff,
    straying,
)
    reset!(batch, seeds)
    envs = [env_of(batch, batch.copies[i]) for i in eachindex(seeds)]
    teachers = [deepcopy(policy_for(teacher, env)) for env in envs] # each may have a memory
    return mean_gradient(policy, batch, length(seeds)) do sums, own, i
        random, places, advice = seeded(~seeds[i]), [1, 1], [1, 1]
        function advised(head, _)
            head == 1 && (advice .= teachers[i](batch.copies[i].state, envs[i], random))
            options = own.options[head]
            return places[head] = min(searchsortedfirst(options, advice[head]), length(options))
        end
        play_copy!(advised, batch, i, own, seeds[i], cutoff) do _
            reinforce!(sums, own, places, heads_used(batch, i), 1.0, 0.0)
            uniform!(random) < straying || return
            row = own.options[1][pick!(random, own.chances[1])]
            batch.buffers.choices[1, i] = row
        end
    end
end
