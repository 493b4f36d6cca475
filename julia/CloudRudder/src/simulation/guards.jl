# What may stop a call on its way: slots, bounded queues, timeouts and failures. A run with none of
# them never comes here.
#
# A visit is one attempt. When its caller gives up on it or tries again, a successor takes over its
# place towards the caller, and the attempt itself runs on with nobody waiting for it.

"Whether the call can be sent now. If so, its clock starts."
function connect!(run::Run, visit::Visit)
    (; connections, policy) = @inbounds run.simulator.sites[visit.site]
    if visit.connection == 0 && (semaphore = @inbounds connections[visit.origin]) > 0
        admission = take_slot!(run.lines[semaphore], run.now, visit, run.visits)
        if admission == TURNED_AWAY
            visit.sent, visit.way_back, visit.account = run.now, 0.0, 0
            refuse!(run, visit)
        end
        admission == TAKEN || return false
        visit.connection = semaphore
    end
    if isfinite(policy.timeout)
        visit.deadline = run.now + policy.timeout
        add!(run.timers, visit.deadline, -visit.index)
    end
    return true
end

function disconnect!(run::Run, visit::Visit)
    semaphore, visit.connection, visit.deadline = visit.connection, 0, NaN
    next = semaphore == 0 ? 0 : give_back_slot!(run.lines[semaphore], run.now, run.visits)
    next > 0 && (run.visits[next].connection = semaphore; push!(run.ready, next))
    return
end

"Whether the visit can enter its replica now. One to a dependency waits out its delay from here."
function let_in!(run::Run, visit::Visit)
    site, replica = @inbounds(run.simulator.sites[visit.site]), visit.replica
    semaphore = replica == 0 ? site.dependency : @inbounds run.simulator.network.workers[replica]
    if semaphore > 0 && visit.held == 0
        admission = take_slot!(run.lines[semaphore], run.now, visit, run.visits)
        admission == TURNED_AWAY && refuse!(run, visit)
        admission == WAITING && count_present!(run, replica, 1)
        admission == TAKEN || return false
        visit.held = semaphore
    end
    replica > 0 && return true
    visit.phase, visit.at = INSIDE, finish(run.simulator)
    is_cancelled = visit.outcome == TIMED_OUT && site.policy.cancels
    pause!(run, visit, is_cancelled ? 0.0 : draw_time!(run, visit, site.delay, visit.rank))
    return false
end

function let_out!(run::Run, visit::Visit)
    semaphore, visit.held = visit.held, 0
    (next = give_back_slot!(run.lines[semaphore], run.now, run.visits)) == 0 && return
    run.visits[next].held = semaphore
    count_present!(run, visit.replica, -1)
    push!(run.ready, next)
    return
end

function count_present!(run::Run, replica::Int, change::Int)
    replica == 0 && return
    catch_up!(run.stations[replica], run.now)
    run.stations[replica].present += change
    return
end

function refuse!(run::Run, visit::Visit)
    visit.outcome == SERVED && (visit.outcome = REFUSED)
    visit.phase, visit.replica, visit.began, visit.ended = ANSWERING, 0, run.now, run.now
    pause!(run, visit, visit.way_back)
end

"A deadline has come. The attempt may have been answered since, and the visit used again."
@noinline function expire!(run::Run, visit::Visit)
    visit.deadline == run.now || return
    (; policy) = run.simulator.sites[visit.site]
    disconnect!(run, visit)
    visit.outcome, visit.given_up = TIMED_OUT, run.now
    policy.cancels && (visit.at = finish(run.simulator))
    visit.account > 0 && (run.ledgers.active[visit.account] -= 1; visit.account = 0)
    hand_over!(run, visit, policy)
    run.timeouts += 1
    (run.abandoned += 1) > run.record.most_abandoned && (run.has_tipped = true; stop_arrivals!(run))
    return
end

"The next attempt, or else the news of the timeout, takes the place of this one."
function hand_over!(run::Run, visit::Visit, policy::CallPolicy)
    next = new_visit!(run, visit.site, visit.stream)
    next.origin, next.parent, next.retries = visit.origin, visit.parent, visit.retries + 1
    next.caller, next.request, next.asked = visit.caller, visit.request, visit.asked
    visit.caller, visit.request, visit.asked = 0, 0, NaN
    next.retries < policy.attempts && return pause!(run, next, policy.pause)
    next.phase, next.outcome, next.replica, next.account = ANSWERING, GIVEN_UP, 0, 0
    next.sent = next.began = next.ended = run.now
    push!(run.ready, next.index)
    return
end

"What follows from the answer to an attempt. Returns the time at which the caller stopped waiting."
function conclude!(run::Run, visit::Visit)
    (; policy), answered = @inbounds(run.simulator.sites[visit.site]), run.now
    if visit.outcome == TIMED_OUT
        run.abandoned -= 1
        answered = visit.given_up
    elseif visit.outcome != SERVED && visit.retries + 1 < policy.attempts
        hand_over!(run, visit, policy)
    end
    disconnect!(run, visit)
    visit.retries = 0
    isnan(visit.asked) || client_returns!(run)
    visit.caller == 0 && return answered
    caller = run.visits[visit.caller]
    if visit.outcome != SERVED && !policy.optional
        caller.outcome == SERVED && (caller.outcome = FAILED)
        caller.at = finish(run.simulator)
    end
    if (next = caller.held_back) > 0
        caller.held_back = run.visits[next].next_in_line
        push!(run.ready, next)
    end
    return answered
end
