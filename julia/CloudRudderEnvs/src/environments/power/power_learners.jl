# The two learners of `DevicePower`. Both start from nothing in each episode.

"""
Q-learning by slots, over the mode, the queue and the time since the last arrival. Arrivals do not
depend on what it does, so each slot updates every mode and queue, as if they had held. So it needs
no exploration. With a `latency` to keep, it moves its own weight up and down.
"""
Base.@kwdef mutable struct AdaptiveDpm
    latency::Float64 = Inf
    least_rate::Float64 = 0.005
    values::Array{Float64, 4} = zeros(0, 0, 0, 0) # by whether it switches, queue + 1, phase and bin
    visits::Vector{Int} = Int[]
    weight::Float64 = 0
    bin::Int = 0
    now::Float64 = 0 # at the last update, as are the next two
    arrived::Int = 0
    waited::Float64 = 0
end

const MOST_QUEUE, QUIET_BINS, REQUESTS_TO_ADAPT = 4, 16, 500

"Single slots at first, and then each bin half as long again as all before it."
function quiet_bin(state::DeviceState, env::DevicePower)
    slots = floor(Int, (state.now - state.last_arrival) / env.slot)
    return slots < 6 ? slots + 1 : min(7 + floor(Int, log(1.5, slots / 6)), QUIET_BINS)
end

slots_for(env::DevicePower, seconds::Float64) = clamp(round(Int, seconds / env.slot), 1, 20)

"The phases are on, those of falling asleep after the first, asleep, and those of waking after the first."
function learn!(rule::AdaptiveDpm, env::DevicePower, arrivals::Int, next_bin::Int)
    (; values, bin), (; device) = rule, env
    down, up = slots_for(env, device.sleep_time), slots_for(env, device.wake_time)
    rate, level = max(inv(rule.visits[bin] += 1), rule.least_rate),
        min(values[1, 1, 1, next_bin], values[2, 1, 1, next_bin])
    resting = device.sleep_power * env.slot
    falling = resting + (device.sleep_energy - device.sleep_power * device.sleep_time) / down
    waking = resting + (device.wake_energy - device.sleep_power * device.wake_time) / up
    function update!(action::Int, queue::Int, phase::Int, joules::Float64, next::Int)
        waiting = phase == next == 1 ? 0.0 : queue + arrivals / 2
        later = next == 1 ? 0 : min(queue + arrivals, MOST_QUEUE)
        is_free = next == 1 || next == down + 1
        first, second = values[1, later + 1, next, next_bin], values[2, later + 1, next, next_bin]
        onwards = !is_free ? first : later == MOST_QUEUE ? second : min(first, second)
        target = joules + rule.weight * env.slot * waiting + onwards - level
        values[action, queue + 1, phase, bin] += rate *
            (target - values[action, queue + 1, phase, bin])
    end
    for phase in (down + up):-1:2, queue in 0:MOST_QUEUE
        next = mod1(phase + 1, down + up)
        phase == down + 1 && update!(1, queue, phase, resting, phase)
        update!(1 + (phase == down + 1), queue, phase, phase <= down ? falling : waking, next)
    end
    update!(2, 0, 1, falling, 2), update!(1, 0, 1, device.idle_power * env.slot, 1)
    return
end

