# The callee's side: get a worker, then work and calls in turn, then answer.

function arrive!(world, request)
    request.arrived = request.began = world.now
    status = ask!(request.host.workers, request)
    if status == :taken
        admit!(world, request)
    elseif status == :refused
        request.outcome = REFUSED
        reply!(world, request)
    end
end

function admit!(world, request)
    idle = request.host.idle_workers
    isempty(idle) || (request.worker = popat!(idle, rand(world.random, eachindex(idle))))
    request.began = world.now
    stops!(world, request) || start_work!(world, request)
end

"Between steps: ends the visit if a call of its own has failed, or its caller has cancelled it."
function stops!(world, request)
    if request.answer == TIMED_OUT && peer(world, request).cancels
        request.outcome = CANCELLED
    end
    request.outcome == SERVED && return false
    leave!(world, request)
    return true
end

function finish!(world, request)
    stop_work!(world, request)
    request.stage == length(world.tiers[request.service].means) && return leave!(world, request)
    request.called = 0
    stops!(world, request) || make_calls!(world, request)
end

"As many of this step's calls as the fan-out allows. With none left, the next stage."
function make_calls!(world, request)
    tier = world.tiers[request.service]
    group = tier.calls[request.stage]
    while request.called < length(group) && request.awaited < tier.fan_out
        service, chance = group[request.called += 1]
        rand(world.random) < chance || continue
        request.awaited += 1
        attempt!(world, service, request, request.trace, 1, world.now)
    end
    request.awaited > 0 || stops!(world, request) || start_work!(world, request)
end

function leave!(world, request)
    request.worker > 0 && push!(request.host.idle_workers, request.worker)
    give_back!(world, request.host.workers, ADMIT)
    reply!(world, request)
end

function reply!(world, request)
    request.ended = world.now
    plan!(world, travel(world, request.host), ANSWER, request)
end
