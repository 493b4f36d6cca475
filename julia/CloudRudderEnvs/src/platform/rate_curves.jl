# A rate that changes in steps, such as a bandwidth or a rate of arrivals.

"By `times[k]`, it has summed to `totals[k]`. Both begin with 0, and then it wraps around."
Base.@kwdef struct RateCurve
    times::Vector{Float64} = [0, 1]
    totals::Vector{Float64} = [0, 1]
end

lap(curve::RateCurve) = last(curve.times)
piece_at((; times)::RateCurve, time::Float64) = clamp(
    searchsortedlast(times, time),
    1,
    length(times) - 1,
)
rate_in((; times, totals)::RateCurve, k::Int) = (totals[k + 1] - totals[k]) /
    (times[k + 1] - times[k])
rate_at(curve::RateCurve, time::Float64) = rate_in(curve, piece_at(curve, mod(time, lap(curve))))

"How long it takes from `time` to sum to `amount`. Whole laps are skipped, so a low rate is no slower."
function time_for(curve::RateCurve, time::Float64, amount::Float64)
    (; times, totals), position = curve, time < lap(curve) ? time : mod(time, lap(curve))
    first = piece_at(curve, position)
    goal = totals[first] + (position - times[first]) * rate_in(curve, first) + amount
    laps = ceil(goal / last(totals)) - 1
    goal = clamp(goal - laps * last(totals), floatmin(), last(totals))
    k = searchsortedfirst(totals, goal)
    return max(
        laps * lap(curve) + times[k] - (totals[k] - goal) / rate_in(curve, k - 1) - position,
        0.0,
    )
end
