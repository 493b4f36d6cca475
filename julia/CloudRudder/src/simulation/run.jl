# The state of one run, and its loop over events. `moving.jl` moves each request along.

"""
How long a run is. After `warmup` requests to the entries it measures `requests` more, or those that
arrive before `duration`. They go into the vectors from position `before + 1` on. A retry storm ends
the run early, once over `most_abandoned` attempts are under way that nobody waits for.
"""
@kwdef mutable struct Record
    const warmup::Int = 0
    const requests::Int = 0
    const duration::Float64 = Inf
    const arrivals::Vector{Float64} = zeros(requests)
    const latencies::Vector{Float64} = zeros(requests)
    const entries::Vector{Int} = zeros(Int, requests)
    const failed::Vector{UInt8} = zeros(UInt8, requests)
    const most_abandoned::Float64 = Inf
    const before::Int = 0
end

const MOST_VISITS, EVENTS_PER_PAUSE = 4_000_000, 50_000

@kwdef mutable struct Run
    const simulator::Simulator
    const record::Record
    const spans::Union{Vector{Float64}, Nothing}
    const arrivals::Arrivals
    const source_chances::Vector{Float64}
    const stations::Vector{Station}
    const is_guarded::Bool = simulator.is_guarded || arrivals.traffic.clients > 0
    const lines::Vector{Line} = Line[Line(; one.slots) for one in simulator.network.semaphores]
    const homes::Vector{Union{Tuple{Host, Tenant}, Nothing}} = find_hosts(simulator.network)
    const departures::Tournament = Tournament(length(stations))
    const timers::Agenda = Agenda() # a deadline has its visit's number negated
    const dispatchers::Vector{Dispatcher}
    const ledgers::Ledgers = Ledgers(simulator.ledger_accounts)
    const cursors::Vector{Cursor}      # by sampler
    const root_cursors::Vector{Cursor} # by source
    const visits::Vector{Visit} = Visit[]
    const ready::Vector{Int} = Int[] # visits that go on at once
    # By branch: how much it held up its parallel step.
    const critical::Vector{Float64} = zeros(simulator.network.branch_count)
    next_arrival::Float64 = next_arrival!(arrivals, 0.0)
    requests::Int = -record.warmup # that have arrived at the entries, less the warm-up
    now::Float64 = 0.0
    created::Int = 0
    first_unused::Int = 0
    unanswered::Int = 0
    transit_seconds::Float64 = 0.0
    timeouts::Int = 0
    abandoned::Int = 0
    has_tipped::Bool = false
    steered::Int = -1 # the service whose calls wait for `assign!`, or -1
    asking::Int = 0   # the visit that does so, or 0
    events_left::Int = EVENTS_PER_PAUSE
end

function Run(simulator::Simulator, setting::Setting{Float64}, traffic, record, spans, seed::Int)
    (; network, samplers, replay, sources) = simulator
    seeds = Stream(bits!(Stream(seed % UInt64)))
    stations, dispatchers = Station[], Dispatcher[]
    for (r, replica) in enumerate(network.replicas)
        law = law_of(network, setting, r)
        push!(stations, Station(replica, setting.cores[r], setting.speed[r], law))
    end
    for (service, replicas) in enumerate(network.services)
        rule = held(setting, network.extensions.rules, service)
        push!(dispatchers, Dispatcher(network.balancers[service], replicas, setting, rule))
    end
    arrivals = Arrivals(traffic, seeds, setting.rate, inv(sum(sources)))
    cursors, root_cursors, source_chances = Cursor[], Cursor[], Float64[]
    for (source, share) in enumerate(sources)
        push!(source_chances, share * arrivals.entry_share)
        push!(root_cursors, Cursor(seeds, isempty(replay.roots) ? 0 : length(replay.roots[source])))
    end
    foreach(sampler -> push!(cursors, Cursor(seeds, length(sampler.sorted))), samplers)
    return Run(;
        simulator,
        record,
        spans,
        arrivals,
        source_chances,
        stations,
        dispatchers,
        cursors,
        root_cursors,
    )
end

function stop_arrivals!(run::Run)
    run.next_arrival, run.arrivals.thinking = Inf, typemin(Int) ÷ 2
    return
end

function client_returns!(run::Run)
    run.arrivals.traffic.clients > 0 || return
    run.arrivals.thinking += 1
    run.next_arrival = next_arrival!(run.arrivals, run.now)
    return
end

"The replica's requests in service have changed, and the next would leave at `departure`."
@inline function replan!(run::Run, replica::Int, departure::Float64, is_guarded::Bool)
    home = is_guarded ? @inbounds(run.homes[replica]) : nothing
    isnothing(home) && return reschedule!(run.departures, replica, departure)
    return share_out!(first(home), run.stations, run.departures, run.now)
end

"Whether the replica's event is only a turn of its processor limit. If so, it has been handled."
function takes_turn!(run::Run, replica::Int)
    home = run.homes[replica]
    (isnothing(home) || last(home).departs) && return false
    share_out!(first(home), run.stations, run.departures, run.now)
    return true
end

"Handle events until an arrival is due after request `last`, until `time`, or until a call asks."
function run_until!(run::Run, last::Int, time::Float64)
    while true
        # The loop is compiled twice, so that a plain model pays nothing for the guards.
        reached = run.is_guarded ?
            handle_events!(run, last, time, Val(true)) :
            handle_events!(run, last, time, Val(false))
        run.events_left >= 0 && return reached
        run.events_left = EVENTS_PER_PAUSE
        pause()
    end
end

function handle_events!(run::Run, last::Int, time::Float64, guards::Val{G}) where {G}
    (; departures, timers, stations, visits, ready) = run
    @inbounds while true
        (run.events_left -= 1) < 0 && return run.now
        departure, timer = departures.time[1], least_key(timers)
        horizon = ifelse(run.next_arrival < time, run.next_arrival, time)
        if !isempty(ready)
            visit = visits[pop!(ready)]
        elseif (departure < horizon) & (departure <= timer)
            replica, run.now = departures.winner[1], departure
            G && takes_turn!(run, replica) && continue
            visit = visits[discharge!(stations[replica], departure)]
            replan!(run, replica, next_departure!(stations[replica]), G)
        elseif timer < horizon
            run.now, index = take_least!(timers)
            G && index < 0 && (expire!(run, visits[-index]); continue)
            visit = visits[index]
        elseif run.requests < last && horizon < time
            visit = arrive!(run, G)
        else
            return horizon
        end
        @inline proceed!(run, visit, guards)
        run.asking > 0 && return run.now
    end
end
