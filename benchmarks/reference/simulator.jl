# A plain simulator to hold the product against. It reads the path of a TOML job per line, and
# answers with the p95 and each host's mean number of requests present. Written to be checked by
# eye: a host is a list of requests, each with its remaining work.

using Random
import TOML

mutable struct Host{R}
    cores::Int
    speed::Float64
    weight::Float64
    delay::Float64
    number::Int
    present::Vector{R}
    updated::Float64
    version::Int
    area::Float64
    credit::Float64
    mood::Float64 # a slowly changing normal variable, which correlates the work
end

mutable struct Request
    service::Int
    host::Host{Request}
    caller::Union{Request, Nothing}
    trace::Int
    id::Int
    stage::Int
    awaited::Int
    left::Float64
    sent::Float64
    began::Float64
    ended::Float64
end

struct Tier
    hosts::Vector{Host{Request}}
    round_robin::Bool
    worker_pool::Bool
    memory::Float64
    means::Vector{Float64} # by stage
    sigma::Float64
    calls::Vector{Vector{Tuple{Int, Float64}}} # after each stage but the last, made at once
end

struct Event
    time::Float64
    kind::Symbol
    request::Request
    version::Int
end

mutable struct World
    tiers::Vector{Tier}
    random::Xoshiro
    events::Vector{Event} # latest first
    now::Float64
    visits::Int
    latencies::Vector{Float64}
    spans::Union{Vector{Float64}, Nothing}
end

function plan!(world, delay, kind, request, version = 0)
    event = Event(world.now + delay, kind, request, version)
    place = searchsortedfirst(world.events, event; by = e -> -e.time)
    insert!(world.events, place, event)
end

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

travel(world, host) = host.delay * (0.5 + 0.5randexp(world.random))

function send!(world, service, caller, trace)
    host = choose(world, world.tiers[service])
    request = Request(service, host, caller, trace, world.visits += 1, 0, 0, 0, world.now, 0, 0)
    plan!(world, travel(world, host), :arrive, request)
end

"The requests that are being served, and how fast."
function serving(tier, host)
    count = length(host.present)
    tier.worker_pool && return view(host.present, 1:min(count, host.cores)), 1.0
    return view(host.present, 1:count), min(1.0, host.cores / count)
end

function catch_up!(world, tier, host)
    requests, speed = serving(tier, host)
    foreach(request -> request.left -= speed * (world.now - host.updated), requests)
    host.area += length(host.present) * (world.now - host.updated)
    host.updated = world.now
end

function plan_finish!(world, tier, host)
    host.version += 1
    isempty(host.present) && return
    requests, speed = serving(tier, host)
    first_done = argmin(request -> request.left, requests)
    plan!(world, max(first_done.left, 0.0) / speed, :finish, first_done, host.version)
end

function compute!(world, request)
    tier, host = world.tiers[request.service], request.host
    host.mood = tier.memory * host.mood + sqrt(1 - tier.memory^2) * randn(world.random)
    normal = (host.mood + randn(world.random)) / sqrt(2)
    mean = tier.means[request.stage += 1] / host.speed
    catch_up!(world, tier, host)
    request.left = mean * exp(tier.sigma * normal - tier.sigma^2 / 2)
    push!(host.present, request)
    plan_finish!(world, tier, host)
end

function finish!(world, request)
    tier, host = world.tiers[request.service], request.host
    catch_up!(world, tier, host)
    filter!(other -> other !== request, host.present)
    plan_finish!(world, tier, host)
    if request.stage == length(tier.means)
        request.ended = world.now
        return plan!(world, travel(world, host), :answer, request)
    end
    for (service, chance) in tier.calls[request.stage]
        rand(world.random) < chance || continue
        request.awaited += 1
        send!(world, service, request, request.trace)
    end
    request.awaited == 0 && compute!(world, request)
end

function answer!(world, request)
    (; caller, trace, id, host, sent, began, ended) = request
    parent = isnothing(caller) ? 0 : caller.id
    isnothing(world.spans) ||
        append!(world.spans, [trace, id, parent, host.number, sent, began, ended, world.now])
    isnothing(caller) && return push!(world.latencies, ended - began)
    (caller.awaited -= 1) == 0 && compute!(world, caller)
end

function read_tiers(job)
    number = 0
    return map(job["services"]) do service
        hosts = map(service["hosts"]) do host
            fixed = (host[key] for key in ("cores", "speed", "weight", "delay"))
            Host{Request}(fixed..., number += 1, [], 0, 0, 0, 0, 0)
        end
        calls = [[(c["service"] + 1, c["chance"]) for c in group] for group in service["calls"]]
        keys = ("round_robin", "worker_pool", "memory", "means", "sigma")
        Tier(hosts, (service[key] for key in keys)..., calls)
    end
end

function run!(world, rate, requests)
    arrivals = Xoshiro(rand(world.random, UInt))
    next_arrival, trace = 0.0, 0
    while trace < requests || !isempty(world.events)
        if trace < requests && (isempty(world.events) || next_arrival < last(world.events).time)
            world.now = next_arrival
            send!(world, 1, nothing, trace += 1)
            next_arrival += randexp(arrivals) / rate
            continue
        end
        (; time, kind, request, version) = pop!(world.events)
        kind == :finish && version != request.host.version && continue
        world.now = time
        if kind == :arrive
            request.began = time
            compute!(world, request)
        elseif kind == :finish
            finish!(world, request)
        else
            answer!(world, request)
        end
    end
end

for path in eachline(stdin)
    job = TOML.parsefile(path)
    spans = haskey(job, "spans") ? Float64[] : nothing
    world = World(read_tiers(job), Xoshiro(job["seed"]), [], 0, 0, [], spans)
    run!(world, job["rate"], job["requests"])
    isnothing(spans) || write(job["spans"], spans)
    settled = world.latencies[(end ÷ 100 + 1):end]
    p95 = partialsort!(settled, ceil(Int, 0.95length(settled)))
    present = [host.area / world.now for tier in world.tiers for host in tier.hosts]
    println(join([p95; present], ' '))
    flush(stdout)
end
