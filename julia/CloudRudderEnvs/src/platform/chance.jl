# Random numbers, beyond those of CloudRudder's `streams.jl`.

"Neighbouring seeds give unrelated streams."
seeded(seed::Integer) = Stream(bits!(Stream(seed % UInt64)))

"A whole number from `low` to `high`."
@inline between!(random::Stream, low::Int, high::Int) = low -
    1 +
    position_at(uniform!(random), high - low + 1)
