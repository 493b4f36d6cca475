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

"Take a new run to its end."
function complete!(run::Run)
    (; warmup, requests, duration) = run.record
    # No arrival is due after a storm, or where all clients wait for each other.
    until(last) = (time = run_until!(run, last, duration); isfinite(time) ? time : run.now)
    began = warmup > 0 ? until(0) : 0.0
    began = run.has_tipped ? 0.0 : start_measuring!(run, began)
    means = averages(run, began, until(requests))
    # The last requests must meet later ones too, or they would be too fast. That is bounded, as
    # overload can starve a request for ever. Spans hold the measured requests alone.
    most = isnothing(run.spans) && isinf(duration) ? 2requests + warmup : 0
    for last in (requests + 1):most
        run.unanswered > 0 || break
        run_until!(run, last, Inf)
    end
    stop_arrivals!(run)
    run_until!(run, 0, Inf)
    return means
end
