# Chains of microservices, as in chapter 7 of A. Heimerson, "Learning to Control the Cloud" (2023).
#
# A step is one second. Service i has s replicas and one queue of l requests, whose first min(s, l)
# are in service; its utilisation is u = l/s. A step scales, serves, boots, forwards and admits, in
# that order. So a replica is billed in the step that orders it, and works from the next.
#
#     reward = Σ value of the requests that finish in time - Σ costᵢ (running + booting + closing)ᵢ

"Requests that visit the services of `path`. From step `starts[k]` on, their rate is in `lows[k]:highs[k]`."
Base.@kwdef struct Workload
    path::Vector{Int}
    starts::Vector{Int} = [0]
    lows::Vector{Int} = [0]
    highs::Vector{Int}
    service_times::Vector{Float64} = ones(length(path))
    deadline::Float64 = 3.5
    value::Float64 = 8.0
end

"""
By default the thesis's two workloads, whose paths part and meet again.

`load` moves each rate within its range: `:walk`, `:constant`, `:sinusoid`, or `:recorded`, where it
is the upper bound times `levels[k]` until step `ends[k]`.
"""
Base.@kwdef struct Autoscaling <: Environment
    workloads::Vector{Workload} = [
        Workload(path = [1, 2, 4], highs = [4]),
        Workload(path = [1, 3, 4], highs = [2]),
    ]
    costs::Vector{Float64} = fill(0.5, maximum(one -> maximum(one.path), workloads))
    min_replicas::Int = 1
    max_replicas::Int = 10
    boot::Int = 1
    shutdown::Int = 0
    waiting_places::Int = 5
    load::Symbol = :walk
    change_chance::Float64 = 0.1
    period::Float64 = 86_400
    ends::Vector{Float64} = load == :recorded ? [period] : Float64[]
    levels::Vector{Float64} = ones(length(ends))
    rate_scale::Float64 = 1
    is_poisson::Bool = false
    has_features::Bool = false
    horizon::Int = 10_000
end

struct Request
    workload::Int32
    hop::Int32
    work::Float64
    arrived::Int
end

mutable struct Deployment
    running::Int
    present::Int
    const queue::Vector{Request}
    const booting::Vector{Int}   # the step in which each is ready, oldest first
    const closing::Vector{Int}   # the first step that each is no longer billed for
    previous::NTuple{2, Float32} # what was observed of it a step ago
    current::NTuple{2, Float32}
    summed_utilization::Float64
end

"Of a workload's arrivals in a step: two moving means, and the variance about the first."
struct Trend
    recent::Float64
    usual::Float64
    variance::Float64
end

Trend() = Trend(0, 0, 0)

const USUAL_SMOOTHING = 0.05

function followed(trend::Trend, count::Int, time::Int, smoothing::Float64 = 0.25)
    (; recent, usual, variance), first = trend, inv(time + 1)
    slowly = max(USUAL_SMOOTHING, first)
    return Trend(
        recent + max(smoothing, first) * (count - recent),
        usual + slowly * (count - usual),
        variance + slowly * ((count - recent)^2 - variance),
    )
end

mutable struct Mesh
    const services::Vector{Deployment}
    const rates::Vector{Int}
    const owed::Vector{Float64} # the fraction of a request that has yet to arrive
    const served::Vector{Request}
    const arriving::Vector{Int}
    const arrivals::Vector{Int} # of each workload, in the last step
    const trends::Vector{Trend} # kept only for the features
    const offset::Float64       # into the recorded load
    time::Int
    in_time::Int
    late::Int
    dropped::Int
    billed::Int
end

service_count(env::Autoscaling) = length(env.costs)
utilization(service::Deployment) = service.present / service.running

"A count on the scale from -1 to 1 that actions and observations use."
scaled(env::Autoscaling, count) = 2(count - env.min_replicas) /
    (env.max_replicas - env.min_replicas) -
    1

function unscaled(env::Autoscaling, level::Float64)
    (; min_replicas, max_replicas) = env
    return min_replicas + unsafe_trunc(Int, (max_replicas - min_replicas) * (level + 1) / 2 + 0.5)
end

