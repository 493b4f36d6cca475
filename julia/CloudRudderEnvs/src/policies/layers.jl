# Small dense networks in single precision, with gradients by a tape.
#
#     y = leaky(W x + b),    leaky(v) = max(v, leak × v)
#
# All signals lie in one vector and all weights in another. A signal is named by the number of values
# before it.

"Its W, by columns, and then its b follow `before` weights."
struct Layer
    inputs::Int
    outputs::Int
    before::Int
    leak::Float32
end

weight_count(layer::Layer) = layer.before + (layer.inputs + 1) * layer.outputs

"Add layers of these widths to all of a network's. Gives the new ones. The last has a leak of its own."
function stack!(layers::Vector{Layer}, widths::Vector{Int}, leak, last_leak = leak)
    for k in 2:length(widths)
        before = isempty(layers) ? 0 : weight_count(last(layers))
        push!(
            layers,
            Layer(widths[k - 1], widths[k], before, k < length(widths) ? leak : last_leak),
        )
    end
    return layers[(end - length(widths) + 2):end]
end

"Glorot's weights and no biases. A single score starts near 0."
function first_weights(layers::Vector{Layer}, random::Stream)
    weights = zeros(Float32, weight_count(last(layers)))
    for (; inputs, outputs, before) in layers
        reach = sqrt(6 / (inputs + outputs)) * (outputs == 1 ? 0.1 : 1.0)
        foreach(k -> weights[before + k] = reach * (2uniform!(random) - 1), 1:(inputs * outputs))
    end
    return weights
end

@enum Operation DENSE SUM SQUASH

"For a sum or a squash, only the layer's `outputs` count."
struct Entry
    operation::Operation
    layer::Layer
    from::Int
    to::Int
end

mutable struct Tape
    const weights::Vector{Float32}
    const transposed::Vector{Float32} # each W by rows
    const values::Vector{Float32}
    const slopes::Vector{Float32}
    const entries::Vector{Entry}
    used::Int
end

function Tape(layers::Vector{Layer}, weights::Vector{Float32})
    length(weights) == weight_count(last(layers)) ||
        throw(Queueing.ExtensionError(
            "The policy's weights do not fit its layers. Train it again.",
        ))
    transposed = zero(weights)
    for (; inputs, outputs, before) in layers, i in 1:inputs, j in 1:outputs
        transposed[before + (j - 1) * inputs + i] = weights[before + (i - 1) * outputs + j]
    end
    return Tape(weights, transposed, Float32[], Float32[], Entry[], 0)
end

rewind!(tape::Tape) = (tape.used = 0; empty!(tape.entries); tape)

@inline function signal!(tape::Tape, width::Int)
    before = tape.used
    (tape.used += width) > length(tape.values) && resize!(tape.values, 2tape.used)
    return before
end

@inline function zero_signal!(tape::Tape, width::Int)
    before = signal!(tape, width)
    foreach(k -> @inbounds(tape.values[before + k] = 0), 1:width)
    return before
end

# Tuples of a fixed length become vector instructions, as in CloudRudder's `perceptron.jl`.
@inline lanes(values::Vector{Float32}, before::Int, n::Val) = ntuple(
    k -> @inbounds(values[before + k]),
    n,
)
@inline put_lanes!(values::Vector{Float32}, before::Int, new::NTuple{N}) where {N} = ntuple(
    k -> @inbounds(values[before + k] = new[k]),
    Val(N),
)

"Calls `work(Val(n), before)` for blocks that cover `count` places."
@inline function in_blocks(work::F, count::Int) where {F}
    done = 0
    while count - done >= 32
        @inline work(Val(32), done)
        done += 32
    end
    count - done >= 16 && (@inline work(Val(16), done); done += 16)
    count - done >= 8 && (@inline work(Val(8), done); done += 8)
    foreach(before -> @inline(work(Val(1), before)), done:(count - 1))
end

