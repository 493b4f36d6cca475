# Learners, on tables and weights that Python owns. `plan` is the steps to take and a seed.

by_action(batch::Batch, table) = reshape(table, batch.space.count, :)
stream_of(plan) = seeded(plan[2])

"`plan` ends with the action that is due, or 0. Gives the next."
function learn_action_values(handle, method, plan, values, visits, traces)
    batch, settings = batch_of(handle), built(TemporalDifference, decode(method))
    tables = map(table -> by_action(batch, table), (values, visits, traces))
    return learn_actions!(tables..., batch, settings, plan[3], plan[1], stream_of(plan))
end

function learn_state_values(handle, method, plan, policy, values, visits, traces)
    batch, settings = batch_of(handle), built(TemporalDifference, decode(method))
    learn_states!(
        values,
        visits,
        traces,
        batch,
        settings,
        by_action(batch, policy),
        plan[1],
        stream_of(plan),
    )
    return 0
end

function average_state_returns(handle, discount, plan, policy, values, visits)
    batch = batch_of(handle)
    return average_returns!(
        values,
        visits,
        batch,
        only(discount),
        by_action(batch, policy),
        plan[1],
        stream_of(plan),
    )
end

function count_transitions(handle, plan, moves, visits, rewards)
    batch = batch_of(handle)
    tried = by_action(batch, visits)
    count_moves!(
        reshape(moves, :, size(tried)...),
        tried,
        by_action(batch, rewards),
        batch,
        plan[1],
        stream_of(plan),
    )
    return 0
end

"`method` is the discount and the exploration."
function learn_bandits(handle, method, plan, sums, counts)
    batch = batch_of(handle)
    play_bandits!(
        by_action(batch, sums),
        by_action(batch, counts),
        batch,
        method...,
        plan[1],
        stream_of(plan),
    )
    return 0
end

create_observer(_, request) = keep(observer_named(decode(request)...))
observer_weights(handle) = keep(encode(OBJECTS[handle].weights))

"Each array has a column for each observation."
function observer_choices(handle, counts, seen, masks, choices)
    count = length(choices) ÷ length(counts)
    actions, observations, allowed = (reshape(one, :, count) for one in (choices, seen, masks))
    for i in 1:count
        @views choose!(actions[:, i], OBJECTS[handle], observations[:, i], allowed[:, i], counts)
    end
    return 0
end

"`objects` are the policy and any teacher. `method` is the cutoff, and the gradient's other settings."
function graph_gradient(handle, objects, seeds, method, gradient)
    batch, policy = batch_of(handle), OBJECTS[objects[1]]
    teacher = length(objects) == 1 ? nothing : OBJECTS[objects[2]]
    function work()
        gradient .= isnothing(teacher) ?
            policy_gradient(policy, batch, seeds, method...) :
            imitation_gradient(policy, batch, teacher, seeds, method...)
        return 0
    end
    return keep(Sliced(work))
end
