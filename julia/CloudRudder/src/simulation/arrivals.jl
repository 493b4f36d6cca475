"""
    Traffic(; times = [], rates = [], gaps = [], clients = 0, think = 0)

When requests arrive. From each of `times` on, the entries get the matching one of `rates`; before
the first they get the setting's rate. Arrivals are Poisson, unless recorded `gaps` between them are
given. Those are repeated, and stretched to give the rate.

With `clients`, the loop is closed instead: each waits for its answer, thinks for an exponential time
with the mean `think`, and asks again.
"""
struct Traffic
    times::Vector{Float64}
    rates::Vector{Float64}
    gaps::Vector{Float64}
    clients::Int
    think::Float64
end

function Traffic(; times = Float64[], rates = Float64[], gaps = Float64[], clients = 0, think = 0.0)
    length(times) == length(rates) || throw(DimensionMismatch("every time needs a rate"))
    isempty(gaps) || sum(gaps) > 0 || throw(ArgumentError("the gaps must not all be 0"))
    return Traffic(times, rates, gaps, clients, think)
end

mutable struct Arrivals
    const traffic::Traffic
    const stream::Stream
    const entry_share::Float64 # of all arrivals
    const gap_scale::Float64
    rate::Float64
    piece::Int
    gap::Int
    thinking::Int # of the clients
end

function Arrivals(traffic::Traffic, seeds::Stream, rate::Float64, entry_share::Float64)
    stream, count = Stream(bits!(seeds)), length(traffic.gaps)
    start = position_at(uniform!(stream), count)
    gap_scale = count / sum(traffic.gaps)
    return Arrivals(traffic, stream, entry_share, gap_scale, rate, 1, start, traffic.clients)
end

"The time of the arrival after the one at `now`, or `Inf` if the rate stays 0."
@inline function next_arrival!(arrivals::Arrivals, now::Float64)
    (; times, rates, gaps, clients) = arrivals.traffic
    clients > 0 && return next_client!(arrivals, now)
    if isempty(gaps)
        due = exponential!(arrivals.stream)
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

"Thinking has no memory, so this is drawn again whenever the number that think changes."
@noinline function next_client!(arrivals::Arrivals, now::Float64)
    (; stream, traffic, entry_share, thinking) = arrivals
    return thinking > 0 ? now + exponential!(stream) * entry_share * traffic.think / thinking : Inf
end
