# What the native PPO has worked out, for torch to work out again.
using CloudRudderEnvs: ActorLoss, CriticLoss, Parts, PpoMethod, assess!, collect!
using CloudRudderEnvs: input_count, layers_of, mean_gradient!, samples_of, wire!

function described(workspaces, Loss, rollout, method)
    (; network), samples = workspaces, collect(eachindex(rollout.targets))
    parts = Parts(workspaces, length(samples))
    gradient, _ = mean_gradient!(parts, Loss(rollout, method), rollout.inputs, samples, 2)
    tail(values) = values[(last(network.stack.before) + 1):end]
    return Dict(
        "weights" => Any[layers_of(network)..., tail(network.weights)],
        "gradient" => Any[layers_of(network, gradient)..., tail(gradient)],
        "rows" => network.rows .- 1,
        "owners" => network.owners .- 1,
    )
end

function gradients(ppo, rollout, clip, entropy)
    method = PpoMethod(;
        discount = 0,
        trace = 0,
        batch_size = 0,
        epochs = 0,
        clip,
        entropy,
        learning_rate = 0,
    )
    (; actions), inputs = rollout,
        reshape(rollout.inputs, :, ppo.actor.items, length(rollout.targets))
    return Dict(
        "actor" => described(rollout.for_actor, ActorLoss, rollout, method),
        "critic" => described(rollout.for_critic, CriticLoss, rollout, method),
        "inputs" => permutedims(inputs, (3, 2, 1)),
        "masks" => permutedims(actions.masks .== 1),
        "choices" => permutedims(actions.choices .- 1),
        "numbers" => permutedims(actions.numbers),
        "likelihoods" => actions.likelihoods,
        "advantages" => rollout.advantages,
        "targets" => rollout.targets,
    )
end

"A new rollout that nothing has been learned from: each group's samples, and what followed."
function assessed(ppo, rollout, session, discount, trace)
    collect!(rollout, ppo, session.batch, 2)
    assess!(rollout, ppo, discount, trace, 2)
    lasts(group) = permutedims(reshape(group.lasts, input_count(ppo.actor), :))
    groups = Any[
        Any[collect(samples_of(one, rollout.steps)) .- 1, one.cut .- 1, lasts(one)]
        for one in rollout.groups
    ]
    return Any[groups, rollout.rewards, rollout.has_ended, rollout.has_terminated]
end

function columns(ppo, session, copy)
    (; buffers), out = session.batch, zeros(Float32, input_count(ppo.actor))
    wiring, height = ppo.wirings[buffers.variants[copy]], first(ppo.actor.stack.widths)
    wire!(out, 0, height, wiring, buffers.observations, copy)
    return permutedims(reshape(out, height, :))
end
