# What is free of each resource over time. It changes in steps, and all is free after the last.

"Sums of fractions may pass a capacity by rounding alone."
const SLACK = 1 + 1.0e-9

@inline function fits(demand, free)
    enough = true
    @inbounds for resource in eachindex(demand, free)
        enough &= demand[resource] <= free[resource]
    end
    return enough
end

"How many of the `wanted` tasks fit."
@inline function room(demand, free, wanted::Int)
    for resource in eachindex(demand)
        wanted * demand[resource] <= free[resource] ||
            (wanted = floor(Int, free[resource] / demand[resource]))
    end
    return wanted
end

"Packing heuristics prefer a task whose demand points the way of what is free."
@inline alignment(demand, free, capacity) = sum(
    resource -> demand[resource] * free[resource] / capacity[resource]^2,
    eachindex(demand),
)

"Stretch k begins at `times[k]`. `free` has the resources of one stretch after another."
struct Timeline
    times::Vector{Float64}
    free::Vector{Float64}
    resources::Int
end

Timeline(capacity::Vector{Float64}) = Timeline([-Inf], SLACK * capacity, length(capacity))

@inline stretch_at(timeline::Timeline, time) = searchsortedlast(timeline.times, time)
@inline function free_in((; free, resources)::Timeline, stretch::Int)
    return @inbounds view(free, ((stretch - 1) * resources + 1):(stretch * resources))
end

@inline function earliest_fit(timeline::Timeline, demand, duration::Float64, start::Float64)
    (; times), stretch = timeline, stretch_at(timeline, start)
    while stretch < length(times) && times[stretch] < start + duration
        fits(demand, free_in(timeline, stretch)) || (start = times[stretch + 1])
        stretch += 1
    end
    return start
end

"Whether it fits in all that is remembered, up to the time `finish`."
@inline function fits_until(timeline::Timeline, demand, finish::Float64)
    for (stretch, time) in enumerate(timeline.times)
        time < finish || break
        fits(demand, free_in(timeline, stretch)) || return false
    end
    return true
end

"Take room for as many of the `wanted` tasks as fit from `start` on, and at least one. Gives how many."
function reserve!(timeline::Timeline, demand, duration::Float64, start::Float64, wanted::Int = 1)
    stretches = split_at!(timeline, start):(split_at!(timeline, start + duration) - 1)
    for stretch in stretches
        wanted > 1 && (wanted = max(room(demand, free_in(timeline, stretch), wanted), 1))
    end
    for stretch in stretches, resource in eachindex(demand)
        free_in(timeline, stretch)[resource] -= wanted * demand[resource]
    end
    return wanted
end

"Gives the stretch that begins at this time."
function split_at!(timeline::Timeline, time::Float64)
    (; times, free, resources), stretch = timeline, stretch_at(timeline, time)
    times[stretch] == time && return stretch
    repeat_part!(times, stretch, 1)
    repeat_part!(free, stretch, resources)
    times[stretch + 1] = time
    return stretch + 1
end

function repeat_part!(values::Vector{Float64}, part::Int, size::Int)
    first, count = (part - 1) * size + 1, length(values)
    copyto!(resize!(values, count + size), first + size, values, first, count - first + 1)
end

function forget_before!(timeline::Timeline, time::Float64)
    (; times, free, resources), gone = timeline, stretch_at(timeline, time) - 1
    gone == 0 && return
    for (values, count) in ((times, gone), (free, gone * resources))
        kept = length(values) - count
        resize!(copyto!(values, 1, values, count + 1, kept), kept)
    end
end

function clear!(timeline::Timeline)
    forget_before!(timeline, Inf)
    timeline.times[1] = -Inf
end

"Let time run the other way, so that an earliest fit is a latest one."
function mirror!(timeline::Timeline)
    (; times, free) = timeline
    reverse!(times, 2, length(times))
    times[2:end] .*= -1
    reverse!(free)
    foreach(stretch -> reverse!(free_in(timeline, stretch)), eachindex(times))
end
