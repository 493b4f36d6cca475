# The baselines of `Autoscaling`. Each sets a target count for every service.

abstract type Scaler end

"A scaler, with what it remembers."
struct Scaling{S <: Scaler, M}
    rule::S
    memory::M
    action::Vector{Float64}
end

first_memory(::Scaler, ::Autoscaling) = nothing
prepared(rule::Scaler, env::Autoscaling) = Scaling(
    rule,
    first_memory(rule, env),
    zeros(service_count(env)),
)

function ((; rule, memory, action)::Scaling)(mesh::Mesh, env::Autoscaling, _)
    for i in eachindex(mesh.services)
        count = clamp(target!(memory, rule, mesh, env, i), env.min_replicas, env.max_replicas)
        action[i] = scaled(env, count)
    end
    return action
end

"One more above a utilisation of `high`, and one fewer below `low`."
Base.@kwdef struct Threshold <: Scaler
    high::Float64 = 0.8
    low::Float64 = 0.5
end

function target!(_, rule::Threshold, mesh::Mesh, ::Autoscaling, i::Int)
    service = mesh.services[i]
    return service.running + (utilization(service) > rule.high) - (utilization(service) < rule.low)
end

"""
Knows each request's path, and has a replica ready for all that are one hop away. It never fails
where service and boot take one step and rates move by at most one.
"""
Base.@kwdef struct Oracle <: Scaler
    spare::Int = 1 # at each workload's first service
end

function target!(_, rule::Oracle, mesh::Mesh, env::Autoscaling, i::Int)
    wanted = 0
    for (j, (; path)) in enumerate(env.workloads), hop in eachindex(path)
        path[hop] == i || continue
        here = count_at(mesh.services[i], j, hop)
        if hop > 1
            wanted += max(here, count_at(mesh.services[path[hop - 1]], j, hop - 1))
        else
            (; starts, highs) = env.workloads[j]
            wanted += here + rule.spare * (highs[searchsortedlast(starts, mesh.time)] > 0)
        end
    end
    return wanted
end

function count_at(service::Deployment, workload::Int, hop::Int)
    return count(
        one -> one.workload == workload && one.hop == hop,
        view(service.queue, 1:service.present),
    )
end

"By count and service, the last step at which that count was recommended."
never_recommended(env::Autoscaling) = fill(typemin(Int), env.max_replicas, service_count(env))

"Notes a recommendation, and gives the highest of the last `window` steps."
function stabilised!(recommended::Matrix{Int}, i::Int, count::Int, time::Int, window::Int)
    recommended[clamp(count, 1, size(recommended, 1)), i] = time
    return findlast(>(time - window), view(recommended, :, i))::Int
end

"""
What a replica that is ordered now would meet. At hops that are over a boot's time into their path,
the requests are `known`: the most at any hop that close. For the others there are only the trends.
"""
struct Outlook
    known::Float64
    next::Float64 # one hop away
    recent::Float64
    usual::Float64
    variance::Float64
end

function outlook(trends::Vector{Trend}, mesh::Mesh, env::Autoscaling, i::Int)
    known = next = recent = usual = variance = 0.0
    for (j, (; path, service_times)) in enumerate(env.workloads), hop in eachindex(path)
        path[hop] == i || continue
        hop > 1 && (next += count_at(mesh.services[path[hop - 1]], j, hop - 1))
        if hop > env.boot
            known += maximum(k -> count_at(mesh.services[path[k]], j, k), (hop - env.boot):hop)
        else
            recent += service_times[hop] * trends[j].recent
            usual += service_times[hop] * trends[j].usual
            variance += service_times[hop] * trends[j].variance
        end
    end
    return Outlook(known, next, recent, usual, variance)
end

"""
A replica for each request of the [`Outlook`](@ref), with `reserve` deviations and a `spare` on top. It
adds `drain` for each request that waits, and keeps replicas for `hold` times what a restart takes.
"""
Base.@kwdef struct FeedForward <: Scaler
    smoothing::Float64 = 0.4
    reserve::Float64 = 1
    spare::Float64 = 0.5
    drain::Float64 = 0.5
    hold::Float64 = 1
