# Dense layers for many columns at once, in single precision:  Y = activation(W X + b).
#
# The way forward and both gradients are one product, C = start + A B, whose columns lie in vector
# registers. So a layer's outputs are padded to whole registers, with weights that stay 0.

"A matrix within a vector. Column j begins after `before + (j - 1) * across` values."
struct Strided
    values::Vector{Float32}
    before::Int
    across::Int
end

@inline place(matrix::Strided, row::Int, column::Int) = matrix.before +
    row +
    (column - 1) * matrix.across

"The registers down and the columns across that a block of sums takes. It has 32 registers, or 16."
const BLOCK_HEIGHT, BLOCK_WIDTH = Thermal.HAS_AVX512 ? (4, 6) : (2, 6)

"A product of `depth` terms. B's rows are `down` apart, so that it may be transposed."
struct Product
    c::Strided
    start::Strided
    a::Strided
    b::Strided
    down::Int
    depth::Int
end

@generated function multiply_block!(
    product::Product,
    row::Int,
    column::Int,
    ::Val{M},
    ::Val{N},
) where {M, N}
    return quote
        (; c, start, a, b, down, depth) = product
        @nexprs $N j -> @nexprs $M m -> begin
            sum_m_j = load(
                Floats,
                start.values,
                place(start, row + (m - 1) * LANES, column + j - 1),
            )
        end
        for k in 1:depth
            @nexprs $M m -> a_m = load(Floats, a.values, place(a, row + (m - 1) * LANES, k))
            @nexprs $N j -> begin
                factor = Floats(@inbounds b.values[place(b, 1 + (k - 1) * down, column + j - 1)])
                @nexprs $M m -> sum_m_j = muladd(a_m, factor, sum_m_j)
            end
        end
        @nexprs $N j -> @nexprs $M m -> begin
            store!(c.values, place(c, row + (m - 1) * LANES, column + j - 1), sum_m_j)
        end
        return
    end
end

function multiply_rows!(product::Product, row::Int, columns::Int, height::Val)
    column = 1
    while columns - column >= BLOCK_WIDTH - 1
        multiply_block!(product, row, column, height, Val(BLOCK_WIDTH))
        column += BLOCK_WIDTH
    end
    foreach(own -> multiply_block!(product, row, own, height, Val(2)), column:2:(columns - 1))
    isodd(columns) && multiply_block!(product, row, columns, height, Val(1))
    return
end

function multiply!(product::Product, rows::Int, columns::Int)
    whole = rows - rows % (BLOCK_HEIGHT * LANES)
    foreach(
        row -> multiply_rows!(product, row, columns, Val(BLOCK_HEIGHT)),
        1:(BLOCK_HEIGHT * LANES):whole,
    )
    foreach(row -> multiply_rows!(product, row, columns, Val(1)), (whole + 1):LANES:rows)
end

padded(width::Int) = LANES * cld(width, LANES)

"Layer k has `widths[k]` inputs. Its W and then its b follow `before[k]` weights."
struct Stack
    widths::Vector{Int}
    before::Vector{Int}
    activation::Symbol
end

function Stack(widths::Vector{Int}, activation::Symbol)
    sizes = (widths[1:(end - 1)] .+ 1) .* padded.(widths[2:end])
    return Stack(widths, [0; cumsum(sizes)], activation)
end

depth(stack::Stack) = length(stack.widths) - 1

"The layer's W and b as the columns of one matrix, without the padding."
function layer_of(weights::Vector{Float32}, stack::Stack, k::Int)
    own = view(weights, (stack.before[k] + 1):stack.before[k + 1])
    return view(reshape(own, :, stack.widths[k] + 1), 1:stack.widths[k + 1], :)
end

"What a pass over so many columns works in: the inputs and each layer's outputs, and their slopes."
struct Signals
    values::Vector{Strided}
    slopes::Vector{Strided}
    ones::Strided
    zeros::Strided
end

function Signals(stack::Stack, columns::Int)
    heights = [first(stack.widths); padded.(stack.widths[2:end])]
    tables() = [Strided(zeros(Float32, height * columns), 0, height) for height in heights]
    constant(value, count) = Strided(fill(Float32(value), count), 0, 0)
    return Signals(tables(), tables(), constant(1, columns), constant(0, maximum(heights)))
end

