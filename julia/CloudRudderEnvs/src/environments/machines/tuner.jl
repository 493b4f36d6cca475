# CoTuner, and the searches that it is compared with. Each spends a `budget` of trials, settles on the
# best that it has measured, and starts again if the performance then drops by a fifth.
#
# CoTuner runs Nelder-Mead first. A guided `Stepper` then learns from the best point on, within the
# last simplex's bounding box, widened by a level.

"""
Nelder-Mead, for a maximum within the unit cube. It gives one point at a time, and is told its value.
Each first vertex moves one setting from the best so far, so building the simplex already climbs.
"""
mutable struct Simplex
    const unmoved::Vector{Int} # settings, the next last
    const points::Vector{Vector{Float64}}
    const values::Vector{Float64} # NaN until measured
    stage::Symbol
    trial::Vector{Float64}
    reflected::Tuple{Vector{Float64}, Float64}
end

const FIRST_REACH = 0.4

Simplex(from::Vector{Float64}, knobs) = Simplex(
    collect(knobs),
    [from],
    [NaN],
    :vertex,
    from,
    (from, NaN),
)

function add_vertex!((; unmoved, points, values)::Simplex)
    point, knob = copy(points[argmax(values)]), pop!(unmoved)
    point[knob] += point[knob] > 1 - FIRST_REACH ? -FIRST_REACH : FIRST_REACH
    push!(points, point), push!(values, NaN)
end

function beyond_worst!(simplex::Simplex, stage::Symbol, reach::Float64)
    worst = simplex.points[argmin(simplex.values)]
    centre = (sum(simplex.points) - worst) / (length(simplex.points) - 1)
    simplex.stage = stage
    return simplex.trial = clamp.(centre + reach * (centre - worst), 0, 1)
end

function next_trial!(simplex::Simplex, value::Float64)
    (; points, values, stage, trial, reflected) = simplex
    keep!(point, own) = (worst = argmin(values); (points[worst], values[worst]) = (point, own))
    if stage == :vertex
        values[findfirst(isnan, values)::Int] = value
    elseif stage == :reflect
        simplex.reflected, beaten = (trial, value), count(<(value), values)
        beaten == length(values) && return beyond_worst!(simplex, :expand, 2.0)
        beaten < 2 && return beyond_worst!(simplex, :contract, beaten == 1 ? 0.5 : -0.5)
        keep!(trial, value)
    elseif stage == :expand
        value > last(reflected) ? keep!(trial, value) : keep!(reflected...)
    elseif value > max(last(reflected), minimum(values))
        keep!(trial, value)
    else
        best = argmax(values)
        foreach(
            k -> k == best || ((points[k], values[k]) = ((points[k] + points[best]) / 2, NaN)),
            eachindex(points),
        )
    end
    isempty(simplex.unmoved) || add_vertex!(simplex)
    unmeasured = findfirst(isnan, values)
    isnothing(unmeasured) && return beyond_worst!(simplex, :reflect, 1.0)
    simplex.stage = :vertex
    return simplex.trial = points[unmeasured]
end

"`method` is `:both`, `:simplex` or `:random`. `scope` may be only `:machines` or `:applications`, or `:alternating`."
Base.@kwdef mutable struct Tuner <: HostManager
    method::Symbol = :both
    scope::Symbol = :all
    budget::Int = 70
    simplex_share::Float64 = 0.4
    trials::Int = 0
    simplex::Union{Simplex, Nothing} = nothing
    stepper::Union{Stepper, Nothing} = nothing
    best::Vector{Int} = Int[]
    most::Float64 = -Inf
end

const ALTERNATIONS, DROP = 2, 0.2

function knobs_in(rule::Tuner, turn::Int)
    rule.scope == :all && return 1:KNOBS
    is_machines = rule.scope == :machines || (rule.scope == :alternating && isodd(turn))
    return is_machines ? (1:MACHINE_KNOBS) : ((MACHINE_KNOBS + 1):KNOBS)
end

function stepper_within(simplex::Simplex, knobs, env::VmTuning, best::Vector{Int})
    low, high = copy(best), copy(best)
    for knob in knobs
        least, most = extrema(point -> level_of(env, knob, point[knob]), simplex.points)
        low[knob], high[knob] = max(min(least, best[knob]) - 1, 1),
            min(max(most, best[knob]) + 1, top_level(env, knob))
    end
    return trained(Stepper(; is_guided = true, low, high), env)
end

function manage!(rule::Tuner, host::Host, env::VmTuning, random::Stream)
    if rule.trials > rule.budget
        # Memory follows a step late, so the first measurement is not yet that of the best.
        (rule.trials += 1) > rule.budget + 2 &&
            host.measured < rule.most - DROP * max(abs(rule.most), 0.5) ||
            return rule.best
        rule.trials, rule.most = 0, -Inf
    end
    host.measured > rule.most && ((rule.best, rule.most) = (copy(host.levels), host.measured))
    (rule.trials += 1) > rule.budget && return rule.best
    rule.method == :random && return [between!(random, 1, top_level(env, knob)) for knob in 1:KNOBS]
    stretch = cld(rule.budget, rule.scope == :alternating ? ALTERNATIONS : 1)
    turn, trial = divrem(rule.trials - 1, stretch)
    knobs = knobs_in(rule, turn)
    if trial == 0
        rule.simplex, rule.stepper = Simplex(unit_of.(Ref(env), 1:KNOBS, rule.best), knobs), nothing
    end
    simplex = rule.simplex::Simplex
    if rule.method == :simplex || trial < rule.simplex_share * stretch
        return level_of.(
            Ref(env),
            1:KNOBS,
            next_trial!(simplex, trial == 0 ? rule.most : host.measured),
        )
    end
    isnothing(rule.stepper) || return manage!(rule.stepper::Stepper, host, env, random)
    rule.stepper = stepper_within(simplex, knobs, env, rule.best)
    return rule.best
end
