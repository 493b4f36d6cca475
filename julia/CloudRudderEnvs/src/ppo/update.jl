# Proximal policy optimisation (Schulman and others, 2017), with one ratio for the whole action:
#
#     actor's loss  = -min(r A, clamp(r, 1 - clip, 1 + clip) A) - entropy × H,   r = π / π at the rollout
#     critic's loss = (V - target)² / 2
#
# The two share no weights, so they learn at the same time. With more than two threads, each also
# shares out the parts of a gradient, which are fixed and are summed in their order.

Base.@kwdef struct PpoMethod
    discount::Float64
    trace::Float64
    batch_size::Int
    epochs::Int
    clip::Float64
    entropy::Float64
    learning_rate::Float64
end

"Sums over samples: the loss, and for the actor its entropy, its divergence and the clipped ratios."
const Tally = NTuple{4, Float64}

"Set the workspace's slopes for one sample of a batch of `1 / share`."
struct ActorLoss
    rollout::Rollout
    clip::Float32
    entropy::Float32
    precisions::Vector{Float32}
end

function ActorLoss(rollout::Rollout, method::PpoMethod)
    precisions = precisions_of(rollout.for_actor.network, rollout.actions)
    return ActorLoss(rollout, method.clip, method.entropy, precisions)
end

@inline function (loss::ActorLoss)(
    gradient,
    workspace::Workspace,
    actor::Approximator,
    sample::Int,
    share::Float32,
)
    (; actions, advantages), (; clip, precisions) = loss.rollout, loss
    likelihood, entropy = judge!(workspace, actor, actions, sample, precisions)
    change, advantage = likelihood - actions.likelihoods[sample], advantages[sample]
    ratio = exp(change)
    plain, clipped = ratio * advantage, clamp(ratio, 1 - clip, 1 + clip) * advantage
    by_likelihood = ifelse(plain <= clipped, -share * plain, 0.0f0)
    judged_slopes!(
        gradient,
        workspace,
        actor,
        actions,
        sample,
        precisions,
        by_likelihood,
        -share * loss.entropy,
    )
    return Tally((
        -ifelse(plain <= clipped, plain, clipped),
        entropy,
        ratio - 1 - change,
        abs(ratio - 1) > clip,
    ))
end

struct CriticLoss
    targets::Vector{Float32}
end

CriticLoss(rollout::Rollout, ::PpoMethod) = CriticLoss(rollout.targets)

@inline function (loss::CriticLoss)(
    _,
    workspace::Workspace,
    ::Approximator,
    sample::Int,
    share::Float32,
)
    miss = workspace.outputs[1] - loss.targets[sample]
    workspace.slopes[1] = share * miss
    return Tally((miss^2 / 2, 0, 0, 0))
end

const GRADIENT_PARTS = 8

"What finding a network's gradient works in."
struct Parts
    workspaces::Workspaces
    transposed::Vector{Strided}
    gradients::Vector{Vector{Float32}}
    tallies::Vector{Tally}
end

function Parts(workspaces::Workspaces, batch_size::Int)
    (; network) = workspaces
    count = min(cld(batch_size, samples_at_once(network)), GRADIENT_PARTS)
    gradients = [zero(network.weights) for _ in 1:count]
    return Parts(
        workspaces,
        transposed_weights(network.stack),
        gradients,
        fill(Tally((0, 0, 0, 0)), count),
    )
end

"The gradient of the mean loss over these samples, and their tally."
function mean_gradient!(
    parts::Parts,
    loss::L,
    inputs::Vector{Float32},
    samples,
    threads::Int,
) where {L}
    (; workspaces, transposed, gradients, tallies), (; network) = parts, parts.workspaces
    share, count = Float32(inv(length(samples))), length(gradients)
    transpose_weights!(transposed, network.stack, network.weights)
    each_on_threads(count, threads) do part
        gradient, tallies[part] = fill!(gradients[part], 0), (0, 0, 0, 0)
        own = ((part - 1) * length(samples) ÷ count + 1):(part * length(samples) ÷ count)
        borrowing(workspaces) do workspace
            tally = Tally((0, 0, 0, 0))
            for some in Iterators.partition(own, samples_at_once(network))
                evaluate!(workspace, network, inputs, view(samples, some))
                for (number, k) in enumerate(some)
                    outputs!(workspace, network, number)
                    tally = tally .+ loss(gradient, workspace, network, samples[k], share)
                    take_slopes!(workspace, network, number)
                end
                backward!(
                    gradient,
                    workspace.signals,
                    network.stack,
                    transposed,
                    length(some) * network.items,
                )
            end
            tallies[part] = tally
        end
    end
    foreach(part -> first(gradients) .+= gradients[part], 2:count)
    return first(gradients), reduce((one, other) -> one .+ other, tallies)
end

"Gives the means of the tally."
function train!(
    workspaces::Workspaces,
    ::Type{Loss},
    rollout::Rollout,
    method::PpoMethod,
    random::Stream,
    threads::Int,
) where {Loss}
    order, total = collect(eachindex(rollout.targets)), Tally((0, 0, 0, 0))
    parts = Parts(workspaces, min(method.batch_size, length(order)))
    for _ in 1:method.epochs
        for i in eachindex(order)
            other = between!(random, 1, i)
            order[i], order[other] = order[other], order[i]
        end
        for samples in Iterators.partition(order, method.batch_size)
            gradient, tally = mean_gradient!(
                parts,
                Loss(rollout, method),
                rollout.inputs,
                samples,
                threads,
            )
            descend!(workspaces.network, gradient, method.learning_rate)
            total = total .+ tally
        end
    end
    return total ./ (method.epochs * length(order))
end

"One rollout, and the updates on it. Gives the actor's tally and then the critic's loss."
function improve!(
    ppo::Ppo,
    rollout::Rollout,
    @nospecialize(batch::Batch),
    method::PpoMethod,
    threads::Int,
)
    collect!(rollout, ppo, batch, threads)
    assess!(rollout, ppo, method.discount, method.trace, threads)
    randoms, tallies = [seeded(bits!(ppo.random)) for _ in 1:2], Vector{Tally}(undef, 2)
    each_on_threads(2, threads) do k
        tallies[k] = k == 1 ?
            train!(rollout.for_actor, ActorLoss, rollout, method, randoms[k], cld(threads, 2)) :
            train!(rollout.for_critic, CriticLoss, rollout, method, randoms[k], max(threads ÷ 2, 1))
    end
    return [tallies[1]..., first(tallies[2])]
end
