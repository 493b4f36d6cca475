# Policies for `VmTuning` manage each host by itself: `manage!(manager, host, env, random)` gives its
# next levels.

abstract type HostManager end

mutable struct ByHost{M <: HostManager}
    const managers::Vector{M}
    const values::Vector{Float64}
    steps::Int
end

trained(manager::HostManager, ::VmTuning) = manager

function prepared(manager::HostManager, env::VmTuning)
    ready = trained(manager, env)
    return ByHost([deepcopy(ready) for _ in 1:env.hosts], zeros(KNOBS * env.hosts), -1)
end

function (policy::ByHost)(state::TuningState, env::VmTuning, random)
    policy.steps == length(state.history) && return policy.values
    for (number, host) in enumerate(state.hosts)
        levels = manage!(policy.managers[number], host, env, random)
        foreach(
            knob -> policy.values[(number - 1) * KNOBS + knob] = 2unit_of(env, knob, levels[knob]) -
                1,
            1:KNOBS,
        )
    end
    policy.steps = length(state.history)
    return policy.values
end

struct Static <: HostManager end

manage!(::Static, ::Host, env::VmTuning, _) = default_levels(env)

"""
Move each machine's resources by `moves[resource, machine]`. The host first takes back, and then gives
what it has. It gives the levels, and which machines it had to refuse.
"""
function answer_requests(host::Host, env::VmTuning, moves::Matrix{Int})
    levels, is_refused = copy(host.levels), falses(MACHINES)
    for move in (-1, 1), machine in 1:MACHINES, resource in 1:3
        moves[resource, machine] == move || continue
        knob, is_full = machine_knob(machine, resource),
            taken(levels, resource) >= host_levels(env)[resource]
        move > 0 && is_full ?
            (is_refused[machine] = true) :
            (levels[knob] = max(levels[knob] + move, 1))
    end
    return levels, is_refused
end

Base.@kwdef struct UseThresholds <: HostManager
    high::Float64 = 0.8
    low::Float64 = 0.3
end

function manage!(rule::UseThresholds, host::Host, env::VmTuning, _)
    use = host.reading.use[1:3, :]
    return first(answer_requests(host, env, (use .> rule.high) .- (use .< rule.low)))
end

"It knows the clients of the coming step."
Base.@kwdef mutable struct Optimum <: HostManager
    clients::Vector{Clients} = Clients[]
    levels::Vector{Int} = Int[]
end

function manage!(rule::Optimum, host::Host, env::VmTuning, _)
    rule.clients == host.clients ||
        ((rule.clients, rule.levels) = (copy(host.clients), best_levels(env, host.clients)))
    return rule.levels
end

function baselines(::VmTuning)
    return (
        static = Static(),
        thresholds = UseThresholds(),
        proportional = Proportions(),
        iballoon = Balloons(),
        url = Stepper(is_warm = true, curiosity = 0.015),
        q_learning = Stepper(),
        cotuner = Tuner(),
        nelder_mead = Tuner(method = :simplex),
        random_search = Tuner(method = :random),
        vm_only = Tuner(scope = :machines),
        app_only = Tuner(scope = :applications),
        alternating = Tuner(scope = :alternating),
        optimum = Optimum(),
    )
end
