# A run with no end, which its owner moves on with `run_until!` and steers as it goes.

"It measures nothing. Each finished visit is logged in `spans`, for the owner to take out."
function open_run(simulator::Simulator, setting::Setting{Float64}, traffic::Traffic, seed::Int)
    return Run(simulator, setting, traffic, Record(), Float64[], seed)
end

# Copies of a run share what none of them changes.
Base.deepcopy_internal(shared::Simulator, ::IdDict) = shared
Base.deepcopy_internal(shared::Traffic, ::IdDict) = shared

ask!(run::Run, visit::Visit) = (run.asking = visit.index; nothing)

"The position before the accounts of the ledger that will count the call which is asking."
function asking_ledger(run::Run)
    visit = run.visits[run.asking]
    return run.simulator.sites[visit.site].ledgers[visit.origin]
end

"Send the call that is asking to the replica at this position in its service."
function assign!(run::Run, place::Int)
    visit = run.visits[run.asking]
    run.asking, visit.sent, visit.way_back = 0, run.now, 0.0
    bits!(visit.stream) # as a balancer would have
    delay = send_to!(run, visit, run.simulator.sites[visit.site], place)
    delay > 0 ? pause!(run, visit, delay) : push!(run.ready, visit.index)
    return
end

"From now on the service's balancer has the weights of `setting`."
function reweigh!(run::Run, service::Int, setting::Setting{Float64})
    (; network) = run.simulator
    rule = held(setting, network.extensions.rules, service)
    run.dispatchers[service] = Dispatcher(
        network.balancers[service],
        network.services[service],
        setting,
        rule,
    )
    return
end

"Drop the next arrival. It takes its random numbers with it, so later ones keep their luck."
function turn_away!(run::Run)
    run.now = run.next_arrival
    run.next_arrival = next_arrival!(run.arrivals, run.now)
    length(run.source_chances) > 1 && bits!(run.arrivals.stream)
    bits!(run.arrivals.stream)
    return
end

"The integral of the requests present, up to `now`."
@inline function present_seconds(station::Station, now::Float64)
    return station.present_seconds + (now - station.updated) * station.present
end

"The integral of the busy cores, up to `now`."
function busy_seconds(station::Station, now::Float64)
    return station.busy_seconds + (now - station.updated) * station.speed * station.serving
end
