# Hosts with two applications each, and a virtual machine for each tier. An action is the whole
# configuration: for each machine its cores, memory and share of the disk, and for each application
# its threads, keep-alive and cache. Where a host's machines ask for too much, all get less in proportion.
#
#     performance = geometric mean of throughput / (clients / think time) - penalty × mean (1 - SLA yield)
#
# The reward is that over all hosts, from measurements with noise.

"""
A host's settings are levels from 1: three for each of its machines, and then three for each
application. `rates` lead the clients if `is_recorded`, with a peak of 1.
"""
Base.@kwdef struct VmTuning <: Environment
    app::Application = Application()
    hosts::Int = 1
    cores::Float64 = 8
    memory::Float64 = 8192
    clients::Vector{Int} = [100, 600]
    mix::Vector{Float64} = [0.5, 5]
    spell::Int = 100
    rates::RateCurve = RateCurve()
    is_recorded::Bool = false
    step_seconds::Float64 = 60
    threads::Int = 150
    keep_alive::Float64 = 15
    cache::Float64 = 256
    noise::Float64 = 0.03
    penalty::Float64 = 0.5
    has_features::Bool = false
    horizon::Int = 300
end

const MACHINES, APPLICATIONS, KNOBS, MACHINE_KNOBS = 4, 2, 18, 12
const CPU, RAM, DISK, SWAP = 1:4
const CORE_STEP, MEMORY_STEP, IO_STEPS, THREAD_STEP, THREAD_LEVELS, KEEP_ALIVE_LEVELS = 0.25,
    256,
    16,
    50,
    12,
    11

"What a host's monitor gives. `use` is by resource and machine."
struct Reading
    use::Matrix{Float64}
    throughputs::Vector{Float64} # over clients / think time
    responses::Vector{Float64}
    clients::Vector{Float64}
end

mutable struct Host
    const levels::Vector{Int}
    const memory::Vector{Float64} # that the last step asked for and got
    const clients::Vector{Clients}
    const offsets::Vector{Float64} # in the rates
    const reading::Reading
    measured::Float64
    performance::Float64
end

mutable struct TuningState
    const hosts::Vector{Host}
    const history::Vector{Float64} # of the true performance
    throughput::Float64            # totals
    violations::Float64
    allocated::Float64
end

"The levels of each resource that a host has."
host_levels(env::VmTuning) = (
    floor(Int, env.cores / CORE_STEP),
    floor(Int, env.memory / MEMORY_STEP),
    IO_STEPS,
)

function top_level(env::VmTuning, knob::Int)
    knob <= MACHINE_KNOBS && return host_levels(env)[mod1(knob, 3)] - (MACHINES - 1)
    return (THREAD_LEVELS, KEEP_ALIVE_LEVELS, host_levels(env)[RAM] ÷ 2)[mod1(knob, 3)]
end

machine_knob(machine::Int, resource::Int) = 3(machine - 1) + resource
keep_alive_at(level::Int) = 2.0level - 1
unit_of(env::VmTuning, knob::Int, level::Real) = (level - 1) / (top_level(env, knob) - 1)
level_of(env::VmTuning, knob::Int, unit::Real) = 1 +
    round(Int, clamp(unit, 0, 1) * (top_level(env, knob) - 1))

"Equal shares, and the applications' own settings."
function default_levels(env::VmTuning)
    own = round.(
        Int,
        [env.threads / THREAD_STEP, (env.keep_alive + 1) / 2, env.cache / MEMORY_STEP],
    )
    levels = [repeat(collect(host_levels(env) .÷ MACHINES), MACHINES); repeat(own, APPLICATIONS)]
    return clamp.(levels, 1, top_level.(Ref(env), 1:KNOBS))
end

const READINGS = 4MACHINES + 2APPLICATIONS

action_space(env::VmTuning) = Box(-1, 1, KNOBS * env.hosts)
observation_space(env::VmTuning) = env.has_features ?
    feature_space(env) :
    Box(0, 10, (KNOBS + READINGS) * env.hosts)