end

first_memory(::FeedForward, env::Autoscaling) = (
    trends = fill(Trend(), length(env.workloads)),
    recommended = never_recommended(env),
)

function target!((; trends, recommended), rule::FeedForward, mesh::Mesh, env::Autoscaling, i::Int)
    if i == 1 && mesh.time > 0
        trends .= followed.(trends, mesh.arrivals, mesh.time - 1, rule.smoothing)
    end
    (; known, recent, variance), (; running, present) = outlook(trends, mesh, env, i),
        mesh.services[i]
    wanted = known + recent + rule.reserve * √variance + rule.spare * (recent > 0)
    wanted = max(wanted, min(present, running)) + rule.drain * max(present - running, 0)
    window = 1 + round(Int, rule.hold * (env.boot - 1 + env.shutdown))
    return stabilised!(recommended, i, round(Int, wanted), mesh.time, window)
end

"A `factor` times the work at the middle of each rate's range, and a `spare`."
Base.@kwdef struct Constant <: Scaler
    factor::Float64 = 1.5
    spare::Float64 = 1
end

function target!(_, rule::Constant, mesh::Mesh, env::Autoscaling, i::Int)
    work = 0.0
    for (; path, starts, lows, highs, service_times) in env.workloads, hop in eachindex(path)
        phase = searchsortedlast(starts, mesh.time)
        path[hop] == i && (work += service_times[hop] * (lows[phase] + highs[phase]) / 2)
    end
    return round(Int, rule.factor * env.rate_scale * work + rule.spare)
end

"Equations 2.2 and 2.3 of the thesis: every step, with no limit on scaling up."
Base.@kwdef struct ThesisHpa <: Scaler
    target::Float64 = 0.8
    tolerance::Float64 = 0.1
    window::Int = 60
end

function first_memory(::ThesisHpa, env::Autoscaling)
    return (
        latest = fill(env.min_replicas, service_count(env)),
        recommended = never_recommended(env),
    )
end

function target!((; latest, recommended), hpa::ThesisHpa, mesh::Mesh, ::Autoscaling, i::Int)
    service = mesh.services[i]
    ratio = min(1, utilization(service)) / hpa.target
    abs(ratio - 1) < hpa.tolerance || (latest[i] = ceil(Int, service.running * ratio - 1.0e-9))
    return stabilised!(recommended, i, latest[i], mesh.time, hpa.window)
end

"Kubernetes' own rule, every `period` steps, on the mean busy fraction since it last acted."
Base.@kwdef struct Hpa <: Scaler
    target::Float64 = 0.8
    tolerance::Float64 = 0.1
    window::Int = 300
    period::Int = Queueing.HPA_PERIOD
end

function first_memory(hpa::Hpa, env::Autoscaling)
    n, target = service_count(env), round(Int, 100hpa.target)
    (; up, down) = Queueing.Behavior()
    behavior = Queueing.Behavior(
        up = Queueing.changed(up; hpa.tolerance),
        down = Queueing.changed(down; hpa.tolerance, hpa.window),
    )
    rules = [
        Queueing.Hpa(; target, least = env.min_replicas, most = env.max_replicas, behavior)
        for _ in 1:n
    ]
    return (; busy = zeros(n), targets = fill(env.min_replicas, n), rules)
end

function target!((; busy, targets, rules), hpa::Hpa, mesh::Mesh, ::Autoscaling, i::Int)
    (; running, booting), now = mesh.services[i], mesh.time + 1.0
    busy[i] += min(1, utilization(mesh.services[i]))
    now % hpa.period == 0 || return targets[i]
    used, busy[i] = running * busy[i] / hpa.period, 0
    sample = Queueing.Sample(; used, measured = running, unready = length(booting))
    return targets[i] = Queueing.decide!(rules[i], now, running + length(booting), sample)
end

function baselines(::Autoscaling)
    return (
        oracle = Oracle(),
        threshold = Threshold(),
        hpa_thesis = ThesisHpa(),
        hpa_thesis_300 = ThesisHpa(window = 300),
        hpa = Hpa(),
        feed_forward = FeedForward(),
        constant = Constant(),
    )
end
