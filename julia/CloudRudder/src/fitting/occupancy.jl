# Work recovered from response times under processor sharing. With n(t) intervals open on k cores,
# the work done in [a, d] is
#
#     s = ∫ₐᵈ min(1, k / n(t)) dt = V(d) - V(a),
#
# where V is that integral from the start: a running sum over the sorted events.

"""
    Occupancy(starts, stops)

The intervals in which requests computed on one replica, over all of its endpoints.
"""
struct Occupancy
    gaps::Vector{Float64}    # from each event to the next
    open::Vector{Int}        # intervals open during that gap
    first_event::Vector{Int} # by interval
    last_event::Vector{Int}
end

function Occupancy(starts::AbstractVector{<:Real}, stops::AbstractVector{<:Real})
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
    return Occupancy(gaps, open, first_event, last_event)
end

"How many requests each interval found on arrival, itself included."
function seen_on_arrival(occupancy::Occupancy)
    return [1.0 + get(occupancy.open, event - 1, 0) for event in occupancy.first_event]
end

"""
    recover_work(occupancy, cores)

The seconds of one core that each interval needed, if the replica has this many `cores`.
"""
function recover_work(occupancy::Occupancy, cores::Real)
    (; gaps, open, first_event, last_event) = occupancy
    progress = zeros(length(gaps))
    for event in 2:length(gaps)
        speed = min(1.0, cores / max(open[event - 1], 1))
        progress[event] = progress[event - 1] + speed * gaps[event - 1]
    end
    return [
        max(progress[last] - progress[first], 0.0)
        for (first, last) in zip(first_event, last_event)
    ]
end