function observe!(out, state::TuningState, env::VmTuning)
    env.has_features && return observe_features!(out, state, env)
    for (number, (; levels, reading)) in enumerate(state.hosts)
        before = (number - 1) * (KNOBS + READINGS)
        foreach(knob -> out[before + knob] = unit_of(env, knob, levels[knob]), 1:KNOBS)
        foreach(k -> out[before + KNOBS + k] = min(reading.use[k], 10), 1:4MACHINES)
        for app in 1:APPLICATIONS
            last = before + KNOBS + 4MACHINES + 2app
            out[last - 1], out[last] = reading.throughputs[app],
                min(reading.responses[app] / env.app.sla, 10)
        end
    end
end

taken(levels::Vector{Int}, resource::Int) = sum(
    machine -> levels[machine_knob(machine, resource)],
    1:MACHINES,
)

"What a machine gets of a resource, in levels."
function granted(env::VmTuning, levels::Vector{Int}, machine::Int, resource::Int)
    return levels[machine_knob(machine, resource)] *
        min(host_levels(env)[resource] / taken(levels, resource), 1)
end

function tiers_of(env::VmTuning, levels::Vector{Int}, app::Int, memory_before = nothing)
    machines, knob = (2app - 1, 2app), MACHINE_KNOBS + 3(app - 1)
    cores = map(machine -> CORE_STEP * granted(env, levels, machine, CPU), machines)
    memory = map(machines) do machine
        own = MEMORY_STEP * granted(env, levels, machine, RAM)
        isnothing(memory_before) ? own : (own + memory_before[machine]) / 2
    end
    io = granted(env, levels, 2app, DISK) / IO_STEPS
    return Tiers(
        cores,
        memory,
        io,
        THREAD_STEP * levels[knob + 1],
        keep_alive_at(levels[knob + 2]),
        MEMORY_STEP * levels[knob + 3],
    )
end

function performance(env::VmTuning, throughputs, responses)
    missed = sum(response -> 1 - sla_yield(env.app, response), responses) / APPLICATIONS
    return sqrt(prod(throughputs)) - env.penalty * missed
end

"From each application's requests a second."
function true_performance(
    env::VmTuning,
    clients::Vector{Clients},
    served::NTuple{APPLICATIONS, Float64},
)
    own = ntuple(app -> clients[app], APPLICATIONS)
    shares = map((one, rate) -> rate * env.app.think / one.count, own, served)
    return performance(
        env,
        shares,
        map((one, rate) -> response_time(env.app, one, rate), own, served),
    )
end

function monitor!(host::Host, env::VmTuning, random::Stream)
    (; use, throughputs, responses), noisy = host.reading,
        value -> value * clamp(1 + env.noise * randn(random), 0.1, 2)
    served = ntuple(APPLICATIONS) do app
        clients, own = host.clients[app], tiers_of(env, host.levels, app, host.memory)
        rate, demands = throughput(env.app, clients, own), station_demands(env.app, clients, own)
        for tier in 1:2
            machine = 2(app - 1) + tier
            use[CPU, machine], use[DISK, machine] = noisy(rate * demands[tier]),
                noisy((tier - 1) * rate * demands[3])
            use[RAM, machine] = noisy(min(memory_use(env.app, own)[tier] / own.memory[tier], 1))
            use[SWAP, machine] = noisy(swapping(env.app, own)[tier])
        end
        throughputs[app], responses[app] = noisy(rate * env.app.think / clients.count),
            noisy(response_time(env.app, clients, rate))
        host.reading.clients[app] = clients.count
        return rate
    end
    foreach(
        machine -> host.memory[machine] = MEMORY_STEP * granted(env, host.levels, machine, RAM),
        1:MACHINES,
    )
    host.measured, host.performance = performance(env, throughputs, responses),
        true_performance(env, host.clients, served)
    return served
end

