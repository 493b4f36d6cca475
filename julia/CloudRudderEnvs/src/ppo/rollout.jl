# Rollouts, and their generalised advantages:
#
#     A(t) = δ(t) + discount × trace × A(t + 1),    δ(t) = reward + discount × V(next) - V(now)
#
# The copies play in fixed groups, each through the whole rollout by itself. So threads meet once a
# rollout and not once a step, and their number changes nothing.

"All that PPO keeps from one rollout to the next. There is a wiring for each of the batch's variants."
struct Ppo
    actor::Approximator
    critic::Approximator
    wirings::Vector{Wiring}
    seen::Union{Moments, Nothing} # of the items' columns, if they are normalised
    returns::Union{Moments, Nothing}
    discounted::Vector{Float64} # each copy's return so far
    random::Stream
end

"Its samples follow `before` others, step by step. `lasts` are what followed those in `cut`."
struct Group
    copies::UnitRange{Int}
    before::Int
    cut::Vector{Int} # by a truncation, or by the rollout's end
    lasts::Vector{Float32}
    normalised::Vector{Float32}
end

"Workspaces to borrow. There come to be as many as tasks run at once."
struct Workspaces
    network::Approximator
    idle::Channel{Workspace}
end

Workspaces(network::Approximator) = Workspaces(network, Channel{Workspace}(Inf))

function borrowing(work::F, (; network, idle)::Workspaces) where {F}
    workspace = @lock idle isready(idle) ? take!(idle) : Workspace(network)
    work(workspace)
    put!(idle, workspace)
    return
end

struct Rollout
    steps::Int
    groups::Vector{Group}
    inputs::Vector{Float32}
    actions::Actions
    rewards::Vector{Float64}
    has_ended::Vector{Bool}
    has_terminated::Vector{Bool}
    advantages::Vector{Float32}
    targets::Vector{Float32} # of the critic
    for_actor::Workspaces
    for_critic::Workspaces
end

const FEWEST_GROUPS = 16

function Rollout(ppo::Ppo, buffers::Buffers, counts::Vector{Int}, steps::Int)
    copies, width = length(buffers.rewards), input_count(ppo.actor)
    size_of_group, samples = clamp(copies ÷ FEWEST_GROUPS, 1, samples_at_once(ppo.actor)),
        copies * steps
    groups = [
        Group(own, (first(own) - 1) * steps, Int[], Float32[], zeros(Float32, width * length(own)))
        for own in Iterators.partition(1:copies, size_of_group)
    ]
    length(ppo.discounted) == copies || fill!(resize!(ppo.discounted, copies), 0)
    return Rollout(
        steps,
        groups,
        zeros(Float32, width * samples),
        Actions(counts, size(buffers.values, 1), samples),
        zeros(samples),
        zeros(Bool, samples),
        zeros(Bool, samples),
        zeros(Float32, samples),
        zeros(Float32, samples),
        Workspaces(ppo.actor),
        Workspaces(ppo.critic),
    )
end

sample_at(group::Group, step::Int, number::Int) = group.before +
    (step - 1) * length(group.copies) +
    number

const FURTHEST = 10.0f0 # of a normalised number

"What normalises a column: it is less the first, times the second."
scaling(moments::Moments) = Float32.(moments.means), Float32.(inv.(deviations(moments)))
scaling(::Nothing) = Float32[], Float32[]

function normalise!(values::Vector{Float32}, range::UnitRange{Int}, (means, factors))
    isempty(means) && return
    for before in (first(range) - 1):length(means):(last(range) - 1)
        @inbounds @simd ivdep for k in eachindex(means)
            value = (values[before + k] - means[k]) * factors[k]
            values[before + k] = ifelse(abs(value) > FURTHEST, copysign(FURTHEST, value), value)
        end
    end
end

"The batch starts a copy again in the step that ends it."
function collect!(rollout::Rollout, ppo::Ppo, @nospecialize(batch::Batch), threads::Int)
    (; groups), scale = rollout, scaling(ppo.seen)
    randoms = [seeded(bits!(ppo.random)) for _ in groups]
    each_on_threads(length(groups), threads) do g
        borrowing(
            own -> play_group!(rollout, groups[g], ppo, batch, own, scale, randoms[g]),
            rollout.for_actor,
        )
    end
    isnothing(ppo.seen) || note!(ppo.seen, rollout.inputs)
    return
end