"`sums` plus a block of rows of M x. M has `rows` in each column, and the block follows `used`."
@inline function product(
    sums::NTuple{N},
    matrix,
    used::Int,
    rows::Int,
    x,
    from::Int,
    count::Int,
) where {N}
    for i in 1:count
        factor, column = @inbounds(x[from + i]), lanes(matrix, used + (i - 1) * rows, Val(N))
        sums = let sums = sums
            ntuple(k -> muladd(column[k], factor, sums[k]), Val(N))
        end
    end
    return sums
end

"Send a signal through layers. Gives what comes out."
function through!(tape::Tape, layers::Vector{Layer}, from::Int)
    (; weights, values) = tape
    for layer in layers
        (; inputs, outputs, before, leak), to, source = layer, signal!(tape, layer.outputs), from
        in_blocks(outputs) do n, j
            biases = lanes(weights, before + inputs * outputs + j, n)
            sums = product(biases, weights, before + j, outputs, values, source, inputs)
            put_lanes!(values, to + j, ntuple(k -> ifelse(sums[k] > 0, sums[k], leak * sums[k]), n))
        end
        push!(tape.entries, Entry(DENSE, layer, from, to))
        from = to
    end
    return from
end

"Add a signal to one that nothing has read yet."
@inline function sum_into!(tape::Tape, to::Int, from::Int, width::Int)
    (; values) = tape
    foreach(k -> @inbounds(values[to + k] += values[from + k]), 1:width)
    push!(tape.entries, Entry(SUM, Layer(0, width, 0, 0), from, to))
end

"Write v / √(1 + |v|), which tames sums over many terms."
@inline function squash_into!(tape::Tape, to::Int, from::Int, width::Int)
    (; values) = tape
    @inbounds @simd ivdep for k in 1:width
        values[to + k] = values[from + k] / @fastmath(sqrt(1 + abs(values[from + k])))
    end
    push!(tape.entries, Entry(SQUASH, Layer(0, width, 0, 0), from, to))
end

"All slopes become 0. Set those of the results, and then call [`pull_back!`](@ref)."
clear_slopes!(tape::Tape) = fill!(resize!(tape.slopes, tape.used), 0)

"Add the slopes by the weights to `gradient`."
function pull_back!(gradient::Vector{Float32}, tape::Tape)
    (; values, slopes) = tape
    for (; operation, layer, from, to) in Iterators.reverse(tape.entries)
        if operation == DENSE
            pull_back!(gradient, tape, layer, from, to)
        elseif operation == SUM
            foreach(k -> @inbounds(slopes[from + k] += slopes[to + k]), 1:layer.outputs)
        else
            @inbounds @simd ivdep for k in 1:layer.outputs
                size = 1 + abs(values[from + k])
                slopes[from + k] += slopes[to + k] * (1 + size) / (2size * @fastmath(sqrt(size)))
            end
        end
    end
end

function pull_back!(gradient, tape::Tape, layer::Layer, from::Int, to::Int)
    (; values, slopes, transposed), (; inputs, outputs, before, leak) = tape, layer
    in_blocks(outputs) do n, j
        given, results = lanes(slopes, to + j, n), lanes(values, to + j, n)
        own = ntuple(k -> ifelse(results[k] > 0, given[k], leak * given[k]), n)
        put_lanes!(slopes, to + j, own)
        for i in 1:(inputs + 1)
            factor, used = i > inputs ? 1.0f0 : @inbounds(values[from + i]),
                before + (i - 1) * outputs + j
            sums = lanes(gradient, used, n)
            put_lanes!(gradient, used, ntuple(k -> muladd(own[k], factor, sums[k]), n))
        end
    end
    in_blocks(inputs) do n, i
        sums = lanes(slopes, from + i, n)
        put_lanes!(
            slopes,
            from + i,
            product(sums, transposed, before + i, inputs, slopes, to, outputs),
        )
    end
end

"Turn scores into chances."
function softmax!(scores::Vector{Float64})
    scores .= exp.(scores .- maximum(scores))
    return scores ./= sum(scores)
end
