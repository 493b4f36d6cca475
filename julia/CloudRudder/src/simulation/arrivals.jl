"""
    Traffic(; times = [], rates = [], gaps = [])

When requests arrive. From each of `times` on, the entries get the matching one of `rates`; before
the first they get the setting's rate. Arrivals are Poisson, unless recorded `gaps` between them are
given. Those are repeated, and stretched to give the rate.
"""
struct Traffic
    times::Vector{Float64}
    rates::Vector{Float64}
    gaps::Vector{Float64}
end

function Traffic(; times = Float64[], rates = Float64[], gaps = Float64[])
    length(times) == length(rates) || throw(DimensionMismatch("every time needs a rate"))
    isempty(gaps) || sum(gaps) > 0 || throw(ArgumentError("the gaps must not all be 0"))
    return Traffic(times, rates, gaps)
end

mutable struct Arrivals
    const traffic::Traffic
    const stream::Stream
    const entry_share::Float64 # of all arrivals
    const gap_scale::Float64
    rate::Float64
    piece::Int
    gap::Int
end

function Arrivals(traffic::Traffic, seeds::Stream, rate::Float64, entry_share::Float64)
    stream, count = Stream(bits!(seeds)), length(traffic.gaps)
    start = position_at(uniform!(stream), count)
    return Arrivals(traffic, stream, entry_share, count / sum(traffic.gaps), rate, 1, start)
end

"The time of the arrival after the one at `now`, or `Inf` if the rate stays 0."
@inline function next_arrival!(arrivals::Arrivals, now::Float64)
    (; times, rates, gaps) = arrivals.traffic
    if isempty(gaps)
        due = randexp(arrivals.stream)
    else
        arrivals.gap = arrivals.gap == length(gaps) ? 1 : arrivals.gap + 1
        due = gaps[arrivals.gap] * arrivals.gap_scale
    end
    due *= arrivals.entry_share
    while arrivals.piece <= length(times)
        available = (times[arrivals.piece] - now) * arrivals.rate
        due < available && break
        due, now = due - available, times[arrivals.piece]
        arrivals.rate = rates[arrivals.piece]
        arrivals.piece += 1
    end
    return arrivals.rate > 0 ? now + due * inv(arrivals.rate) : Inf
end
