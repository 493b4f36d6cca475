# Learning with tables, in a `MANUAL` batch of one copy whose observation and action are `Discrete`.
# Tables are indexed by action and state. With the trace e of each entry, and its n-th visit,
#
#     δ = reward + discount × next value - value,    value += δ × e × rate / n^decay
#
# A truncated episode has a next value, and a terminated one has none.

state_of(batch::Batch) = Int(batch.buffers.observations[1, 1])
is_open(batch::Batch, action::Int) = batch.buffers.masks[action, 1] == 1

"Gives the reward, the next state, and whether the episode has terminated and whether it is over."
function make_move!(batch::Batch, action::Int)
    batch.buffers.choices[1, 1] = action
    (; rewards, terminated) = step!(batch).buffers
    return rewards[1], state_of(batch), terminated[1] == 1, batch.copies[1].is_over
end

"With the chance `exploration` any allowed action, and otherwise the best. Ties fall by chance."
function choose(values::Matrix{Float64}, batch::Batch, exploration::Float64, random::Stream)
    explores, state, best, most = uniform!(random) < exploration, state_of(batch), 1, (-Inf, 0.0)
    for action in axes(values, 1)
        score = (explores ? 0.0 : values[action, state], uniform!(random))
        is_open(batch, action) && score > most && ((best, most) = (action, score))
    end
    return best
end

Base.@kwdef struct TemporalDifference
    discount::Float64
    rate::Float64
    decay::Float64
    trace::Float64 = 0
    exploration::Float64 = 0
    is_on_policy::Bool = true
end

const FAINTEST_TRACE = 1.0e-4

"Replacing traces, of which only the `live` entries are not 0."
struct Traces
    strength::Array{Float64}
    live::Vector{Int}
end

Traces(strength::Array{Float64}) = Traces(strength, findall(>(0), vec(strength)))

function forget!(traces::Traces, kept::Float64)
    keep_only!(traces.live) do entry
        faded = kept * traces.strength[entry]
        (traces.strength[entry] = faded < FAINTEST_TRACE ? 0 : faded) > 0
    end
end

function update!(values, visits, traces::Traces, method::TemporalDifference, entry::Int, target)
    error = target - values[entry]
    visits[entry] += 1
    traces.strength[entry] == 0 && push!(traces.live, entry)
    traces.strength[entry] = 1
    for one in traces.live
        values[one] += error * traces.strength[one] * method.rate / visits[one]^method.decay
    end
    forget!(traces, method.discount * method.trace)
end

"""
SARSA(λ), or if not `is_on_policy` Watkins's Q(λ). `action` is the one to take first, or 0; the one
that is due next is returned.
"""
function learn_actions!(
    values,
    visits,
    strength,
    batch::Batch,
    method::TemporalDifference,
    action::Int,
    steps::Int,
    random::Stream,
)
    traces = Traces(strength)
    for _ in 1:steps
        action == 0 && (action = choose(values, batch, method.exploration, random))
        entry = LinearIndices(values)[action, state_of(batch)]
        reward, next, terminated, is_over = make_move!(batch, action)
        action = choose(values, batch, method.exploration, random)
        followed = method.is_on_policy ? action : choose(values, batch, 0.0, random)
        has_strayed = values[action, next] < values[followed, next]
        update!(
            values,
            visits,
            traces,
            method,
            entry,
            reward + !terminated * method.discount * values[followed, next],
        )
        (is_over || has_strayed) && forget!(traces, 0.0)
        is_over && (reset!(batch, 1); action = 0)
    end
    return action
end

"TD(λ): the value of each state under a policy, which is a table of chances."
function learn_states!(
    values,
    visits,
    strength,
    batch::Batch,
    method::TemporalDifference,
    policy,
    steps::Int,
    random::Stream,
)
    traces = Traces(strength)
    for _ in 1:steps
        state = state_of(batch)
        reward, next, terminated, is_over = make_move!(
            batch,
            draw_index!(random, view(policy, :, state)),
        )
        update!(
            values,
            visits,
            traces,
            method,
            state,
            reward + !terminated * method.discount * values[next],
        )
        is_over && (forget!(traces, 0.0); reset!(batch, 1))
    end
end

"""
Every-visit Monte Carlo: the mean return from each state, over whole episodes until `steps` are
taken, which it gives. A visit is left out if truncation cuts off a noticeable part of its return.
"""
function average_returns!(
    values,
    visits,
    batch::Batch,
    discount::Float64,
    policy,
    steps::Int,
    random::Stream,
)
    episode, taken = Tuple{Int, Float64}[], 0
    while taken < steps
        state = state_of(batch)
        reward, _, terminated, is_over = make_move!(
            batch,
            draw_index!(random, view(policy, :, state)),
        )
        push!(episode, (state, reward))
        is_over || continue
        result, unseen = 0.0, Float64(!terminated)
        for (visited, gain) in Iterators.reverse(episode)
            result, unseen = gain + discount * result, discount * unseen
            unseen < FAINTEST_TRACE || continue
            values[visited] += (result - values[visited]) / (visits[visited] += 1)
        end
        taken += length(episode)
        empty!(episode)
        reset!(batch, 1)
    end
    return taken
end

"Act at random, and count. `moves` is by next state, action and state, and leaves out terminations."
function count_moves!(moves, visits, rewards, batch::Batch, steps::Int, random::Stream)
    for _ in 1:steps
        state, action = state_of(batch), choose(visits, batch, 1.0, random)
        reward, next, terminated, is_over = make_move!(batch, action)
        visits[action, state] += 1
        rewards[action, state] += reward
        moves[next, action, state] += !terminated
        is_over && reset!(batch, 1)
    end
end