"For the step after so many."
function change_clients!(host::Host, env::VmTuning, steps::Int, random::Stream)
    (low, high), (least, most) = env.clients, env.mix
    for app in 1:APPLICATIONS
        (; count, mix) = host.clients[app]
        if steps % env.spell == 0
            count, mix = between!(random, low, high),
                ntuple(_ -> least * (most / least)^uniform!(random), 3)
        end
        if env.is_recorded
            count = low +
                round(
                    Int,
                    (high - low) * rate_at(env.rates, host.offsets[app] + steps * env.step_seconds),
                )
        end
        host.clients[app] = Clients(count, mix)
    end
end

function new_host(env::VmTuning, random::Stream)
    levels, offsets = default_levels(env),
        [uniform!(random) * lap(env.rates) for _ in 1:APPLICATIONS]
    memory = [MEMORY_STEP * granted(env, levels, machine, RAM) for machine in 1:MACHINES]
    reading = Reading(zeros(4, MACHINES), (zeros(APPLICATIONS) for _ in 1:3)...)
    host = Host(levels, memory, fill(Clients(1, (1, 1, 1)), APPLICATIONS), offsets, reading, 0, 0)
    change_clients!(host, env, 0, random)
    monitor!(host, env, random)
    return host
end

start(env::VmTuning, random::Stream) = TuningState(
    [new_host(env, random) for _ in 1:env.hosts],
    [],
    0,
    0,
    0,
)

function step!(state::TuningState, env::VmTuning, values, random::Stream)
    for (number, host) in enumerate(state.hosts)
        map!(
            knob -> level_of(env, knob, (values[(number - 1) * KNOBS + knob] + 1) / 2),
            host.levels,
            1:KNOBS,
        )
        for (clients, served) in zip(host.clients, monitor!(host, env, random))
            state.throughput += served
            state.violations += response_time(env.app, clients, served) > env.app.sla
        end
        state.allocated += sum(
            granted(env, host.levels, machine, resource) / host_levels(env)[resource]
            for machine in 1:MACHINES, resource in 1:3
        ) /
            3
        change_clients!(host, env, length(state.history) + 1, random)
    end
    push!(state.history, sum(host -> host.performance, state.hosts) / env.hosts)
    return sum(host -> host.measured, state.hosts) / env.hosts
end

costs(state::TuningState, ::VmTuning) = (; state.violations)

function metrics(state::TuningState, env::VmTuning)
    count = max(length(state.history), 1) * env.hosts
    return (;
        performance = sum(state.history) * env.hosts / count,
        throughput = state.throughput / count,
        violations = state.violations / (APPLICATIONS * count),
        allocated = state.allocated / count,
    )
end

function details((; history, hosts)::TuningState, ::VmTuning)
    (; clients, levels) = first(hosts)
    return (; history, levels, clients = [one.count for one in clients], mix = [
        one.mix[k]
        for k in 1:3, one in clients
    ])
end

function draw!(picture::Picture, state::TuningState, env::VmTuning)
    (; levels, reading, clients) = first(state.hosts)
    for (resource, name) in enumerate(("cores", "memory", "disk"))
        left, bottom = 0.18, 0.85 - 0.2resource
        text!(picture, 0.09, bottom + 0.07, name)
        box!(picture, left, bottom, 0.77, 0.14, PALE)
        for machine in 1:MACHINES
            width = 0.77granted(env, levels, machine, resource) / host_levels(env)[resource]
            box!(picture, left, bottom, 0.97width, 0.14, GREY)
            box!(
                picture,
                left,
                bottom,
                0.97width,
                0.14min(reading.use[resource, machine], 1),
                colour_of(machine),
            )
            left += width
        end
    end
    for (app, one) in enumerate(clients)
        text!(
            picture,
            0.5app - 0.25,
            0.16,
            "$(one.count) clients wait $(round(reading.responses[app]; digits = 2)) s",
        )
    end
    text!(picture, 0.5, 0.05, "web, database, web, database: the shares across, their use upwards")
    text!(
        picture,
        0.5,
        0.9,
        "step $(length(state.history)), the first host: performance $(round(first(state.hosts).performance; digits = 2))",
    )
end
