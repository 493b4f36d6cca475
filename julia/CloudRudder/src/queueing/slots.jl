# The wait for slots in the fluid model, as in a layered queueing network. N slots are a queue with N
# servers, whose service time is the response time of all that a slot is held over. That includes the
# waits for slots further down, so the waits are found as a fixed point.
#
# Let u₀ be the slots' utilisation if nothing that they cover queued, and u what it is with those
# queues. The slots bound the queues inside them, so only u₀ ≥ 1 is sure to be an overload, and
#
#     1 - ρ = (1 - u₀)² / (1 - 2u₀ + u)
#
# is u to first order, but stays below 1. A request waits with the chance C(N, ρ) u₀/u, where C is
# Erlang's formula: the rest of the waiting only moves out of the queues inside, which count it. The
# wait is exponential, with the mean ρ / (λ (1 - ρ)).

const MOST_SWEEPS, SETTLED_CHANCE = 30, 1.0e-9

"Whether a replica has a core for each of its workers, so that all of its queueing is for those."
function never_shares(network::Network, setting::Setting, r::Int)
    has_enough = network.replicas[r].workers.size <= primal(setting.cores[r])
    return network.workers[r] > 0 && has_enough && isnothing(law_of(network, setting, r))
end

"By semaphore: the requests a second, and the slots that they keep busy. Work is not stretched."
function slot_demand(latency::Latency{T}, setting::Setting{T}) where {T}
    (; network, weights, means, stretch) = latency
    rates, busy = zeros(T, length(network.semaphores)), zeros(T, length(network.semaphores))
    function add!(semaphore::Int, rate::T, held::T)
        semaphore > 0 && (rates[semaphore] += rate; busy[semaphore] += rate * held)
    end
    for (route, visits) in zip(network.routes, network.visits), (i, r) in enumerate(route.replicas)
        rate, held = setting.rate * visits * weights[r], means[route.offset + i]
        for step in route.steps
            step.kind == COMPUTE &&
                (held -= mean_time(step.work[i]) * (stretch[r] - inv(setting.speed[r])))
            for branch in step.branches
                branch.connections[i] == branch.dependency == 0 && continue
                calls = rate * mean_count(branch)
                add!(branch.connections[i], calls, connected_mean(latency, branch, i))
                add!(branch.dependency, calls, mean_delay(network, weights, branch, i))
            end
        end
        add!(network.workers[r], rate, held)
    end
    return rates, busy
end

"By semaphore: u₀, which grows in proportion to the rate."
function offered_slots(network::Network, setting::Setting{T}) where {T}
    isempty(network.semaphores) && return T[]
    idle = stretched_latency(network, setting.weights, map(inv, setting.speed))
    _, busy = slot_demand(idle, setting)
    return T[busy[s] / one.slots.size for (s, one) in enumerate(network.semaphores)]
end

"The chance that all of `servers` are busy, at a utilisation between 0 and 1."
function erlang_c(servers::Float64, utilization::Real)
    offered, blocked = servers * primal(utilization), 1.0
    for n in 1:floor(Int, servers)
        (blocked *= offered / (n + offered * blocked)) < 1.0e-30 && return zero(utilization)
    end
    # The recursion has a closed derivative, so that it need not run on a tape.
    slope = servers * blocked * (servers / offered - 1 + blocked)
    tracked = blocked + slope * (utilization - primal(utilization))
    return tracked / (1 - utilization * (1 - tracked))
end

"As `stretched_latency`, with the waits for slots. None of them may be overloaded."
function waiting_latency(
    network::Network,
    setting::Setting{T},
    stretch::Vector{T},
    measured::Vector{Float64} = Float64[],
) where {T}
    latency = stretched_latency(network, setting.weights, stretch, measured)
    isempty(network.semaphores) && return latency
    offered, (; wait_chance, wait_time) = offered_slots(network, setting), latency
    for _ in 1:MOST_SWEEPS
        (rates, busy), change = slot_demand(latency, setting), 0.0
        for (s, (; slots)) in enumerate(network.semaphores)
            (least = offered[s]) > 0 || continue
            held = max(busy[s] / slots.size, least)
            free = (1 - least)^2 / (1 - 2least + held)
            chance = erlang_c(slots.size, 1 - free) * least / held
            change = max(change, abs(primal(chance) - primal(wait_chance[s])))
            wait_chance[s], wait_time[s] = chance, (1 - free) / (rates[s] * free)
        end
        find_means!(latency, measured)
        change < SETTLED_CHANCE && break
    end
    return latency
end

"By semaphore: the mean number of requests that wait for it."
function waiting_for_slots(latency::Latency{T}, setting::Setting{T}) where {T}
    rates, _ = slot_demand(latency, setting)
    return T[rate * mean_wait(latency, s) for (s, rate) in enumerate(rates)]
end
