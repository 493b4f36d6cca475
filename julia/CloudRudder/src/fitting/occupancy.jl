# Work recovered from response times under processor sharing. With n(t) intervals open on k cores,
# the work done in [a, d] is
#
#     s = ∫ₐᵈ min(1, k / n(t)) dt = V(d) - V(a),
#
# where V is that integral from the start: a running sum over the sorted events. A share law takes
# the place of the minimum.

"""
    Occupancy(starts, stops, law = nothing)

The intervals in which requests computed on one replica, over all of its endpoints, and the
[`ShareLaw`](@ref) that the replica follows.
"""
struct Occupancy
    gaps::Vector{Float64}    # from each event to the next
    open::Vector{Int}        # intervals open during that gap
    first_event::Vector{Int} # by interval
    last_event::Vector{Int}
    most::Int # open at once, and at least 1
    law::Any
end

function Occupancy(starts::AbstractVector, stops::AbstractVector, @nospecialize(law = nothing))
    length(starts) == length(stops) && all(i -> starts[i] <= stops[i], eachindex(starts)) ||
        throw(ArgumentError("every interval needs a start and a stop that is not before it"))
    count, times = length(starts), append!(collect(Float64, stops), starts)
    # The sort is stable, so a request that arrives as another leaves does not meet it.
    order = ranking(times)
    gaps, open = zeros(2count), zeros(Int, 2count)
    first_event, last_event = zeros(Int, count), zeros(Int, count)
    present = 0
    for (position, event) in enumerate(order)
        interval = mod1(event, count)
        (event > count ? first_event : last_event)[interval] = position
        starts[interval] < stops[interval] && (present += event > count ? 1 : -1)
        open[position] = present
        position < 2count && (gaps[position] = times[order[position + 1]] - times[event])
    end
    return Occupancy(gaps, open, first_event, last_event, maximum(open; init = 1), law)
end

"The speed of a request, by the number present."
function speeds(occupancy::Occupancy, cores::Float64)
    (; law, most) = occupancy
    isnothing(law) && return [min(1.0, cores / n) for n in 1:most]
    return Float64[invokelatest(exact_share, law, n, cores)::Float64 for n in 1:most]
end

"The work if there was a core for everyone. Without a law, that is the duration."
uncrowded_work(occupancy::Occupancy) = recover_work(occupancy, Float64(occupancy.most))

"How many requests each interval found on arrival, itself included."
function seen_on_arrival(occupancy::Occupancy)
    return [1.0 + get(occupancy.open, event - 1, 0) for event in occupancy.first_event]
end

"""
    recover_work(occupancy, cores)

The seconds of one core that each interval needed, if the replica has this many `cores`.
"""
function recover_work(occupancy::Occupancy, cores::Real, gaps::Vector{Float64} = occupancy.gaps)
    (; open, first_event, last_event) = occupancy
    progress, by_count = zeros(length(gaps)), speeds(occupancy, Float64(cores))
    for event in 2:length(gaps)
        speed = by_count[max(open[event - 1], 1)]
        progress[event] = progress[event - 1] + speed * gaps[event - 1]
    end
    return [
        max(progress[last] - progress[first], 0.0)
        for (first, last) in zip(first_event, last_event)
    ]
end