action_space(env::Autoscaling) = Box(-1, 1, service_count(env))

function observation_space(env::Autoscaling)
    env.has_features && return feature_space(env)
    fullest = 2(env.max_replicas + env.waiting_places) / env.min_replicas - 1
    high = repeat([1, fullest]; inner = service_count(env), outer = 2)
    return Box(fill(-1, length(high)), high)
end

function start(env::Autoscaling, random::Stream)
    empty = Request(0, 0, 0, 0)
    services = map(env.costs) do _
        queue = fill(empty, env.max_replicas + env.waiting_places)
        Deployment(env.min_replicas, 0, queue, Int[], Int[], (-1, -1), (-1, -1), 0)
    end
    rates = [first(workload.lows) for workload in env.workloads]
    offset = isempty(env.ends) ? 0.0 : floor(uniform!(random) * last(env.ends))
    lists = (zeros(length(rates)), Request[], Int[], zero(rates), fill(Trend(), length(rates)))
    return Mesh(services, rates, lists..., offset, 0, 0, 0, 0, 0)
end

function observe!(out, mesh::Mesh, env::Autoscaling)
    env.has_features && return observe_features!(out, mesh, env)
    n = service_count(env)
    checkbounds(out, 4n)
    @inbounds for (i, service) in enumerate(mesh.services)
        out[i], out[n + i] = service.previous
        out[2n + i], out[3n + i] = service.current
    end
end

function step!(mesh::Mesh, env::Autoscaling, action, random::Stream)
    reward = 0.0
    for (i, service) in enumerate(mesh.services)
        billed = work!(service, env, unscaled(env, action[i]), mesh)
        mesh.billed += billed
        reward -= env.costs[i] * billed
    end
    for request in mesh.served
        reward += forward!(mesh, env, request)
    end
    empty!(mesh.served)
    admit_arrivals!(mesh, env, random)
    for service in mesh.services
        level = utilization(service)
        service.summed_utilization += level
        service.previous = service.current
        service.current = (scaled(env, service.running), 2level - 1)
    end
    env.has_features && (mesh.trends .= followed.(mesh.trends, mesh.arrivals, mesh.time))
    mesh.time += 1
    return reward
end

"Scale, serve and boot. Gives the number of replicas that are billed."
@inline function work!(service::Deployment, env::Autoscaling, target::Int, mesh::Mesh)
    if env.boot == 1 && env.shutdown == 0
        # then no replica is under way from one step to the next
        service.running = min(service.running, target)
        serve!(service, mesh.served)
        return service.running = target
    end
    scale!(service, env, target, mesh.time)
    serve!(service, mesh.served)
    return finish_boots!(service, mesh.time)
end

function scale!(service::Deployment, env::Autoscaling, target::Int, time::Int)
    (; running, booting, closing) = service
    for _ in (env.shutdown > 0 ? target : running):(running - 1)
        push!(closing, time + env.shutdown)
    end
    service.running = min(running, target)
    while service.running + length(booting) > target
        pop!(booting)
    end
    while service.running + length(booting) < target
        push!(booting, time + env.boot - 1)
    end
end

@inline function serve!(service::Deployment, served::Vector{Request})
    kept = 0
    @inbounds for place in 1:service.present
        (; workload, hop, work, arrived) = service.queue[place]
        request = Request(workload, hop, work - (place <= service.running), arrived)
        request.work < 1.0e-9 ? push!(served, request) : (service.queue[kept += 1] = request)
    end
    service.present = kept
end

function finish_boots!(service::Deployment, time::Int)
    (; booting, closing) = service
    while !isempty(booting) && first(booting) <= time
        popfirst!(booting)
        service.running += 1
    end
    while !isempty(closing) && first(closing) <= time
        popfirst!(closing)
    end
    return service.running + length(booting) + length(closing)
end

