# Reverse-mode differentiation. Arithmetic on `Traced` numbers writes each result's arguments and
# slopes on a tape. One sweep back gives the derivatives of an output by every input.

struct Operation
    first::Int32
    second::Int32
    by_first::Float64
    by_second::Float64
end

"""
Node 1 stands for every constant. A block is a function that takes the place of many operations: it
runs when a sweep comes to its position, and keeps the derivatives by its own weights in `by_weight`.
"""
mutable struct Tape
    const operations::Vector{Operation}
    const slopes::Vector{Float64}
    const blocks::Vector{Tuple{Int, Function}}
    const by_weight::IdDict{Any, Vector{Float64}}
    const number::Int32
    length::Int
end

"Numbers refer to their tape by its position here. As plain bits they are several times faster."
const TAPES = Vector{Tape}(undef, 1024)
const TAPES_IN_USE, TAPE_LOCK = falses(length(TAPES)), ReentrantLock()

function with_tape(use::F) where {F}
    number = @lock TAPE_LOCK (
        free = findfirst(!, TAPES_IN_USE)::Int;
        TAPES_IN_USE[free] = true;
        free
    )
    tape = TAPES[number] = Tape([Operation(1, 1, 0, 0)], [0.0], [], IdDict(), number, 1)
    try
        return use(tape)
    finally
        TAPES[number] = Tape([], [], [], IdDict(), number, 0)
        @lock TAPE_LOCK TAPES_IN_USE[number] = false
    end
end

struct Traced <: Tracked
    value::Float64
    node::Int32
    tape::Int32 # 0 for a constant
end

Traced(x::Real) = Traced(Float64(x), 1, 0)
Traced(x::Traced) = x
Base.promote_rule(::Type{Traced}, ::Type{<:Real}) = Traced

@inline function record!(tape::Tape, value::Float64, operation::Operation)
    node = tape.length += 1
    node > length(tape.slopes) && lengthen!(tape)
    @inbounds tape.operations[node], tape.slopes[node] = operation, 0.0
    return Traced(value, node % Int32, tape.number)
end

@noinline function lengthen!(tape::Tape)
    tape.length < 2^27 || error("the model is too large for reverse-mode differentiation")
    resize!(tape.operations, 2tape.length), resize!(tape.slopes, 2tape.length)
end

input!(tape::Tape, value::Float64) = record!(tape, value, Operation(1, 1, 0, 0))

"`x` with inputs at the positions `wrt`, and constants elsewhere."
function inputs!(tape::Tape, x::Vector{Float64}, wrt)
    numbers = map(Traced, x)
    foreach(i -> numbers[i] = input!(tape, x[i]), wrt)
    return numbers
end

@inline function chain(value, slope, x::Traced)
    return x.node == 1 ?
        Traced(value) :
        record!(@inbounds(TAPES[x.tape]), value, Operation(x.node, 1, slope, 0))
end

@inline function chain(value, da, a::Traced, db, b::Traced)
    a.node == b.node == 1 && return Traced(value)
    return record!(@inbounds(TAPES[max(a.tape, b.tape)]), value, Operation(a.node, b.node, da, db))
end

seed!(x::Traced, slope::Float64) = x.node == 1 || (TAPES[x.tape].slopes[x.node] += slope; true)
slope_at(x::Traced) = x.node == 1 ? 0.0 : TAPES[x.tape].slopes[x.node]

"Pass the slopes of all nodes after `mark` on to their arguments."
function sweep!(tape::Tape, mark::Int = 1)
    last = tape.length
    for (position, block) in Iterators.reverse(tape.blocks)
        position < mark && break
        sweep_operations!(tape, last, position)
        block()
        last = position
    end
    sweep_operations!(tape, last, mark)
end

function sweep_operations!(tape::Tape, last::Int, mark::Int)
    (; operations, slopes) = tape
    @inbounds for node in last:-1:(mark + 1)
        slope, operation = slopes[node], operations[node]
        iszero(slope) && continue
        slopes[operation.first] += slope * operation.by_first
        slopes[operation.second] += slope * operation.by_second
    end
end

"Forget the nodes after `mark`. The others keep their slopes."
function rewind!(tape::Tape, mark::Int)
    tape.length = mark
    while !isempty(tape.blocks) && first(last(tape.blocks)) >= mark
        pop!(tape.blocks)
    end
end

"""
Call `use` with the vector `y = f(x)`, and with a function from weights `w` to the gradient of
`w ⋅ y` by `x`. Positions outside `wrt` get 0.
"""
function pullback(use, f, x::Vector{Float64}, wrt = eachindex(x))
    return with_tape() do tape
        inputs = inputs!(tape, x, wrt)
        outputs = collect(Traced, f(inputs))
        function back(weights)
            fill!(tape.slopes, 0.0)
            foreach(seed!, outputs, weights)
            sweep!(tape)
            return map(slope_at, inputs)
        end
        return use(primals(outputs), back)
    end
end

"""
    gradient(f, x)

The exact gradient of a function from a vector to a number, by reverse mode. It takes some ten times
as long as `f`, however long `x` is.
"""
function gradient(f, x::AbstractVector)
    return pullback((_, back) -> back([1.0]), inputs -> [f(inputs)], collect(Float64, x))
end
