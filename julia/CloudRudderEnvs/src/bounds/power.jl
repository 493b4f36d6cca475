"""
The best in hindsight, by dynamic programming. After each request the device stays on for the next, or
sleeps and is awake just as some later one comes. Falling asleep and waking take no time.
"""
function bound(state::DeviceState, env::DevicePower, random::Stream)
    (; device), times = env, [0.0]
    while (state.now = state.next_arrival) < env.duration
        push!(times, state.now)
        redraw_luck!(state, env, random)
    end
    extra, serving = device.idle_power - device.sleep_power, device.busy_power - device.idle_power
    change = device.sleep_energy +
        device.wake_energy -
        device.sleep_power * (device.sleep_time + device.wake_time)
    costs = zeros(length(times)) # the least, with the device on at each arrival
    for last in 2:length(times)
        costs[last], waiting = costs[last - 1] + extra * (times[last] - times[last - 1]), 0.0
        for before in (last - 1):-1:1
            costs[last] = min(costs[last], costs[before] + change + waiting)
            waiting += env.weight * (times[last] - times[before])
            # Waking for the earlier of these would now save more than it costs.
            env.weight * (times[last] - times[before]) > change && break
        end
    end
    # The last requests may be left waiting.
    left = reverse(cumsum(reverse([env.duration .- times[2:end]; 0])))
    return -minimum(costs + env.weight * left) -
        device.sleep_power * env.duration -
        serving * device.service_time * (length(times) - 1)
end

"""
Servers are full in the scarcest resource for as long as they are on, and change at no cost. Their
power above idle is in proportion to the processor's use, which is the least that it can be.
"""
function bound(state::ClusterState, env::ClusterPower, random::Stream)
    (; idle_power, peak_power), seconds = env.machine, state.job.duration .* state.job.demand
    for _ in 2:env.jobs
        (; duration, demand), _ = drawn_work(env, random), randexp(random) # the gap
        seconds = seconds .+ duration .* demand
    end
    return -(idle_power * maximum(seconds) + (peak_power - idle_power) * first(seconds)) /
        JOULES_PER_REWARD
end
