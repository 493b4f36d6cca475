# A request's way through the call tree. Each function moves it on until it has to wait.

@inline function arrive!(run::Run, is_guarded::Bool)
    (; simulator, record, source_chances) = run
    stream, run.now = run.arrivals.stream, run.next_arrival
    is_open = !is_guarded || run.arrivals.traffic.clients == 0
    is_open && (run.next_arrival = next_arrival!(run.arrivals, run.now))
    source = length(source_chances) == 1 ? 1 : pick!(stream, source_chances)
    is_entry = source <= length(simulator.network.entries)
    if !is_open
        run.arrivals.thinking -= is_entry
        run.next_arrival = next_arrival!(run.arrivals, run.now)
    end
    visit = new_visit!(run, simulator.network.branch_count + source, stream)
    cursor = @inbounds run.root_cursors[source]
    cursor.count > 0 && (visit.recorded = simulator.replay.roots[source][next_position!(cursor)])
    is_entry && (visit.asked = run.now)
    if is_entry && 0 < (run.requests += 1) <= record.requests
        visit.request = run.requests
        record.arrivals[record.before + visit.request] = run.now
        record.entries[record.before + visit.request] = source
        record.latencies[record.before + visit.request] = Inf # if workers wait for each other
        run.unanswered += 1
    end
    return visit
end

@inline function new_visit!(run::Run, site::Int, seeds::Stream)
    visit = run.first_unused == 0 ? add_visit!(run) : @inbounds run.visits[run.first_unused]
    run.first_unused = visit.next_unused
    visit.stream.state = bits!(seeds)
    visit.phase, visit.site, visit.origin, visit.rank = LEAVING, site, 1, NaN
    visit.outcome, visit.asked = SERVED, NaN
    visit.caller = visit.parent = visit.request = visit.recorded = 0
    visit.number = run.created += 1
    return visit
end

"Thrown where queues have grown so long that the run would fill the memory."
struct Runaway <: Exception end

"What `work` gives, or `nothing` if it ran away."
function unless_runaway(work::F) where {F}
    try
        return work()
    catch exception
        exception isa Runaway || rethrow()
        return nothing
    end
end

@noinline function add_visit!(run::Run)
    length(run.visits) < MOST_VISITS || throw(Runaway())
    return last(push!(run.visits, Visit(index = length(run.visits) + 1)))
end

@inline function pause!(run::Run, visit::Visit, seconds::Float64)
    run.transit_seconds += seconds
    add!(run.timers, run.now + seconds, visit.index)
end

function proceed!(run::Run, visit::Visit, ::Val{G}) where {G}
    @inbounds while true
        if visit.phase == LEAVING
            G && !connect!(run, visit) && return
            run.simulator.sites[visit.site].service == run.steered && return ask!(run, visit)
            delay = send!(run, visit)
            delay > 0 && return pause!(run, visit, delay)
        end
        if visit.phase == ARRIVING
            G && !let_in!(run, visit) && return
            enter!(run, visit)
        end
        if visit.phase == INSIDE
            instruction = run.simulator.code[visit.at]
            instruction.kind == COMPUTE && return compute!(run, visit, instruction, G)
            if instruction.kind == SEQUENTIAL
                next, lag = next_call!(run, visit, instruction.first)
                lag > 0 && return pause!(run, next, lag)
                visit = next
                continue
            elseif instruction.kind != FINISH
                call_at_once!(run, visit, instruction)
                visit.awaited > 0 ? (return) : continue
            end
            visit.phase, visit.ended = ANSWERING, run.now
            G && visit.held > 0 && let_out!(run, visit)
            visit.way_back > 0 && return pause!(run, visit, visit.way_back)
        end
        answer!(run, visit, G ? conclude!(run, visit) : run.now)
        visit.caller == 0 && return
        caller = run.visits[visit.caller]
        (caller.awaited -= 1) > 0 && return
        # Squared, so that the slow joins count, which are those that make the tail.
        run.critical[visit.site] += abs2(run.now - visit.sent)
        visit = caller
    end
end

@inline function draw_time!(run::Run, visit::Visit, index::Int, rank::Float64)
    sampler = @inbounds run.simulator.samplers[index]
    sampler.count == 0 && return draw!(visit.stream, sampler.time)
    rank >= 0 && return sampler.sorted[unsafe_trunc(Int, rank * sampler.count) + 1]
    isnan(rank) && return sampler.scale * sampler.time.samples[next_position!(run.cursors[index])]
    if !(0 < visit.sample <= length(sampler.sorted))
        visit.sample = next_position!(run.cursors[index])
    end
    return sampler.scale * sampler.time.samples[visit.sample]
end

"Choose the replica, and give the time that it takes to get there."
@inline function send!(run::Run, visit::Visit)
    site = @inbounds run.simulator.sites[visit.site]
    visit.sent, visit.way_back = run.now, 0.0
    if site.route == 0
        visit.replica = visit.account = 0
        site.dependency > 0 && (visit.phase = ARRIVING; return 0.0)
        visit.phase = ANSWERING
        return draw_time!(run, visit, site.delay, visit.rank)
    end
    @inbounds dispatcher, ledger = run.dispatchers[site.service], site.ledgers[visit.origin]
    place = choose_replica!(visit.stream, dispatcher, run.ledgers, ledger)
    return send_to!(run, visit, site, place)
