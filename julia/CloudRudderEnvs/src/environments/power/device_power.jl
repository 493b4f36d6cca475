# One device with a queue, which can sleep. Going to sleep and waking cannot be interrupted.
#
#     reward = -(joules + weight × the time integral of the requests waiting)
#
# By slots, the action is to stay, to sleep or to wake. By events, it is a timeout when the device
# goes idle; and when a request finds it asleep, to wake or to wait for the next.

@enum PowerMode BUSY = 1 UNUSED FALLING ASLEEP WAKING

"Watts, seconds and joules."
Base.@kwdef struct Device
    busy_power::Float64 = 2.15
    idle_power::Float64 = 0.9
    sleep_power::Float64 = 0.13
    sleep_time::Float64 = 0.6
    sleep_energy::Float64 = 2
    wake_time::Float64 = 1
    wake_energy::Float64 = 5
    service_time::Float64 = 0.05
end

function power_in(device::Device, mode::PowerMode)
    changing = (device.sleep_energy / device.sleep_time, device.wake_energy / device.wake_time)
    return (
        device.busy_power,
        device.idle_power,
        changing[1],
        device.sleep_power,
        changing[2],
    )[Int(mode)]
end

"The idle time in which a sleep just pays for itself."
function break_even(device::Device)
    changing = device.sleep_energy +
        device.wake_energy -
        device.sleep_power * (device.sleep_time + device.wake_time)
    return max(
        changing / (device.idle_power - device.sleep_power),
        device.sleep_time + device.wake_time,
    )
end

"""
`arrivals` are `:poisson` at `rates`, in `:bursts`, or `:switching` between the two after each
`spell`. `timeouts` are in break-even times.
"""
Base.@kwdef struct DevicePower <: Environment
    device::Device = Device()
    arrivals::Symbol = :bursts
    rates::RateCurve = RateCurve([0, 20], [0, 1])
    burst_gap::Float64 = 0.5
    burst_end::Float64 = 0.1
    lull::Float64 = 60
    spell::Float64 = 50_000
    weight::Float64 = 0.5
    by_events::Bool = false
    slot::Float64 = 0.5
    timeouts::Vector{Float64} = [0, 0.1, 0.2, 0.5, 1, 2, Inf]
    most_wait::Float64 = 5
    duration::Float64 = 100_000
    has_features::Bool = false
    horizon::Int = 10^12
end

mutable struct DeviceState
    const offset::Float64                      # in the rates
    const seconds::Vector{Float64}             # in each mode
    const hindsight::Union{Hindsight, Nothing} # for the features
    mode::PowerMode
    mode_ends::Float64
    now::Float64
    present::Int
    arrived::Int
    sleeps::Int
    next_arrival::Float64
    last_arrival::Float64
    first_waiting::Float64
    gaps::NTuple{3, Float64} # between arrivals, the latest first
    energy::Float64
    waited::Float64
end

const STAY, SLEEP, WAKE = 1:3
const WAKE_NOW, WAIT = 1:2

observation_space(env::DevicePower) = env.has_features ? feature_space(env) : Box(0, 1.0e15, 6)
action_space(env::DevicePower) = Discrete(env.by_events ? max(length(env.timeouts), WAIT) : 3)
cost_of(state::DeviceState, env::DevicePower) = state.energy + env.weight * state.waited

@inline function allowed((; mode)::DeviceState, env::DevicePower, option)
    env.by_events && return option <= (mode == ASLEEP ? WAIT : length(env.timeouts))
    return option == STAY || mode == (option == SLEEP ? UNUSED : ASLEEP)
end

@inline function observe!(out, state::DeviceState, env::DevicePower)
    env.has_features && return observe_features!(out, state, env)
    out[1], out[2], out[3] = Int(state.mode) - 1, state.present, state.now - state.last_arrival
    out[4], out[5], out[6] = state.gaps
    return
end

function start(env::DevicePower, random::Stream)
    state = DeviceState(
        uniform!(random) * lap(env.rates),
        zeros(5),
        env.has_features ? Hindsight(length(env.timeouts)) : nothing,
        UNUSED,
        Inf,
        0,
        0,
        0,
        0,
        0,
        0,
        0,
        (0, 0, 0),
        0,
        0,
    )
    redraw_luck!(state, env, random)
    return state
end