"Send a request on to its next hop. Gives what it earns."
@inline function forward!(mesh::Mesh, env::Autoscaling, request::Request)
    (; path, service_times, deadline, value) = env.workloads[request.workload]
    hop = request.hop + 1
    if hop > length(path)
        is_in_time = mesh.time - request.arrived < deadline
        is_in_time ? mesh.in_time += 1 : mesh.late += 1
        return is_in_time * value
    end
    service = mesh.services[path[hop]]
    if service.present < service.running + env.waiting_places
        next = Request(request.workload, hop, service_times[hop], request.arrived)
        service.queue[service.present += 1] = next
    else
        mesh.dropped += 1
    end
    return 0.0
end

function admit_arrivals!(mesh::Mesh, env::Autoscaling, random::Stream)
    (; arriving) = mesh
    for j in eachindex(env.workloads), _ in 1:(
                mesh.arrivals[j] = count_arrivals!(mesh, env, j, random)
            )
        push!(arriving, j)
        other = position_at(uniform!(random), length(arriving)) # shuffles as it goes
        arriving[end], arriving[other] = arriving[other], j
    end
    foreach(j -> forward!(mesh, env, Request(j, 0, 0, mesh.time)), arriving)
    empty!(arriving)
end

@inline function count_arrivals!(mesh::Mesh, env::Autoscaling, j::Int, random::Stream)
    rate = env.rate_scale * next_rate!(mesh, env, j, random)
    if env.is_poisson
        count = 0
        while (rate -= randexp(random)) > 0
            count += 1
        end
        return count
    end
    count = unsafe_trunc(Int, (mesh.owed[j] += rate) + 1.0e-9)
    mesh.owed[j] -= count
    return count
end

@inline function next_rate!(mesh::Mesh, env::Autoscaling, j::Int, random::Stream)::Float64
    (; starts, lows, highs) = env.workloads[j]
    phase = mesh.time >= last(starts) ? length(starts) : searchsortedlast(starts, mesh.time)
    low, high = lows[phase], highs[phase]
    if env.load === :walk
        rate = clamp(mesh.rates[j], low, high)
        if uniform!(random) < env.change_chance
            least, most = max(low, rate - 1), min(high, rate + 1)
            rate = least - 1 + position_at(uniform!(random), most - least + 1)
        end
        return mesh.rates[j] = rate
    elseif env.load === :recorded
        moment = (mesh.offset + mesh.time) % last(env.ends)
        return high * env.levels[searchsortedlast(env.ends, moment) + 1]
    end
    swing = env.load === :sinusoid ? sinpi(2mesh.time / env.period) : 0.0
    return (low + high + swing * (high - low)) / 2
end

costs(mesh::Mesh, ::Autoscaling) = (; mesh.late, mesh.dropped, replicas = mesh.billed)

function details((; arrivals, services)::Mesh, ::Autoscaling)
    return (; arrivals, replicas = [one.running for one in services], utilization = utilization.(
        services,
    ))
end

function metrics(mesh::Mesh, ::Autoscaling)
    (; in_time, late, dropped, time) = mesh
    ended = max(in_time + late + dropped, 1)
    return (
        failed = (late + dropped) / ended,
        dropped = dropped / ended,
        replicas = mesh.billed / time,
        utilization = [service.summed_utilization / time for service in mesh.services],
    )
end

function draw!(picture::Picture, mesh::Mesh, env::Autoscaling)
    step, height = 0.9 / service_count(env), 0.72 / (env.max_replicas + env.waiting_places)
    for (i, service) in enumerate(mesh.services)
        middle = 0.05 + (i - 0.5) * step
        for place in 1:(service.running + length(service.booting))
            colour = place <= service.running ? BLUE : GREY
            box!(
                picture,
                middle - 0.32step,
                0.17 + (place - 1) * height,
                0.3step,
                0.8height,
                colour,
            )
        end
        for place in 1:service.present
            colour = place <= service.running ? GREEN : RED
            box!(
                picture,
                middle + 0.02step,
                0.17 + (place - 1) * height,
                0.3step,
                0.8height,
                colour,
            )
        end
        text!(picture, middle, 0.12, "service $i")
    end
    text!(picture, 0.5, 0.04, "blue: replicas   grey: booting   green: in service   red: waiting")
    text!(
        picture,
        0.5,
        0.95,
        "$(mesh.time) s: $(mesh.in_time) in time, $(mesh.late) late, $(mesh.dropped) dropped",
    )
end
