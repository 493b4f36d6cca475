# A run from its warm-up to its end, and its means.

"Means over the measured time."
@kwdef struct Averages
    requests::Int
    seconds::Float64
    in_transit::Float64
    timeouts::Float64 # a second
    has_tipped::Bool
    in_flight::Vector{Float64} = Float64[] # by replica
    busy_cores::Vector{Float64} = Float64[]
    rate::Vector{Float64} = Float64[]
    busy_slots::Vector{Float64} = Float64[] # by semaphore
    waiting::Vector{Float64} = Float64[]
    growth::Vector{Float64} = Float64[] # of the number that wait, from the start to the end
    critical::Vector{Float64}           # by branch
end

function start_measuring!(run::Run, now::Float64)
    for station in run.stations
        catch_up!(station, now)
        station.present_seconds, station.busy_seconds, station.visits = 0, 0, 0
    end
    for line in run.lines
        catch_up!(line, now)
        line.busy_seconds, line.waiting_seconds, line.waiting_at_start = 0, 0, line.waiting
    end
    run.transit_seconds, run.timeouts = 0, 0
    return now
end

function averages(run::Run, began::Float64, ended::Float64)
    seconds, in_transit = max(ended - began, floatmin()), run.transit_seconds
    for (s, line) in enumerate(run.lines)
        catch_up!(line, ended)
        s in run.simulator.network.workers || (in_transit += line.waiting_seconds)
    end
    means = Averages(;
        requests = max(run.requests, 0),
        seconds,
        in_transit = in_transit / seconds,
        timeouts = run.timeouts / seconds,
        run.has_tipped,
        run.critical,
    )
    for station in run.stations
        catch_up!(station, ended)
        push!(means.in_flight, station.present_seconds / seconds)
        push!(means.busy_cores, station.busy_seconds / seconds)
        push!(means.rate, station.visits / seconds)
    end
    for line in run.lines
        push!(means.busy_slots, line.busy_seconds / seconds)
        push!(means.waiting, line.waiting_seconds / seconds)
        push!(means.growth, line.waiting - line.waiting_at_start)
    end
    return means
end

@enum Stage WARMING_UP MEASURING OUTLASTING DRAINING

"A run on its way to its `means`. Where it pauses makes no difference to them."
@kwdef mutable struct Measurement
    const run::Run
    stage::Stage = WARMING_UP
    began::Float64 = 0.0
    last::Int = run.record.requests # that may arrive for now
    means::Union{Averages, Nothing} = nothing
end

"Go on for so many events. Gives whether it has finished."
function advance!(measurement::Measurement, events::Int = 100_000)
    (; run), (; warmup, requests, duration) = measurement, measurement.run.record
    # No arrival is due after a storm, or where all clients wait for each other.
    until(last) = (time = run_until!(run, last, duration); isfinite(time) ? time : run.now)
    run.events_left = events
    if measurement.stage == WARMING_UP
        measurement.began = warmup > 0 ? until(0) : 0.0
        is_paused(run) && return false
        run.has_tipped || start_measuring!(run, measurement.began)
        measurement.began, measurement.stage = run.has_tipped ? 0.0 : measurement.began, MEASURING
    end
    if measurement.stage == MEASURING
        ended = until(requests)
        is_paused(run) && return false
        measurement.means, measurement.stage = averages(run, measurement.began, ended), OUTLASTING
    end
    # The last requests must meet later ones too, or they would be too fast. That is bounded, as
    # overload can starve a request for ever. Spans hold the measured requests alone.
    while measurement.stage == OUTLASTING
        measurement.last > requests && run_until!(run, measurement.last, Inf)
        is_paused(run) && return false
        goes_on = run.unanswered > 0 && isnothing(run.spans) && isinf(duration)
        if !goes_on || (measurement.last += 1) > 2requests
            stop_arrivals!(run)
            measurement.stage = DRAINING
        end
    end
    run_until!(run, 0, Inf)
    return !is_paused(run)
end

function complete!(run::Run)
    measurement = Measurement(; run)
    advance!(measurement, typemax(Int))
    return measurement.means::Averages
end

"The part of its requests that have arrived, or of its duration."
function part_done((; run)::Measurement)
    (; warmup, requests, duration) = run.record
    return min(max((run.requests + warmup) / (requests + warmup), run.now / duration), 1.0)
end
