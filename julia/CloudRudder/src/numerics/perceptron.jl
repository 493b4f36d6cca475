# A small dense network:  y = W_n elu(... elu(W_1 x + b_1) ...) + b_n.

"`sizes` runs from the input to the output. `weights` has each layer's W by columns, then its b."
struct Perceptron{T}
    sizes::Vector{Int}
    weights::Vector{T}

    function Perceptron(sizes, weights::Vector{T}) where {T}
        needed = sum((sizes[i - 1] + 1) * sizes[i] for i in 2:length(sizes))
        length(weights) == needed ||
            throw(DimensionMismatch("the network has $(length(weights)) weights, not $needed"))
        return new{T}(sizes, weights)
    end
end

# Tuples of four become vector instructions. At these sizes BLAS and `@simd` are both slower.
@inline four(values::Vector, before::Int) = ntuple(k -> @inbounds(values[before + k]), Val(4))
@inline put_four!(values::Vector, before::Int, new) = ntuple(
    k -> @inbounds(values[before + k] = new[k]),
    Val(4),
)

"Add W x to y. x follows the position `from` in `values` and y follows x; W follows `used`."
@inline function add_product!(values, from::Int, weights::Vector, used::Int, count::Int, rows::Int)
    to = from + count
    for j in 0:4:(rows - 4)
        sums = four(values, to + j)
        @inbounds for i in 1:count
            sums = muladd.(four(weights, used + (i - 1) * rows + j), values[from + i], sums)
        end
        put_four!(values, to + j, sums)
    end
    @inbounds for j in (rows - rows % 4 + 1):rows, i in 1:count
        values[to + j] = muladd(
            weights[used + (i - 1) * rows + j],
            values[from + i],
            values[to + j],
        )
    end
end

"The input and the output of every layer, one after another."
function activations(perceptron::Perceptron, input::Vector{T}) where {T}
    (; sizes, weights) = perceptron
    length(input) == first(sizes) || throw(DimensionMismatch("the network takes other inputs"))
    values, before, used = copyto!(Vector{T}(undef, sum(sizes)), input), 0, 0
    for layer in 2:length(sizes)
        inputs, outputs = sizes[layer - 1], sizes[layer]
        copyto!(values, before + inputs + 1, weights, used + inputs * outputs + 1, outputs)
        add_product!(values, before, weights, used, inputs, outputs)
        for j in before + inputs .+ (1:(layer < length(sizes) ? outputs : 0))
            values[j] < 0 && (values[j] = exp(values[j]) - 1)
        end
        before, used = before + inputs, used + (inputs + 1) * outputs
    end
    return values
end

function respond(perceptron::Perceptron, input::Vector)
    return activations(perceptron, input)[(end - last(perceptron.sizes) + 1):end]
end

# As one block, this is some ten times faster than a node for every weight.
function respond(perceptron::Perceptron{Float64}, input::Vector{Traced})
    values, live = activations(perceptron, primals(input)), findfirst(x -> x.node > 1, input)
    results = @view values[(end - last(perceptron.sizes) + 1):end]
    isnothing(live) && return map(Traced, results)
    tape, given = TAPES[input[live].tape], copy(input)
    position = tape.length
    outputs = [input!(tape, value) for value in results]
    function block()
        by_weight = get!(() -> zero(perceptron.weights), tape.by_weight, perceptron)
        slopes = zero(values)
        for (j, output) in enumerate(outputs)
            slopes[end - length(outputs) + j] = slope_at(output)
        end
        propagate_back!(slopes, by_weight, perceptron, values)
        foreach(i -> seed!(given[i], slopes[i]), eachindex(given))
    end
    push!(tape.blocks, (position, block))
    return copy(outputs)
end

"From the `slopes` by the output, fill in those by all other `values`, and add those by the weights."
function propagate_back!(slopes, by_weight, perceptron::Perceptron, values::Vector{Float64})
    (; sizes, weights) = perceptron
    after, used = length(values) - last(sizes), length(weights)
    for layer in length(sizes):-1:2
        inputs, outputs = sizes[layer - 1], sizes[layer]
        before, used = after - inputs, used - (inputs + 1) * outputs
        for j in 1:outputs
            by_weight[used + inputs * outputs + j] += slopes[after + j]
        end
        @inbounds for i in 1:inputs
            x, column, sums = values[before + i], used + (i - 1) * outputs, (0.0, 0.0, 0.0, 0.0)
            for j in 0:4:(outputs - 4)
                given, own = four(slopes, after + j), four(by_weight, column + j)
                sums = muladd.(four(weights, column + j), given, sums)
                put_four!(by_weight, column + j, muladd.(x, given, own))
            end
            total = sum(sums)
            for j in (outputs - outputs % 4 + 1):outputs
                total += weights[column + j] * slopes[after + j]
                by_weight[column + j] += x * slopes[after + j]
            end
            slopes[before + i] = layer > 2 && x < 0 ? total * (x + 1) : total
        end
        after = before
    end
end
