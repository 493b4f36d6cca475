# Random numbers. Every visit carries a stream of its own, seeded by its caller's. Two runs with one
# seed therefore give each request the same luck whatever their settings, and differ by much less
# noise than either has. The generator is SplitMix64 (Steele, Lea and Flood, 2014).

mutable struct Stream
    state::UInt64
end

@inline function bits!(stream::Stream)
    z = stream.state += 0x9e3779b97f4a7c15
    z = (z ⊻ (z >> 30)) * 0xbf58476d1ce4e5b9
    z = (z ⊻ (z >> 27)) * 0x94d049bb133111eb
    return z ⊻ (z >> 31)
end

"Strictly between 0 and 1."
@inline uniform!(stream::Stream) = ((bits!(stream) >> 12) % Int64 + 0.5) * 0x1.0p-52
@inline position_at(fraction::Float64, count::Int) = unsafe_trunc(Int, fraction * count) + 1

@inline function draw!(stream::Stream, time::Coxian)
    (; rates, advance) = time
    total, product = 0.0, 1.0
    @inbounds for i in eachindex(rates)
        product *= uniform!(stream)
        goes_on = i < length(rates) && (advance[i] == 1 || uniform!(stream) < advance[i])
        # Phases with one rate share a logarithm.
        goes_on && rates[i + 1] == rates[i] && product > 1.0e-250 && continue
        total -= log(product) / rates[i]
        goes_on || break
        product = 1.0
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

const LONGEST_BLOCK = 50

@inline function next_position!(cursor::Cursor)
    if cursor.left == 0
        # Going round and round a short record would be more regular than the real thing.
        cursor.left = clamp(cursor.count ÷ 40, 1, LONGEST_BLOCK)
        cursor.position = position_at(uniform!(cursor.stream), cursor.count)
    end
    cursor.left -= 1
    return cursor.position = cursor.position == cursor.count ? 1 : cursor.position + 1
end
