"""
The best in hindsight, with each service by itself. It pays for a request that it misses with its
share of the value. Its k-th replica is needed in the steps with k requests or more, and a dynamic
programme finds when to keep that one. This holds where work takes a step and any waiting is too late.
"""
function bound(mesh::Mesh, env::Autoscaling, random::Stream)
    (; workloads, horizon), total = env, 0.0
    needed, shares = zeros(Int, horizon, service_count(env)), fill(Inf, service_count(env))
    for step in 1:horizon
        step!(mesh, env, zeros(service_count(env)), random)
        for (count, (; path, value)) in zip(mesh.arrivals, workloads)
            step + length(path) <= horizon || continue
            total += count * value
            for (hop, i) in enumerate(path)
                needed[step + hop, i] += count
                shares[i] = min(shares[i], value / length(path))
            end
        end
    end
    for (i, cost) in enumerate(env.costs)
        own = view(needed, :, i)
        total -= cost * env.min_replicas * horizon
        for level in (env.min_replicas + 1):maximum(own)
            total -= level > env.max_replicas ?
                shares[i] * count(>=(level), own) :
                least_cost(own .>= level, cost, shares[i], env)
        end
    end
    return total
end

"Of one replica, which starts stopped."
function least_cost(is_needed, cost::Float64, missed::Float64, env::Autoscaling)
    stopped, running = 0.0, Inf
    for (step, is_wanted) in enumerate(is_needed)
        closing = cost * min(env.shutdown, env.horizon + 1 - step)
        stopped, running = min(stopped, running + closing) + is_wanted * missed,
            min(running, stopped + cost * env.boot) + cost
    end
    return min(stopped, running)
end

"""
One queue, whose calls move at no cost to the fastest replicas. It meets the episode's loads, with
luck of its own. This holds for one service of single cores, with exponential work and prices of 1.
"""
function bound(state::Balanced, env::LoadBalancing, random::Stream)
    paces = [0; cumsum(sort!(inv.(ShortestDelay(env).seconds); rev = true))]
    (; now), present, arrived, seconds = state, 1, 0, 0.0
    while arrived < env.horizon
        now >= state.next_spell && next_spell!(state, env)
        arriving, leaving = state.load * usual_rate(env), paces[min(present + 1, end)]
        gap = randexp(random) / (arriving + leaving)
        now, seconds = now + gap, seconds + gap * present
        is_arrival = uniform!(random) * (arriving + leaving) < arriving
        present, arrived = present + 2is_arrival - 1, arrived + is_arrival
    end
    return -seconds * usual_rate(env)
end
