# Random numbers. Every visit carries a stream of its own, seeded by its caller's. Two runs with one
# seed therefore give each request the same luck whatever their settings, and differ by much less
# noise than either has. The generator is Wang Yi's wyrand.

mutable struct Stream <: Random.AbstractRNG
    state::UInt64
end

@inline function bits!(stream::Stream)
    state = stream.state += 0xa0761d6478bd642f
    product = widemul(state, state ⊻ 0xe7037ed1a0b428db)
    return (product >> 64) % UInt64 ⊻ product % UInt64
end

Random.rand(stream::Stream, ::Random.SamplerType{UInt64}) = bits!(stream)
Random.rng_native_52(::Stream) = UInt64

"Strictly between 0 and 1."
@inline uniform!(stream::Stream) = ((bits!(stream) >> 12) % Int64 + 0.5) * 0x1.0p-52
@inline position_at(fraction::Float64, count::Int) = unsafe_trunc(Int, fraction * count) + 1

# Exponential times by Marsaglia and Tsang's ziggurat: the density is cut into strips of equal area.
# `randexp` gives the same numbers, but by a call, which spills every register of the event loop.
const STRIPS, TAIL_START = 256, 7.69711747013105
const STRIP_EDGES = let area = (1 + TAIL_START) * exp(-TAIL_START), edges = fill(TAIL_START, STRIPS)
    for i in (STRIPS - 1):-1:2
        edges[i] = -log(area / edges[i + 1] + exp(-edges[i + 1]))
    end
    setindex!(edges, 0.0, 1)
end
"The width for each unit of 52 random bits, and the bits up to which it lies under the density."
const STRIP_TABLE = ntuple(STRIPS) do i
    width, inside = i == 1 ? (1 + TAIL_START, TAIL_START) : (STRIP_EDGES[i], STRIP_EDGES[i - 1])
    return width * 0x1.0p-52, floor(Int, inside / width * 0x1.0p52)
end

@inline function exponential!(stream::Stream)
    bits = (bits!(stream) & 0x000fffffffffffff) % Int
    width, inside = @inbounds STRIP_TABLE[bits & (STRIPS - 1) + 1]
    return bits < inside ? bits * width : beyond_strip!(stream, bits & (STRIPS - 1), bits * width)
end

@noinline function beyond_strip!(stream::Stream, strip::Int, x::Float64)
    strip == 0 && return TAIL_START - log1p(-rand(stream))
    high, low = exp(-STRIP_EDGES[strip]), exp(-STRIP_EDGES[strip + 1])
    return low + (high - low) * rand(stream) < exp(-x) ? x : exponential!(stream)
end

@inline function draw!(stream::Stream, time::Coxian)
    (; means, advance) = time
    total = @inbounds means[1] * exponential!(stream)
    @inbounds for i in eachindex(advance)
        advance[i] == 1 || uniform!(stream) < advance[i] || break
        total += means[i + 1] * exponential!(stream)
    end
    return total
end

"An index drawn from these probabilities."
@inline function pick!(stream::Stream, chances::Vector{Float64})
    left, index = uniform!(stream), 1
    @inbounds for i in 1:(length(chances) - 1)
        left -= chances[i]
        index += left >= 0
    end
    return index
end

"Walks through recorded values in blocks, which keeps the correlation between neighbours."
mutable struct Cursor
    const stream::Stream
    const count::Int
    position::Int
    left::Int
end

Cursor(seeds::Stream, count::Int) = Cursor(Stream(bits!(seeds)), count, 0, 0)

const LONGEST_BLOCK = 500

@inline function next_position!(cursor::Cursor)
    if cursor.left == 0
        # Going round and round a short record would be more regular than the real thing.
        cursor.left = clamp(cursor.count ÷ 20, 1, LONGEST_BLOCK)
        cursor.position = position_at(uniform!(cursor.stream), cursor.count)
    end
    cursor.left -= 1
    return cursor.position = cursor.position == cursor.count ? 1 : cursor.position + 1
end
