# The state of one run, and its loop over events. `visits.jl` moves each request along.

@enum Phase::UInt8 LEAVING ARRIVING INSIDE ANSWERING

"One call, from its sending to its answer. Finished ones are used again."
mutable struct Visit
    const index::Int
    const stream::Stream
    phase::Phase
    site::Int
    caller::Int  # the visit that waits for this one, or 0
    origin::Int  # the calling replica's position in its service
    request::Int # counts from 1 after the warm-up; 0 if it is not measured
    replica::Int
    place::Int   # the replica's position in its service
    slot::Int    # in the ledger that counts it
    at::Int      # the next instruction
    repeats::Int # of the sequential call under way, or -1
    awaited::Int
    recorded::Int
    next_rank::Int
    next_call::Int
    rank::Float64
    way_back::Float64
    number::Int # counts all visits of the run
    parent::Int # the number of the visit that made the call, or 0
    sent::Float64
    began::Float64
    ended::Float64
end

function Visit(index::Int)
    return Visit(index, Stream(0), LEAVING, ntuple(_ -> 0, Val(20))...)
end

"""
How long a run is. After `warmup` requests to the entries it measures `requests` more, or those that
arrive before `duration`. They go into the vectors from position `before + 1` on.
"""
struct Record
    warmup::Int
    requests::Int
    duration::Float64
    arrivals::Vector{Float64}
    latencies::Vector{Float64}
    entries::Vector{Int}
    before::Int
end

"A row for each visit: see `SPAN_COLUMNS`."
const SPAN_COLUMNS = (:number, :parent, :site, :replica, :sent, :began, :ended, :answered)
const MOST_VISITS = 4_000_000

mutable struct Run
    const simulator::Simulator
    const record::Record
    const spans::Union{Vector{Float64}, Nothing}
    const arrivals::Arrivals
    const source_chances::Vector{Float64}
    const stations::Vector{Station}
    const departures::Tournament
    const timers::Heap
    const dispatchers::Vector{Dispatcher}
    const ledgers::Ledgers
    const cursors::Vector{Cursor}      # by law
    const root_cursors::Vector{Cursor} # by source
    const visits::Vector{Visit}
    const work_left::Vector{Float64}
    const unused::Vector{Int}
    const ready::Vector{Int}
    const critical::Vector{Float64} # by branch: how much it held up its parallel step
    now::Float64
    created::Int
    unanswered::Int
    transit_seconds::Float64
end

function Run(simulator::Simulator, setting::Setting{Float64}, traffic, record, spans, seed::Int)
    (; network, laws, replay, sources, ledger_slots) = simulator
    seeds = Stream(bits!(Stream(seed % UInt64)))
    stations, dispatchers = Station[], Dispatcher[]
    for (r, replica) in enumerate(network.replicas)
        push!(stations, Station(replica.discipline, setting.cores[r], setting.speed[r]))
    end
    for (balancer, replicas) in zip(network.balancers, network.services)
        push!(dispatchers, Dispatcher(balancer, replicas, setting))
    end
    arrivals = Arrivals(traffic, seeds, setting.rate, sum(sources))
    cursors, root_cursors, chances = Cursor[], Cursor[], Float64[]
    for (source, share) in enumerate(sources)
        push!(chances, share / arrivals.per_entry)
        push!(root_cursors, Cursor(seeds, isempty(replay.roots) ? 0 : length(replay.roots[source])))
    end
    foreach(law -> push!(cursors, Cursor(seeds, length(law.sorted))), laws)
    ledgers = Ledgers(zeros(Int, ledger_slots), zeros(ledger_slots))
    queues = (stations, Tournament(length(stations)), Heap())
    pool = (Visit[], Float64[], Int[], Int[])
    return Run(
        simulator,
        record,
        spans,
        arrivals,
        chances,
        queues...,
        dispatchers,
        ledgers,
        cursors,
        root_cursors,
        pool...,
        zeros(network.branch_count),
        0,
        0,
        0,
        0,
    )
end

"Means over the measured time. The vectors are by replica, but `critical` is by branch."
struct Averages
    requests::Int
    seconds::Float64
    in_transit::Float64
    in_flight::Vector{Float64}
    busy_cores::Vector{Float64}
    rate::Vector{Float64}
    critical::Vector{Float64}
end

function start_measuring!(run::Run)
    for station in run.stations
        catch_up!(station, run.now)
        station.present_seconds, station.busy_seconds, station.visits = 0, 0, 0
    end
    run.transit_seconds = 0
    return run.now
end

function averages(run::Run, requests::Int, began::Float64, ended::Float64)
    seconds = ended - began
    in_flight, busy_cores, rate = Float64[], Float64[], Float64[]
    for station in run.stations
        catch_up!(station, ended)
        push!(in_flight, station.present_seconds / seconds)
        push!(busy_cores, station.busy_seconds / seconds)
        push!(rate, station.visits / seconds)
    end
    in_transit = run.transit_seconds / seconds
    return Averages(requests, seconds, in_transit, in_flight, busy_cores, rate, run.critical)
end

"Handle all events before `time`."
function run_until!(run::Run, time::Float64)
    (; departures, timers, stations, visits, work_left, ready) = run
    @inbounds while true
        if isempty(ready)
            departure, timer = departures.time[1], least_key(timers)
            (departure < time) | (timer < time) || return
            if departure <= timer
                replica, run.now = departures.winner[1], departure
                index = discharge!(stations[replica], departure, work_left)
                reschedule!(departures, replica, next_departure!(stations[replica]))
            else
                run.now, index = take_least!(timers)
            end
        else
            index = pop!(ready)
        end
        proceed!(run, visits[index])
    end
end

function complete!(run::Run)
    (; warmup, requests, duration) = run.record
    count, began, due = -warmup, 0.0, next_arrival!(run.arrivals, 0.0)
    while count < requests && due < duration
        run_until!(run, due)
        run.now = due
        if arrive!(run, count + 1)
            (count += 1) == 0 && (began = start_measuring!(run))
        end
        due = next_arrival!(run.arrivals, due)
    end
    ended = min(due, duration)
    run_until!(run, ended)
    result = averages(run, max(count, 0), began, ended)
    # The last requests must meet later ones too, or they would be too fast. That is bounded, as
    # overload can starve a request for ever. Spans hold the measured requests alone.
    for _ in 1:(isnothing(run.spans) && isinf(duration) ? requests : 0)
        run.unanswered > 0 && isfinite(due) || break
        run.now = due
        arrive!(run, 0)
        due = next_arrival!(run.arrivals, due)
        run_until!(run, due)
    end
    run_until!(run, Inf)
    return result
end
