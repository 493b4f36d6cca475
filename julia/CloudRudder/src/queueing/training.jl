# A correction to train in Julia. Python's `learning/training.py` starts from the same shape and scales.

"Every application is scaled to about these, so that the thesis's step of 0.01 suits it."
const THESIS_POPULATION, THESIS_RATE = 4.0, 14.0

"""
    add_correction(network, settings; variant = "F+NN_W", hidden = [20, 20, 20], seed = 0)

A copy with a neural network in its equations, to be trained at these settings. Its last layer is 0,
so it adds nothing yet. The variants are those of Python's `learn_correction`.
"""
function add_correction(
    network::Network,
    settings;
    variant = "F+NN_W",
    hidden = [20, 20, 20],
    seed = 0,
)
    isempty(settings) && throw(ArgumentError("give the settings that it will be trained at"))
    kind = read_enum(Variant, VARIANT_NAMES, variant)
    inputs, outputs = network_ends(first(blank_correction(network, kind)))
    sizes, weights, random = Int[inputs, hidden..., outputs], Float64[], Xoshiro(seed)
    for layer in 2:length(sizes)
        spread = layer == length(sizes) ? 0.0 : inv(sqrt(sizes[layer - 1]))
        append!(weights, spread .* (2 .* rand(random, (sizes[layer - 1] + 1) * sizes[layer]) .- 1))
    end
    points = stack([one.rate; one.weights] for one in settings)
    seen = [minimum(points; dims = 2) maximum(points; dims = 2)]
    unscaled = corrected(network, kind, Perceptron(sizes, weights), nothing, seen)
    return with_correction_weights(unscaled, weights .* correction_scales(unscaled))
end

function correction_dynamics(network::Network)
    isnothing(network.correction) ||
        isnothing(network.correction.dynamics) ||
        return network.correction.dynamics
    throw(ArgumentError("the network has no correction in its equations; see add_correction"))
end

"""
    correction_weights(network) -> Vector

Those of the neural network in the equations: each layer's matrix by columns, then its bias.
"""
correction_weights(network::Network) = copy(correction_dynamics(network).weights)

"""
    with_correction_weights(network, weights) -> Network

A copy with these [`correction_weights`](@ref). If they are new, a correction of the p95 is dropped,
since it was learned for the old ones.
"""
function with_correction_weights(network::Network, weights::AbstractVector)
    (; sizes), own = correction_dynamics(network), collect(Float64, weights)
    own == correction_weights(network) && return network
    all(isfinite, own) || throw(ArgumentError("a weight of the correction is not finite"))
    correction = changed(
        network.correction;
        dynamics = Perceptron(sizes, own),
        percentile = nothing,
    )
    return with_additions(network, network.extensions, correction)
end

"""
    correction_scales(network) -> Vector

The natural size of each of the [`correction_weights`](@ref). Multiply an optimiser's steps by these,
and one learning rate suits a model of any rate and population.
"""
function correction_scales(network::Network)
    (; sizes), (; seen, queues) = correction_dynamics(network), network.correction
    middle = vec(sum(seen; dims = 2)) / 2
    rate = first(middle)
    point = closed_form(network, Setting(network; rate, weights = middle[2:end]))
    present = is_stable(point) ?
        sum(point.in_flight) + point.in_transit :
        sum(network.demand) * rate
    scales, by_input = ones(length(correction_weights(network))), ones(first(sizes))
    by_input[eachindex(queues)] .= THESIS_POPULATION / present
    by_input[length(queues) + 1] = inv(rate)
    scales[1:(sizes[1] * sizes[2])] .= repeat(by_input; inner = sizes[2])
    scales[(end + 1 - (sizes[end - 1] + 1) * sizes[end]):end] .*= rate / THESIS_RATE
    return scales
end