function play_group!(
    rollout::Rollout,
    group::Group,
    ppo::Ppo,
    @nospecialize(batch::Batch),
    workspace::Workspace,
    scale,
    random::Stream,
)
    (; inputs, actions), (; actor, wirings), (; copies) = rollout, ppo, group
    buffers, low, high = batch.buffers::Buffers,
        batch.low::Vector{Float64},
        batch.high::Vector{Float64}
    width, height, variants = input_count(actor),
        first(actor.stack.widths),
        buffers.variants[copies]
    function note_last!(sample::Int, variant::Int, seen::Matrix{Float32}, i::Int)
        resize!(group.lasts, width * length(push!(group.cut, sample)))
        wire!(group.lasts, length(group.lasts) - width, height, wirings[variant], seen, i)
    end
    empty!(group.cut), empty!(group.lasts)
    for step in 1:rollout.steps
        pause()
        before = sample_at(group, step, 0)
        for (number, i) in enumerate(copies)
            variants[number] = buffers.variants[i]
            wire!(
                inputs,
                (before + number - 1) * width,
                height,
                wirings[variants[number]],
                buffers.observations,
                i,
            )
        end
        copyto!(group.normalised, 1, inputs, before * width + 1, length(group.normalised))
        normalise!(group.normalised, 1:length(group.normalised), scale)
        evaluate!(workspace, actor, group.normalised, 1:length(copies))
        for (number, i) in enumerate(copies)
            sample = before + number
            foreach(k -> actions.masks[k, sample] = buffers.masks[k, i], axes(buffers.masks, 1))
            outputs!(workspace, actor, number)
            draw_action!(actions, sample, workspace, actor, random)
            foreach(
                k -> buffers.choices[k, i] = actions.choices[k, sample],
                axes(buffers.choices, 1),
            )
            for k in eachindex(low)
                drawn = actions.numbers[
                    k,
                    sample,
                ] # NaN once it has diverged, as the update will tell
                level = isnan(drawn) ? 0.5 : (clamp(drawn, -1, 1) + 1) / 2
                buffers.values[k, i] = min(low[k] + level * (high[k] - low[k]), high[k])
            end
        end
        invokelatest(step_copies!, batch, copies)
        for (number, i) in enumerate(copies)
            sample, is_truncated = before + number, buffers.truncated[i] == 1
            rollout.rewards[sample] = buffers.rewards[i]
            rollout.has_terminated[sample] = buffers.terminated[i] == 1
            rollout.has_ended[sample] = is_truncated || rollout.has_terminated[sample]
            is_truncated && note_last!(sample, variants[number], buffers.final_observations, i)
            is_last = step == rollout.steps && !rollout.has_ended[sample]
            is_last && note_last!(sample, variants[number], buffers.observations, i)
        end
    end
end

"Over the running deviation of the discounted return, for the critic's sake."
function scale_rewards!(rollout::Rollout, ppo::Ppo, discount::Float64)
    (; rewards, has_ended), (; returns, discounted) = rollout, ppo
    isnothing(returns) && return
    so_far = zero(rewards)
    for group in rollout.groups, step in 1:rollout.steps, (number, i) in enumerate(group.copies)
        sample = sample_at(group, step, number)
        so_far[sample] = discount * discounted[i] + rewards[sample]
        discounted[i] = has_ended[sample] ? 0.0 : so_far[sample]
    end
    note!(returns, so_far)
    rewards .= clamp.(rewards ./ only(deviations(returns)), -FURTHEST, FURTHEST)
    return
end

"Call `note(sample, value)` for these samples of `inputs`."
function each_value(
    note::F,
    workspace::Workspace,
    critic::Approximator,
    inputs,
    samples::UnitRange{Int},
) where {F}
    for some in Iterators.partition(samples, samples_at_once(critic))
        evaluate!(workspace, critic, inputs, some)
        foreach(
            number -> note(some[number], only(outputs!(workspace, critic, number))),
            eachindex(some),
        )
    end
end

samples_of(group::Group, steps::Int) = (group.before + 1):sample_at(group, steps + 1, 0)

"Normalise the inputs. The `targets` get their values, and the `advantages` those of what follows."
function find_values!(rollout::Rollout, group::Group, critic::Approximator, scale)
    (; inputs, advantages, targets), width = rollout, input_count(critic)
    samples, copies = samples_of(group, rollout.steps), length(group.copies)
    normalise!(inputs, (group.before * width + 1):(last(samples) * width), scale)
    normalise!(group.lasts, 1:length(group.lasts), scale)
    borrowing(rollout.for_critic) do workspace
        each_value((sample, value) -> targets[sample] = value, workspace, critic, inputs, samples)
        copyto!(
            advantages,
            first(samples),
            targets,
            first(samples) + copies,
            length(samples) - copies,
        )
        each_value(
            (k, value) -> advantages[group.cut[k]] = value,
            workspace,
            critic,
            group.lasts,
            1:length(group.cut),
        )
    end
end

"""
The constant that the critic lacks for its errors δ to sum to 0. Left to the gradient it lags, and
steps near the rollout's end then look better or worse than others. Where a queue grows all through a
rollout, the critic takes that for the queue's doing.
"""
function missing_level(errors::Vector{Float32}, has_terminated::Vector{Bool}, discount::Float64)
    weight = length(errors) - discount * count(!, has_terminated)
    return sum(errors) / max(weight, 0.001length(errors))
end

"Find the advantages and the critic's targets. A truncation bootstraps."
function assess!(rollout::Rollout, ppo::Ppo, discount::Float64, trace::Float64, threads::Int)
    (; advantages, targets, rewards, has_ended, has_terminated, groups), scale = rollout,
        scaling(ppo.seen)
    scale_rewards!(rollout, ppo, discount)
    each_on_threads(
        g -> find_values!(rollout, groups[g], ppo.critic, scale),
        length(groups),
        threads,
    )
    @. advantages = rewards + discount * !has_terminated * advantages - targets
    level = missing_level(advantages, has_terminated, discount)
    layer_of(ppo.critic.weights, ppo.critic.stack, depth(ppo.critic.stack))[end] += level
    for group in groups, sample in reverse(samples_of(group, rollout.steps))
        next = sample + length(group.copies)
        goes_on = !has_ended[sample] && next <= sample_at(group, rollout.steps + 1, 0)
        advantages[sample] += level * (discount * !has_terminated[sample] - 1)
        goes_on && (advantages[sample] += discount * trace * advantages[next])
        targets[sample] += level + advantages[sample]
    end
    advantages .-= sum(advantages) / length(advantages)
    advantages ./= sqrt(sum(abs2, advantages) / max(length(advantages) - 1, 1)) + 1.0f-8
    return
end