function redraw_luck!(state::DeviceState, env::DevicePower, random)
    is_burst = env.arrivals == :bursts ||
        (env.arrivals == :switching && iseven(floor(Int, state.now / env.spell)))
    due = randexp(random)
    gap = is_burst ?
        due * (uniform!(random) < env.burst_end ? env.lull : env.burst_gap) :
        time_for(env.rates, state.offset + state.now, due)
    state.next_arrival = state.now + gap
end

@inline enter!(state::DeviceState, mode::PowerMode, seconds = Inf) = (
    state.mode,
    state.mode_ends,
) = (mode, state.now + seconds)

function sleep!(state::DeviceState, env::DevicePower)
    state.sleeps += 1
    enter!(state, FALLING, env.device.sleep_time)
end

wake!(state::DeviceState, env::DevicePower) = enter!(state, WAKING, env.device.wake_time)

"To the next event, or to `limit`. Gives whether that was reached."
@inline function advance!(state::DeviceState, env::DevicePower, limit::Float64, random::Stream)
    (; mode, now), time = state, min(state.next_arrival, state.mode_ends, limit, env.duration)
    state.seconds[Int(mode)] += time - now
    state.energy += (time - now) * power_in(env.device, mode)
    state.waited += (time - now) * (state.present - (mode == BUSY))
    state.now = time
    if time == state.mode_ends
        state.present -= mode == BUSY
        enter!(state, mode == FALLING ? ASLEEP : UNUSED)
    elseif time == state.next_arrival
        state.present == 0 && (state.first_waiting = time)
        state.gaps, state.last_arrival = (time - state.last_arrival, state.gaps[1], state.gaps[2]),
            time
        state.present, state.arrived = state.present + 1, state.arrived + 1
        isnothing(state.hindsight) || note_gap!(state.hindsight, first(state.gaps), env)
        redraw_luck!(state, env, random)
    else
        return true
    end
    state.mode == UNUSED && state.present > 0 && enter!(state, BUSY, env.device.service_time)
    return false
end

function play_event!(state::DeviceState, env::DevicePower, action::Int, random::Stream)
    if state.mode == UNUSED
        deadline = state.now + env.timeouts[action] * break_even(env.device)
        advance!(state, env, deadline, random) && state.now < env.duration && sleep!(state, env)
    elseif action == WAKE_NOW ||
            advance!(state, env, max(state.first_waiting + env.most_wait, state.now), random)
        wake!(state, env)
    end
    while !(state.mode == UNUSED || (state.mode == ASLEEP && state.present > 0))
        advance!(state, env, Inf, random) && break
    end
end

function step!(state::DeviceState, env::DevicePower, action::Int, random::Stream)
    before = cost_of(state, env)
    if env.by_events
        play_event!(state, env, action, random)
    else
        action == SLEEP ? sleep!(state, env) : action == WAKE && wake!(state, env)
        limit = state.now + env.slot
        while !advance!(state, env, limit, random) end
    end
    return before - cost_of(state, env), state.now >= env.duration
end

costs(state::DeviceState, ::DevicePower) = (; waiting = state.waited, state.energy)

function metrics(state::DeviceState, env::DevicePower)
    seconds, busy = max(state.now, eps()), state.seconds[Int(BUSY)]
    return (;
        cost = cost_of(state, env) / seconds,
        power = state.energy / seconds,
        latency = (state.waited + busy) / max(state.arrived, 1),
        idle_energy = state.energy - busy * env.device.busy_power,
        sleeps = state.sleeps,
    )
end

details(
    (; seconds, arrived, present, energy, now)::DeviceState,
    ::DevicePower,
) = (; seconds, arrived, present, energy, now)

function draw!(picture::Picture, state::DeviceState, env::DevicePower)
    names, total = ("busy", "idle", "falling asleep", "asleep", "waking"), max(state.now, eps())
    shares = state.seconds / total
    bars!(picture, shares, names, ["$(tenths(100share))%" for share in shares])
    box!(picture, 0.18Int(state.mode) - 0.1, 0.095, 0.12, 0.015, AMBER)
    watts = round(state.energy / total; digits = 2)
    text!(
        picture,
        0.5,
        0.94,
        "$(tenths(state.now)) s: $(names[Int(state.mode)]), $(state.present) present, $watts W on average",
    )
end
