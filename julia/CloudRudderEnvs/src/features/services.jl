# `Autoscaling` has a row for each service. Counts are on the scale of its action.
#
#     1-4    replicas running, replicas booting, requests present, and those of them that wait
#     5-8    its `Outlook`: the requests that are known, and the recent rate, the usual rate and the
#            deviation of the others
#     9      the requests that are one hop away
#     10-12  1 / boot, the steps that a restart is billed for, and its cost over a request's value

feature_shape(env::Autoscaling) = (service_count(env), 12)

function features(mesh::Mesh, env::Autoscaling, i::Int, _)
    (; running, booting, present), own = mesh.services[i], outlook(mesh.trends, mesh, env, i)
    counts = (
        (running, length(booting), present, max(present - running, 0))...,
        (own.known, own.recent, own.usual, √own.variance, own.next)...,
    )
    value = maximum(workload -> workload.value, env.workloads)
    restart, price = env.boot + env.shutdown, env.costs[i] / max(value, env.costs[i], eps())
    return (
        (counts .* (2 / (env.max_replicas - env.min_replicas)))...,
        inv(env.boot),
        rough_log(restart) / 2,
        8price,
    )
end

# `LoadBalancing` by call has a row for each replica.
#
#     1-3    its calls under way, whether a core is free, and its capacity against the mean
#     4, 5   the mean calls under way, and the share of all capacity that is busy

feature_shape(env::LoadBalancing) = (length(env.pools), 5)

calls_at(state::Balanced, place::Int) = state.run.ledgers.active[
    Queueing.asking_ledger(state.run) + place,
]

cores_at(state::Balanced, env::LoadBalancing, place::Int) = state.run.stations[replicas(
    env,
)[place]].cores

function common_features(state::Balanced, env::LoadBalancing)
    calls = busy = 0.0
    for (place, capacity) in enumerate(state.capacities)
        calls += calls_at(state, place)
        busy += capacity * min(calls_at(state, place) / cores_at(state, env, place), 1)
    end
    return rough_log(1 + calls / length(env.pools)), busy / length(env.pools)
end

function features(state::Balanced, env::LoadBalancing, place::Int, common)
    calls, capacity = calls_at(state, place), state.capacities[place]
    return (
        rough_log(1 + calls),
        calls < cores_at(state, env, place),
        rough_log(capacity),
        common...,
    )
end
