# The caller's side: get a connection, send, and wait for the answer or the timeout; try again.

function peer(world, request)
    (; caller, service) = request
    return isnothing(caller) ? world.outside : world.tiers[caller.service].peers[service]
end

function connections(world, request)
    (; caller, service) = request
    return isnothing(caller) ? world.outside_connections : caller.host.connections[service]
end

travel(world, host) = host.delay * (0.5 + 0.5randexp(world.random))

function choose(world, tier)
    if tier.round_robin
        foreach(host -> host.credit += host.weight, tier.hosts)
        chosen = argmax(host -> host.credit, tier.hosts)
        chosen.credit -= 1
        return chosen
    end
    ticket = rand(world.random)
    for host in tier.hosts
        (ticket -= host.weight) < 0 && return host
    end
    return last(tier.hosts)
end

"A new request from outside."
function issue!(world)
    world.traces < world.requests && attempt!(world, 1, nothing, world.traces += 1, 1, world.now)
    return
end

plan_issue!(world) = plan!(world, world.think * randexp(world.random), ISSUE, nothing)

function attempt!(world, service, caller, trace, attempt, issued)
    host = first(world.tiers[service].hosts) # until it is sent
    id = world.attempts += 1
    request = Request(; service, host, caller, trace, id, attempt, issued, wanted = world.now)
    world.under_way += 1
    status = ask!(connections(world, request), request)
    if status == :taken
        send!(world, request)
    elseif status == :refused
        request.outcome = NO_CONNECTION
        plan!(world, 0.0, ANSWER, request)
    end
    return
end

function retry!(world, request)
    (; service, caller, trace, attempt, issued) = request
    attempt!(world, service, caller, trace, attempt + 1, issued)
end

function send!(world, request)
    request.host = choose(world, world.tiers[request.service])
    request.sent = world.now
    plan!(world, travel(world, request.host), ARRIVE, request)
    (; timeout) = peer(world, request)
    isfinite(timeout) && plan!(world, timeout, TIME_OUT, request)
    return
end

"The callee's answer is back, whether or not the caller still waits."
function answer!(world, request)
    world.under_way -= 1
    request.answer == PENDING && settle!(world, request, request.outcome)
    isnothing(world.spans) || append!(world.spans, row(request))
    return
end

function settle!(world, request, answer)
    request.answer, request.answered = answer, world.now
    answer == NO_CONNECTION || give_back!(world, connections(world, request), CONNECT)
    (; attempts, pause, optional) = peer(world, request)
    caller = request.caller
    if answer != SERVED && request.attempt < attempts
        plan!(world, pause, RETRY, request)
    elseif isnothing(caller)
        push!(world.latencies, answer == SERVED ? world.now - request.issued : Inf)
        world.clients > 0 && plan_issue!(world)
    else
        answer == SERVED || optional || (caller.outcome = FAILED)
        caller.awaited -= 1
        make_calls!(world, caller)
    end
    return
end

"What `read_table` reads in `recording.py`."
function row(r)
    parent = isnothing(r.caller) ? 0 : r.caller.id
    numbers = (r.trace, r.id, parent, r.host.number, r.worker, Int(r.outcome), Int(r.answer))
    return Float64[numbers..., r.wanted, r.sent, r.arrived, r.began, r.ended, r.answered, r.work]
end
