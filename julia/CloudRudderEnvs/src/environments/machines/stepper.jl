# URL: Q-learning over a host's whole configuration. An action moves one setting by a level, or holds.
#
# A table over 18 settings would never see a state twice. So Q of a move is one value for its setting
# and direction, plus one for its level too. Its reward is the change of the measured performance, and
# the opposite move learns the opposite. Holding is worth 0.

"""
If it `is_warm`, Q starts from a regression on `samples` typical configurations. If it `is_guided`,
it never takes from a resource that is nearly full, or adds to one that is mostly idle.
"""
Base.@kwdef mutable struct Stepper <: HostManager
    is_warm::Bool = false
    is_guided::Bool = false
    samples::Int = 50
    learning_rate::Float64 = 0.5
    discount::Float64 = 0.3
    exploration::Float64 = 0.03
    curiosity::Float64 = 0.03
    low::Vector{Int} = ones(Int, KNOBS)
    high::Vector{Int} = Int[]
    coarse::Vector{Float64} = zeros(KNOBS) # both of moving up, from a level to the next
    fine::Matrix{Float64} = zeros(0, 0)
    tries::Vector{Int} = zeros(Int, KNOBS)
    move::NTuple{2, Int} = (0, 0) # the last one: a setting and a direction
    measured::Float64 = 0
end

const TOO_FULL, TOO_IDLE, NOTICEABLE = 0.9, 0.3, 0.01

function trained(rule::Stepper, env::VmTuning)
    own = deepcopy(rule)
    isempty(own.high) && (own.high = top_level.(Ref(env), 1:KNOBS))
    own.fine = zeros(maximum(knob -> top_level(env, knob), 1:KNOBS), KNOBS)
    own.is_warm && warm_up!(own, env, Stream(0x007572_6c))
    return own
end

function gain((; coarse, fine)::Stepper, levels::Vector{Int}, knob::Int, direction::Int)
    return direction * (coarse[knob] + fine[levels[knob] + min(direction, 0), knob])
end

"Any settings of the applications, with memory that about suits them, and any shares of the rest."
function typical_levels(env::VmTuning, random::Stream)
    levels = [
        between!(random, 1, top_level(env, knob) ÷ (knob > MACHINE_KNOBS && knob % 3 != 0 ? 1 : 2))
        for knob in 1:KNOBS
    ]
    for app in 1:APPLICATIONS, (tier, use) in enumerate(memory_use(
            env.app,
            tiers_of(env, levels, app),
        ))
        knob = machine_knob(2(app - 1) + tier, RAM)
        levels[knob] = clamp(
            ceil(Int, use / MEMORY_STEP) + between!(random, -1, 2),
            1,
            top_level(env, knob),
        )
    end
    return levels
end

"An application's settings, among its host's."
own_knobs(app::Int) = [6app - 5:6app; (MACHINE_KNOBS + 3app - 2):(MACHINE_KNOBS + 3app)]

"By sweeps over the weights. Both sides are centred first."
function ridge_weights(features::Matrix{Float64}, targets::Vector{Float64})
    centred, misses = features .- sum(features; dims = 1) / length(targets),
        targets .- sum(targets) / length(targets)
    weights = zeros(size(features, 2))
    for _ in 1:500, (k, column) in enumerate(eachcol(centred))
        change = (sum(column .* misses) - RIDGE * weights[k]) / (sum(abs2, column) + RIDGE)
        weights[k] += change
        misses .-= change .* column
    end
    return weights
end

"""
Fits a curve for each of an application's settings to its performance under middling clients. A move
is then worth its gain along that curve, and what the best moves after it gain.
"""
function warm_up!(rule::Stepper, env::VmTuning, random::Stream)
    host, rows, targets = new_host(env, random), Vector{Float64}[], Float64[]
    shape(knob, level) = [sqrt(unit_of(env, knob, level)), unit_of(env, knob, level)]
    fill!(host.clients, Clients(sum(env.clients) ÷ 2, ntuple(Returns(sqrt(prod(env.mix))), 3)))
    for _ in 1:rule.samples
        pause()
        copyto!(host.levels, typical_levels(env, random))
        monitor!(host, env, random), monitor!(host, env, random)
        for app in 1:APPLICATIONS
            push!(rows, mapreduce(knob -> shape(knob, host.levels[knob]), vcat, own_knobs(app)))
            alone(values) = (values[app], values[app])
            push!(
                targets,
                performance(env, alone(host.reading.throughputs), alone(host.reading.responses)) /
                    APPLICATIONS,
            )
        end
    end
    weights = reshape(ridge_weights(stack(rows; dims = 1), targets), 2, :)
    for app in 1:APPLICATIONS, (k, knob) in enumerate(own_knobs(app))
        onwards = 0.0
        for level in (top_level(env, knob) - 1):-1:1
            onwards = sum((shape(knob, level + 1) - shape(knob, level)) .* weights[:, k]) +
                rule.discount * max(onwards, 0)
            rule.fine[level, knob] = onwards
        end
    end
end

const RIDGE = 0.3

function is_sensible(host::Host, knob::Int, direction::Int)
    knob > MACHINE_KNOBS && return true
    use = host.reading.use[mod1(knob, 3), cld(knob, 3)]
    return direction > 0 ? use >= TOO_IDLE : use <= TOO_FULL
end

"The best move by Q and a bonus for settings that it has hardly tried, or with `random` any."
function best_move(rule::Stepper, host::Host, random::Stream, is_any::Bool)
    best, most = (0, 0), is_any ? -Inf : 0.0
    for knob in 1:KNOBS, direction in (-1, 1)
        rule.low[knob] <= host.levels[knob] + direction <= rule.high[knob] || continue
        rule.is_guided && !is_sensible(host, knob, direction) && continue
        bonus = rule.curiosity / (1 + rule.tries[knob]) - NOTICEABLE + 1.0e-6uniform!(random)
        own = is_any ? uniform!(random) : gain(rule, host.levels, knob, direction) + bonus
        own > most && ((best, most) = ((knob, direction), own))
    end
    return best
end

function manage!(rule::Stepper, host::Host, ::VmTuning, random::Stream)
    (knob, direction), levels = rule.move, copy(host.levels)
    if knob > 0
        goes_on = rule.low[knob] <= levels[knob] + direction <= rule.high[knob]
        onwards = goes_on ? max(gain(rule, levels, knob, direction), 0) : 0.0
        surprise = host.measured -
            rule.measured +
            rule.discount * onwards +
            gain(rule, levels, knob, -direction)
        change = direction * rule.learning_rate * surprise
        rule.coarse[knob] += change / 2
        rule.fine[levels[knob] - max(direction, 0), knob] += change
        rule.tries[knob] += 1
    end
    rule.measured, rule.move = host.measured,
        best_move(rule, host, random, uniform!(random) < rule.exploration)
    first(rule.move) > 0 && (levels[first(rule.move)] += last(rule.move))
    return levels
end