end

@inline function send_to!(run::Run, visit::Visit, site::Site, place::Int)
    @inbounds dispatcher, ledger = run.dispatchers[site.service], site.ledgers[visit.origin]
    visit.phase, visit.at, visit.place = ARRIVING, site.start, place
    visit.replica, visit.account = first(dispatcher.replicas) + place - 1, ledger + place
    @inbounds run.ledgers.active[visit.account] += 1
    link = isempty(site.links) ? 0 : @inbounds site.links[place, visit.origin]
    link == 0 && return 0.0
    delay = draw_time!(run, visit, link, visit.rank)
    # A recorded delay is half of a round trip, so it holds both ways.
    sampler = @inbounds run.simulator.samplers[link]
    visit.way_back = sampler.count == 0 ? draw!(visit.stream, sampler.time) : delay
    return delay
end

@inline function enter!(run::Run, visit::Visit)
    visit.phase, visit.began, visit.repeats, visit.awaited = INSIDE, run.now, -1, 0
    @inbounds run.stations[visit.replica].visits += 1
    if visit.recorded > 0
        visit.next_rank = run.simulator.replay.first_rank[visit.recorded]
        visit.next_call, visit.sample = run.simulator.replay.first_call[visit.recorded], 0
    end
end

@inline function compute!(run::Run, visit::Visit, instruction::Instruction, is_guarded::Bool)
    rank = visit.recorded > 0 ? run.simulator.replay.ranks[(visit.next_rank += 1) - 1] : NaN
    station = @inbounds run.stations[visit.replica]
    work = station.pace * draw_time!(run, visit, instruction.first + visit.place - 1, rank)
    visit.at += 1
    departure = admit!(station, run.now, visit.index, work)
    replan!(run, visit.replica, departure, is_guarded)
end

"The visit that goes on, and after what lag: the next call, or the caller if it makes none."
@inline function next_call!(run::Run, visit::Visit, site::Int)
    count = visit.repeats < 0 ? count_calls!(run, visit, site) : visit.repeats
    visit.repeats = count > 1 ? count - 1 : -1
    visit.at += count <= 1
    return count == 0 ? (visit, 0.0) : call!(run, visit, site, true)
end

@noinline function call_at_once!(run::Run, visit::Visit, instruction::Instruction)
    last_held_back = 0
    for site in instruction.first:instruction.last, _ in 1:count_calls!(run, visit, site)
        callee, lag = call!(run, visit, site, instruction.kind == PARALLEL)
        if visit.awaited <= instruction.at_once
            lag > 0 ? pause!(run, callee, lag) : push!(run.ready, callee.index)
            continue
        end
        last_held_back == 0 ?
            (visit.held_back = callee.index) :
            (run.visits[last_held_back].next_in_line = callee.index)
        last_held_back, callee.next_in_line = callee.index, 0
    end
    visit.at += 1
end

@inline function count_calls!(run::Run, visit::Visit, index::Int)
    site = @inbounds run.simulator.sites[index]
    if visit.recorded == 0
        return site.fixed_count < 0 ? pick!(visit.stream, site.counts) - 1 : site.fixed_count
    end
    (; calls, first_call) = run.simulator.replay
    beyond = visit.next_call
    while beyond < first_call[visit.recorded + 1] && calls[beyond].branch == site.position
        beyond += 1
    end
    return beyond - visit.next_call
end

@inline function call!(run::Run, caller::Visit, site::Int, is_awaited::Bool)
    visit, lag = new_visit!(run, site, caller.stream), 0.0
    visit.origin, visit.parent = caller.place, caller.number
    is_awaited && (visit.caller = caller.index; caller.awaited += 1)
    if caller.recorded > 0
        recorded = run.simulator.replay.calls[(caller.next_call += 1) - 1]
        visit.recorded, visit.rank, lag = recorded.callee, recorded.rank, recorded.lag
    end
    return visit, lag
end

@inline function answer!(run::Run, visit::Visit, answered::Float64)
    visit.account > 0 && @inbounds(run.ledgers.active[visit.account] -= 1)
    if visit.request > 0
        row = run.record.before + visit.request
        run.record.latencies[row] = run.now - visit.asked
        visit.outcome == SERVED || (run.record.failed[row] = 1)
        run.unanswered -= 1
    end
    isnothing(run.spans) || log_span!(run.spans, visit, answered)
    visit.next_unused, run.first_unused = run.first_unused, visit.index
end

const LOG_WIDTH = 10

@noinline function log_span!(spans::Vector{Float64}, visit::Visit, answered::Float64)
    (; number, parent, site, replica, sent, began, ended, outcome, asked) = visit
    row = (number, parent, site, replica, sent, began, ended, answered, UInt8(outcome), asked)
    foreach(value -> push!(spans, value), NTuple{LOG_WIDTH, Float64}(row))
end
