# An episode's percentiles in constant memory. A bin is a float's exponent and first six bits, which
# is at most 1.6% wide.

struct LatencyCounts
    bins::Vector{Int32}
end

const DROPPED_BITS, SHORTEST, LONGEST = 46, 0x1.0p-17, 0x1.0p17

bin_of(seconds::Float64) = (reinterpret(Int, seconds) - reinterpret(Int, SHORTEST)) >>
    DROPPED_BITS +
    1
lower_edge(bin::Int) = reinterpret(Float64, reinterpret(Int, SHORTEST) + (bin - 1) << DROPPED_BITS)

LatencyCounts() = LatencyCounts(zeros(Int32, bin_of(LONGEST)))

@inline function note!(counts::LatencyCounts, seconds::Float64)
    bin = bin_of(clamp(seconds, SHORTEST, LONGEST))
    counts.bins[bin] += counts.bins[bin] < typemax(Int32)
end

"NaN if nothing was noted."
function percentile(counts::LatencyCounts, level::Float64)
    left = level * sum(counts.bins)
    for (bin, count) in enumerate(counts.bins)
        count > 0 &&
            left <= count &&
            return lower_edge(bin) + left / count * (lower_edge(bin + 1) - lower_edge(bin))
        left -= count
    end
    return NaN
end