const TANH_ABOVE = Floats.((13749310575, 1964187225, 64324260, 675675, 2145, 1))
const TANH_BELOW = Floats.((13749310575, 6547290750, 413513100, 7567560, 45045, 66))

"Lambert's continued fraction, cut off where it is within 1e-6."
@inline function fast_tanh(value::Floats)
    above_least(x) = Thermal.larger(Floats(-7.5), x)
    x = Floats(0) - above_least(Floats(0) - above_least(value))
    above = evalpoly(x * x, TANH_ABOVE)
    below = evalpoly(x * x, TANH_BELOW)
    return x * above / below
end

@inline function each_value!(
    work::F,
    out::Vector{Float32},
    other::Vector{Float32},
    count::Int,
) where {F}
    @inbounds @simd ivdep for i in 1:count
        out[i] = @inline work(out[i], other[i])
    end
end

function activate!(values::Vector{Float32}, count::Int, activation::Symbol)
    if activation == :tanh
        for i in 1:LANES:count
            store!(values, i, fast_tanh(load(Floats, values, i)))
        end
        return
    end
    activation == :relu &&
        return each_value!((x, _) -> ifelse(x < 0, 0.0f0, x), values, values, count)
    return each_value!((x, _) -> x > 0 ? x : expm1(x), values, values, count)
end

"From the slopes by a layer's activated `values` to those by its sums."
function deactivate!(
    slopes::Vector{Float32},
    values::Vector{Float32},
    count::Int,
    activation::Symbol,
)
    activation == :tanh &&
        return each_value!((slope, y) -> slope * (1 - y^2), slopes, values, count)
    activation == :relu &&
        return each_value!((slope, y) -> ifelse(y > 0, slope, 0.0f0), slopes, values, count)
    return each_value!((slope, y) -> ifelse(y > 0, slope, slope * (y + 1)), slopes, values, count)
end

"From the first signal to the last, which it gives."
function forward!(signals::Signals, stack::Stack, weights::Vector{Float32}, columns::Int)
    for k in 1:depth(stack)
        x, y, inputs = signals.values[k], signals.values[k + 1], stack.widths[k]
        w = Strided(weights, stack.before[k], y.across)
        biases = Strided(weights, place(w, 0, inputs + 1), 0)
        multiply!(Product(y, biases, w, x, 1, inputs), y.across, columns)
        k < depth(stack) && activate!(y.values, y.across * columns, stack.activation)
    end
    return last(signals.values)
end

"Each W but the first by rows, which is how the way back reads it."
function transposed_weights(stack::Stack)
    heights = padded.(stack.widths)
    return [
        Strided(zeros(Float32, heights[k] * stack.widths[k + 1]), 0, heights[k])
        for k in 2:depth(stack)
    ]
end

function transpose_weights!(transposed::Vector{Strided}, stack::Stack, weights::Vector{Float32})
    for (k, by_rows) in zip(2:depth(stack), transposed)
        w = Strided(weights, stack.before[k], padded(stack.widths[k + 1]))
        @inbounds for input in 1:stack.widths[k], output in 1:stack.widths[k + 1]
            by_rows.values[place(by_rows, input, output)] = weights[place(w, output, input)]
        end
    end
end

"Given the slopes by the last signal, add those by the weights to `gradient`."
function backward!(
    gradient::Vector{Float32},
    signals::Signals,
    stack::Stack,
    transposed::Vector{Strided},
    columns::Int,
)
    for k in depth(stack):-1:1
        x, by_y, inputs = signals.values[k], signals.slopes[k + 1], stack.widths[k]
        by_w = Strided(gradient, stack.before[k], by_y.across)
        by_b = Strided(gradient, place(by_w, 0, inputs + 1), 0)
        multiply!(
            Product(by_w, by_w, by_y, Strided(x.values, 0, 1), x.across, columns),
            by_y.across,
            inputs,
        )
        multiply!(Product(by_b, by_b, by_y, signals.ones, 1, columns), by_y.across, 1)
        k == 1 && return
        by_x = signals.slopes[k]
        multiply!(
            Product(by_x, signals.zeros, transposed[k - 1], by_y, 1, stack.widths[k + 1]),
            x.across,
            columns,
        )
        deactivate!(by_x.values, x.values, x.across * columns, stack.activation)
    end
end
