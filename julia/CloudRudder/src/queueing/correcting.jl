# The shape that a learned correction has on one network. Stored corrections depend on the order of
# the phases, flows and queues, so that must not change.

"Per second. A fitted phase often has a way out that is only rounding."
const FAINTEST_FLOW = 1.0e-3

"The setting in which every route carries traffic."
function even_setting(network::Network)
    count = length(network.replicas)
    return Setting(network; weights = ones(count), speed = ones(count))
end

"A correction of this variant that has no networks yet, and the phases that it is for."
function blank_correction(network::Network, variant::Variant)
    setting = even_setting(network)
    phases = Phases(network, setting, call_order(network, setting))
    flows = Tuple{Int, Int}[]
    for (from, (rate, moves)) in enumerate(zip(phases.rate, phases.moves))
        for to in sort!(unique(first.(moves)))
            fraction = sum(part for (target, part) in moves if target == to)
            to != from && rate * fraction > FAINTEST_FLOW && push!(flows, (from, to))
        end
        rate * (1 - sum(last, moves; init = 0.0)) > FAINTEST_FLOW && push!(flows, (from, 0))
    end
    shares = Int[r for replicas in network.services for r in replicas[1:(end - 1)]]
    queues = numbered([(replica, route == 0) for (replica, route, _) in phases.class])
    return Correction(variant, nothing, nothing, shares, flows, queues, zeros(0, 2)), phases
end

function numbered(keys::Vector{K}) where {K}
    numbers = Dict{K, Int}()
    return [get!(numbers, key, length(numbers) + 1) for key in keys]
end

"How many inputs and outputs the network in the dynamics has."
function network_ends(correction::Correction)
    phases = length(correction.queues)
    outputs = correction.variant == FLUID_PLUS_FLOWS ? length(correction.flows) : phases
    return phases + 1 + length(correction.shares), outputs
end

function corrected(network::Network, variant::Variant, dynamics, percentile, seen = zeros(0, 2))
    blank, _ = blank_correction(network, variant)
    ends(perceptron) = first(perceptron.sizes), last(perceptron.sizes)
    (isnothing(dynamics) || ends(dynamics) == network_ends(blank)) &&
        (isnothing(percentile) || ends(percentile) == (maximum(blank.queues), 1)) ||
        throw(ExtensionError(
            "The learned correction does not fit this model's phases. Learn it again.",
        ))
    correction = Correction(
        variant,
        dynamics,
        percentile,
        blank.shares,
        blank.flows,
        blank.queues,
        seen,
    )
    return with_additions(network, network.extensions, correction)
end

"""
What a correction multiplies the latency by: up to the median, and from the p95 on. The first keeps
Little's law with the corrected populations, and the second adds what the p95 misses.
"""
function latency_factors(setting::Setting{T}, point::Populations{T}, latency::Latency{T}) where {T}
    (; network, weights, stretch) = latency
    tail = max(1 + point.missed / latency_quantile(latency, 0.95), T(0.5))
    isempty(network.extensions.terms) && setting.rate > 0 || return one(T), tail
    stay = sum(weights .* network.demand .* stretch) + transit_time(network, weights)
    present = sum(point.in_flight) + point.in_transit
    return clamp(present / (setting.rate * stay), T(0.5), T(2)), tail
end

"The mean has the level 0."
function factor_at(level::Float64, body, tail)
    part = clamp(log10(0.5 / (1 - level)), 0.0, 1.0)
    return body^(1 - part) * tail^part
end
