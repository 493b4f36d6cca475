# The actor and the critic. Each sends every item of a system, such as a server, through the same
# layers. An output is one item's own, or the mean over all items. A plain network has a single item.

"""
How an observation becomes a column for each item. The column has the numbers at the item's `own`
positions; if it `has_links`, their sum over the items that link to it; their mean over all items;
the `common` numbers; and its `constants`. A discrete observation of so many `states` is one-hot.
One that `is_table` already has a row for each item, which is taken as it is.
"""
Base.@kwdef struct Wiring
    own::Matrix{Int}
    links::Matrix{Int} # a column for each, from an item and to one
    has_links::Bool
    common::Vector{Int}
    constants::Matrix{Float64}
    states::Int
    is_table::Bool
end

"Write the columns of copy `i` into `out`, after `before` values."
function wire!(
    out::Vector{Float32},
    before::Int,
    height::Int,
    wiring::Wiring,
    seen::Matrix{Float32},
    i::Int,
)
    (; own, links, common, constants), (count, items) = wiring, size(wiring.own)
    if wiring.is_table
        copyto!(out, before + 1, seen, (i - 1) * size(seen, 1) + 1, size(seen, 1))
        return
    elseif wiring.states > 0
        foreach(state -> out[before + state] = state == seen[1, i], 1:height)
        return
    end
    columns, means = Strided(out, before, height), count * (1 + wiring.has_links)
    for row in 1:count
        total = 0.0f0
        for item in 1:items
            total += out[place(columns, row, item)] = seen[own[row, item], i]
            out[place(columns, count + row, item)] = 0
        end
        for (from, to) in eachcol(links)
            out[place(columns, count + row, to)] += seen[own[row, from], i]
        end
        foreach(item -> out[place(columns, means + row, item)] = total / items, 1:items)
    end
    for item in 1:items
        at = place(columns, means + count, item)
        foreach(k -> out[at + k] = seen[common[k], i], eachindex(common))
        foreach(k -> out[at + length(common) + k] = constants[k, item], axes(constants, 1))
    end
end

"The running mean and variance of each of some numbers."
mutable struct Moments
    count::Int
    const means::Vector{Float64}
    const variances::Vector{Float64}
end

Moments(width::Int) = Moments(0, zeros(width), zeros(width))

"`values` has the numbers of one sample after another."
function note!(moments::Moments, values::Vector{<:Real})
    (; means, variances), width = moments, length(moments.means)
    sums, squares = zero(means), zero(means)
    @inbounds for before in 0:width:(length(values) - 1), k in 1:width
        distance = values[before + k] - means[k]
        sums[k] += distance
        squares[k] += distance^2
    end
    earlier = moments.count
    total = moments.count += length(values) ÷ width
    @. variances = max((earlier * variances + squares) / total - (sums / total)^2, 0)
    means .+= sums ./ total
    return
end

"What has never varied keeps its scale, or any other value would later look huge."
deviations(moments::Moments) = [one > 1.0e-12 ? sqrt(one) : 1.0 for one in moments.variances]

"""
Output k is in the row `rows[k]` of the item `owners[k]`, or with 0 the mean of that row. The weights
end with the logarithm of a deviation for each row, which the actor's Gaussians use.
"""
mutable struct Approximator
    const stack::Stack
    const items::Int
    const rows::Vector{Int}
    const owners::Vector{Int}
    const weights::Vector{Float32}
    const momentum::Vector{Float32} # of Adam, as is the next
    const memory::Vector{Float32}
    updates::Int
end

const FIRST_LOG_DEVIATION = -0.5f0

"Each of the `layers` has W and then b as its columns."
function Approximator(layers::Vector{Matrix{Float64}}, activation::Symbol, items::Int, rows, owners)
    stack = Stack([size(first(layers), 2) - 1; size.(layers, 1)], activation)
    weights = [zeros(Float32, last(stack.before)); fill(FIRST_LOG_DEVIATION, last(stack.widths))]
    foreach(k -> copyto!(layer_of(weights, stack, k), layers[k]), eachindex(layers))
    return Approximator(stack, items, rows, owners, weights, zero(weights), zero(weights), 0)
end

layers_of(network::Approximator, weights = network.weights) = [
    Matrix{Float64}(layer_of(weights, network.stack, k))
    for k in 1:depth(network.stack)
]

"The inputs of one sample."
input_count(network::Approximator) = first(network.stack.widths) * network.items
deviation_place(network::Approximator, output::Int) = last(network.stack.before) +
    network.rows[output]

"As many as keep a layer's signal in a core's first cache."
samples_at_once(network::Approximator) = max(128 ÷ network.items, 1)

"For one task at a time. `outputs`, their `chances` and their `slopes` are of one sample."
struct Workspace
    signals::Signals
    outputs::Vector{Float32}
    chances::Vector{Float32}
    slopes::Vector{Float32}
end

function Workspace(network::Approximator)
    signals = Signals(network.stack, samples_at_once(network) * network.items)
    return Workspace(signals, (zeros(Float32, length(network.rows)) for _ in 1:3)...)
end

"Send these samples of `inputs` through the network."
function evaluate!(workspace::Workspace, network::Approximator, inputs::Vector{Float32}, samples)
    count, first_signal = input_count(network), first(workspace.signals.values).values
    for (number, sample) in enumerate(samples)
        copyto!(first_signal, (number - 1) * count + 1, inputs, (sample - 1) * count + 1, count)
    end
    forward!(workspace.signals, network.stack, network.weights, length(samples) * network.items)
    return
end

"Those of one of the samples that were last evaluated."
@inline function outputs!(workspace::Workspace, (; rows, owners, items)::Approximator, number::Int)
    signal, before = last(workspace.signals.values), (number - 1) * items
    at(row, item) = @inbounds signal.values[place(signal, row, before + item)]
    @inbounds for (k, row) in enumerate(rows)
        workspace.outputs[k] = owners[k] > 0 ?
            at(row, owners[k]) :
            sum(item -> at(row, item), 1:items) / items
    end
    return workspace.outputs
end

"Take the workspace's `slopes` as those by that sample's outputs."
@inline function take_slopes!(
    workspace::Workspace,
    (; rows, owners, items)::Approximator,
    number::Int,
)
    signal, before = last(workspace.signals.slopes), (number - 1) * items
    @inbounds for (k, row) in enumerate(rows)
        own = owners[k] > 0 ? (owners[k]:owners[k]) : (1:items)
        slope = workspace.slopes[k] / length(own)
        foreach(item -> signal.values[place(signal, row, before + item)] = slope, own)
    end
end

const LONGEST_GRADIENT = 0.5

"A step of Adam. A longer gradient is first shortened."
function descend!(network::Approximator, gradient::Vector{Float32}, rate::Float64)
    (; weights, momentum, memory), updates = network, (network.updates += 1)
    scale = Float32(min(LONGEST_GRADIENT / (sqrt(sum(abs2, gradient)) + 1.0e-6), 1))
    stride, unbiased = Float32(rate / (1 - 0.9^updates)), Float32(inv(1 - 0.999^updates))
    @inbounds @simd ivdep for i in eachindex(weights)
        slope = scale * gradient[i]
        momentum[i] = 0.9f0 * momentum[i] + 0.1f0 * slope
        memory[i] = 0.999f0 * memory[i] + 0.001f0 * slope^2
        weights[i] -= stride * momentum[i] / (Thermal.root(unbiased * memory[i]) + 1.0f-5)
    end
end
