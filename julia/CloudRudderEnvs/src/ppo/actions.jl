# The actor's outputs as a distribution: a masked categorical for each choice, and then a Gaussian
# for each number, on a scale on which its bounds are -1 and 1.

"A column for each sample, and the log likelihood of each when it was drawn."
struct Actions
    counts::Vector{Int}
    masks::Matrix{UInt8}
    choices::Matrix{Int}
    numbers::Matrix{Float32}
    likelihoods::Vector{Float32}
end

function Actions(counts::Vector{Int}, numbers::Int, samples::Int)
    choices = zeros(Int, length(counts), samples)
    return Actions(
        counts,
        ones(UInt8, sum(counts), samples),
        choices,
        zeros(Float32, numbers, samples),
        zeros(Float32, samples),
    )
end

const HALF_LOG_2π = Float32(log(2π) / 2)
const LEAST_SCORE = -40.0f0 # below the best. Smaller chances would be subnormal, and slow

"Turn these outputs into the logarithms of the options' `chances`. Gives the entropy."
@inline function to_chances!(
    (; outputs, chances)::Workspace,
    options,
    masks::Matrix{UInt8},
    sample::Int,
)
    best, total, entropy = -Inf32, 0.0f0, 0.0f0
    @inbounds for k in options
        best = ifelse((masks[k, sample] == 1) & (outputs[k] > best), outputs[k], best)
    end
    @inbounds for k in options
        outputs[k] -= best
        total += chances[k] = (masks[k, sample] == 1) & !(outputs[k] < LEAST_SCORE) ?
            exp(outputs[k]) :
            0.0f0
    end
    scale, shift = inv(total), log(total)
    @inbounds for k in options
        entropy -= (chances[k] *= scale) * (outputs[k] -= shift)
    end
    return entropy
end

function draw_action!(
    actions::Actions,
    sample::Int,
    workspace::Workspace,
    actor::Approximator,
    random::Stream,
)
    (; outputs, chances), before, likelihood = workspace, 0, 0.0f0
    for (row, count) in enumerate(actions.counts)
        to_chances!(workspace, (before + 1):(before + count), actions.masks, sample)
        left, choice = uniform!(random), 0
        for option in 1:count
            is_due = (left > 0) & (chances[before + option] > 0) | (choice == 0)
            choice = ifelse(is_due & (actions.masks[before + option, sample] == 1), option, choice)
            left -= chances[before + option]
        end
        choice > 0 || throw(Queueing.ExtensionError("allowed left a choice with no option."))
        actions.choices[row, sample] = choice
        likelihood, before = likelihood + outputs[before + choice], before + count
    end
    for row in axes(actions.numbers, 1)
        spread, noise = actor.weights[deviation_place(actor, before + row)], Float32(randn(random))
        actions.numbers[row, sample] = outputs[before + row] + exp(spread) * noise
        likelihood -= noise^2 / 2 + spread + HALF_LOG_2π
    end
    actions.likelihoods[sample] = likelihood
    return
end

"The log likelihood of the sample's action under the workspace's outputs, and their entropy."
@inline function judge!(
    workspace::Workspace,
    actor::Approximator,
    actions::Actions,
    sample::Int,
    precisions,
)
    (; outputs), before, likelihood, entropy = workspace, 0, 0.0f0, 0.0f0
    @inbounds for (row, count) in enumerate(actions.counts)
        # For the gradient, each choice's entropy waits in the slope of its first option.
        entropy += workspace.slopes[before + 1] = to_chances!(
            workspace,
            (before + 1):(before + count),
            actions.masks,
            sample,
        )
        likelihood, before = likelihood + outputs[before + actions.choices[row, sample]],
            before + count
    end
    @inbounds for row in axes(actions.numbers, 1)
        spread = actor.weights[deviation_place(actor, before + row)]
        distance = (actions.numbers[row, sample] - outputs[before + row]) * precisions[row]
        likelihood -= distance^2 / 2 + spread + HALF_LOG_2π
        entropy += spread + HALF_LOG_2π + 0.5f0
    end
    return likelihood, entropy
end

"One over the deviation of each number."
function precisions_of(actor::Approximator, actions::Actions)
    return [
        exp(-actor.weights[deviation_place(actor, k)])
        for k in (size(actions.masks, 1) + 1):length(actor.rows)
    ]
end

"After `judge!`: the slopes of a sum of its two results. Those by the deviations go into `gradient`."
@inline function judged_slopes!(
    gradient,
    workspace::Workspace,
    actor::Approximator,
    actions::Actions,
    sample::Int,
    precisions,
    by_likelihood::Float32,
    by_entropy::Float32,
)
    (; outputs, chances, slopes), before = workspace, 0
    @inbounds for (row, count) in enumerate(actions.counts)
        entropy = slopes[before + 1]
        for k in (before + 1):(before + count)
            slopes[k] = -chances[k] * (by_likelihood + by_entropy * (outputs[k] + entropy))
        end
        slopes[before + actions.choices[row, sample]] += by_likelihood
        before += count
    end
    @inbounds for row in axes(actions.numbers, 1)
        distance = (actions.numbers[row, sample] - outputs[before + row]) * precisions[row]
        slopes[before + row] = by_likelihood * distance * precisions[row]
        gradient[deviation_place(actor, before + row)] += by_likelihood * (distance^2 - 1) +
            by_entropy
    end
end