function (rule::AdaptiveDpm)(state::DeviceState, env::DevicePower, _)
    bin, down = quiet_bin(state, env), slots_for(env, env.device.sleep_time)
    if isempty(rule.values)
        rule.values = zeros(
            2,
            MOST_QUEUE + 1,
            down + slots_for(env, env.device.wake_time),
            QUIET_BINS,
        )
        rule.visits, rule.weight = zeros(Int, QUIET_BINS),
            rule.latency < Inf ? max(env.weight, 0.01) : env.weight
    elseif rule.now < state.now
        arrivals = state.arrived - rule.arrived
        learn!(rule, env, arrivals, bin)
        excess = state.waited - rule.waited - arrivals * (rule.latency - env.device.service_time)
        rule.latency < Inf &&
            (
                rule.weight = clamp(
                    rule.weight * exp(excess / (rule.latency * REQUESTS_TO_ADAPT)),
                    1.0e-4,
                    1.0e4,
                )
            )
    end
    rule.bin, rule.now, rule.arrived, rule.waited = bin, state.now, state.arrived, state.waited
    switches(phase) = rule.values[2, state.present + 1, phase, bin] <
        rule.values[1, state.present + 1, phase, bin]
    state.mode == UNUSED && return switches(1) ? SLEEP : STAY
    return state.mode == ASLEEP && (state.present >= MOST_QUEUE || switches(down + 1)) ? WAKE : STAY
end

"""
TD(λ) by events. Its state is the queue, and whether naive Bayes expects the next gap to be over
break-even, from whether each of the last three was.
"""
Base.@kwdef mutable struct NearOptimalDpm
    discount_rate::Float64 = 0.01
    trace::Float64 = 0.3
    least_rate::Float64 = 0.0005
    exploration::Float64 = 0.002
    table::Union{TdTable, Nothing} = nothing
    path::TdPath = TdPath()
    # By whether a past gap was long, which one it was, and whether the next was long.
    counts::Array{Float64, 3} = ones(2, 3, 2)
    longs::NTuple{3, Int} = (1, 1, 1)
    now::Float64 = -1 # at the last decision, as are the next four
    cost::Float64 = 0
    arrived::Int = 0
    last_arrival::Float64 = 0
    action::Int = 1
end

function expects_long!(rule::NearOptimalDpm, state::DeviceState, env::DevicePower)
    (; counts), longs = rule, 1 .+ (state.gaps .> break_even(env.device))
    if 0 < (newer = state.arrived - rule.arrived) <= 3
        foreach(k -> counts[rule.longs[k], k, longs[newer]] += 1, 1:3)
    end
    rule.longs = longs
    belief(class) = prod(k -> counts[longs[k], k, class], 1:3) /
        (counts[1, 1, class] + counts[2, 1, class])^2
    return belief(2) > belief(1)
end

"""
About what an oracle would have paid since the last decision, for the gaps that have ended. No action
changes that, and taking it off the cost takes most of the noise with it.
"""
function unavoidable(rule::NearOptimalDpm, state::DeviceState, env::DevicePower)
    (; idle_power, sleep_power), sleeping = env.device, gap_cost(env, 0.0, Inf)
    extra = idle_power - sleep_power
    cost = sleep_power * (state.now - rule.now) + extra * (state.last_arrival - rule.last_arrival)
    for k in 1:min(state.arrived - rule.arrived, length(state.gaps))
        cost -= max(extra * state.gaps[k] - sleeping, 0.0)
    end
    return cost
end

function (rule::NearOptimalDpm)(state::DeviceState, env::DevicePower, random)
    rule.now == state.now && return rule.action
    if isnothing(rule.table)
        values = zeros(action_space(env).count, 2(MOST_QUEUE + 1))
        rule.table = TdTable(;
            values,
            rule.discount_rate,
            rule.trace,
            rule.least_rate,
            rule.exploration,
            optimism = 3,
            shared_rate = 0.002,
        )
    end
    table, count = rule.table::TdTable, state.mode == UNUSED ? length(env.timeouts) : WAIT
    own = 2min(state.present, MOST_QUEUE) + 1 + expects_long!(rule, state, env)
    cost = cost_of(state, env) - rule.cost - unavoidable(rule, state, env)
    onwards = minimum(view(table.values, 1:count, own))
    learn!(rule.path, table, state.now - rule.now, cost, onwards)
    rule.now, rule.cost, rule.arrived = state.now, cost_of(state, env), state.arrived
    rule.last_arrival = state.last_arrival
    return rule.action = choose!(rule.path, table, own, count, random)
end
