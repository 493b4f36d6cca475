# `DevicePower` by events has a row for each option.
#
#     1-4    for a timeout: what it would have cost beyond the best, by each memory of `Hindsight`; and
#            its length
#     5-8    for waiting while asleep: 1, the price of the requests' waiting, the share of late gaps
#            that were short, and how long the first request has waited

feature_shape(env::DevicePower) = (action_space(env).count, 8)

function features(state::DeviceState, env::DevicePower, option::Int, _)
    hindsight, none = state.hindsight::Hindsight, (0.0, 0.0, 0.0, 0.0)
    if state.mode == ASLEEP
        option == WAIT || return (none..., none...)
        price = rough_log(env.weight * state.present / env.device.idle_power + 0.01) / 2
        waited = (state.now - state.first_waiting) / max(env.most_wait, eps())
        return (none..., 1.0, Float64(price), hindsight.short_share, waited)
    end
    option <= length(env.timeouts) || return (none..., none...)
    return ((5 .* regrets(hindsight, option))..., 1 - inv(1 + env.timeouts[option]), none...)
end

# `ClusterPower` has a row for each server. Times are over the longest job's.
#
#     1-4    whether it is awake, its mean claim, and with the job its largest claim and their spread
#     5, 6   by how long the job would outlast its work, and by how long its work would outlast the job
#     7, 8   where the job has to queue: the jobs before it, and the time until one ends
#     9, 10  the job's duration and its mean demand

feature_shape(env::ClusterPower) = (env.servers, 10)

function features(state::ClusterState, env::ClusterPower, number::Int, _)
    (; job, now), server, unit = state, state.servers[number], inv(env.durations[2])
    a, b, c = server.claimed .+ job.demand
    most, least = @fastmath(max(a, b, c)), @fastmath(min(a, b, c))
    beyond, is_full = unit * outlasting(state, server), most > SLACK
    soonest = isempty(server.running) ? now : first(last(server.running))
    return (
        is_awake(server),
        sum(server.claimed) / 3,
        most,
        2(most - least),
        2max(beyond, 0),
        2max(-beyond, 0),
        is_full * (1 + length(server.queue)) / 4,
        is_full * 10unit * (soonest - now),
        2unit * job.duration,
        2sum(job.demand),
    )
end
