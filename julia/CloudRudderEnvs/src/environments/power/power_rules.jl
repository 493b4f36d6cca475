# The rules that the learners of `DevicePower` are compared with. They decide by events, and all but
# `Leader` wake at once for a request.

"`timeout(rule, state, env, random)` gives seconds, and `note_gap!` tells of each idle time."
abstract type TimeoutRule end

note_gap!(::TimeoutRule, ::Float64, ::DevicePower) = nothing

Base.@kwdef mutable struct ByTimeouts{R <: TimeoutRule}
    const rule::R
    idle_since::Float64 = NaN
    gap_ends::Float64 = NaN
end

prepared(rule::TimeoutRule, ::DevicePower) = ByTimeouts(; rule)

"The option that is nearest to so many seconds."
function timeout_option(env::DevicePower, seconds::Float64)
    wanted = seconds / break_even(env.device)
    return wanted == Inf ?
        argmax(env.timeouts) :
        argmin(k -> abs(env.timeouts[k] - wanted), eachindex(env.timeouts))
end

function (policy::ByTimeouts)(state::DeviceState, env::DevicePower, random)
    state.mode == UNUSED || return WAKE_NOW
    # The end of the last idle time has long been seen. It is only noted ahead, and used now.
    policy.idle_since < state.now &&
        note_gap!(policy.rule, policy.gap_ends - policy.idle_since, env)
    policy.idle_since, policy.gap_ends = state.now, state.next_arrival
    return timeout_option(env, timeout(policy.rule, state, env, random))
end

"In break-even times."
Base.@kwdef struct FixedTimeout <: TimeoutRule
    multiple::Float64
end

prepared(rule::FixedTimeout, ::DevicePower) = rule
timeout(rule::FixedTimeout, _, env::DevicePower, _) = rule.multiple * break_even(env.device)
(rule::FixedTimeout)(state::DeviceState, env::DevicePower, random) = state.mode == UNUSED ?
    timeout_option(env, timeout(rule, state, env, random)) :
    WAKE_NOW

"Divided by a `factor` after a sleep that paid off, and multiplied after one that did not."
Base.@kwdef mutable struct AdaptiveTimeout <: TimeoutRule
    multiple::Float64 = 1
    factor::Float64 = 2
    least::Float64 = 0.1
    most::Float64 = 2
end

timeout(rule::AdaptiveTimeout, _, env::DevicePower, _) = rule.multiple * break_even(env.device)

function note_gap!(rule::AdaptiveTimeout, gap::Float64, env::DevicePower)
    slept = gap / break_even(env.device) - rule.multiple
    slept > 0 &&
        (
            rule.multiple = clamp(
                rule.multiple * (slept > 1 ? inv(rule.factor) : rule.factor),
                rule.least,
                rule.most,
            )
        )
end

"Sleeps at once if the exponential average of the idle times is over break-even, and else not at all."
Base.@kwdef mutable struct GapAverage <: TimeoutRule
    memory::Float64 = 0.5
    average::Float64 = 0
end

timeout(rule::GapAverage, _, env::DevicePower, _) = rule.average > break_even(env.device) ?
    0.0 :
    Inf
note_gap!(rule::GapAverage, gap::Float64, ::DevicePower) = rule.average = rule.memory *
    rule.average +
    (1 - rule.memory) * gap

"What an idle time costs beyond sleeping through it for free."
function gap_cost(env::DevicePower, seconds::Float64, gap::Float64)
    (; device), saved = env, env.device.idle_power - env.device.sleep_power
    gap <= seconds && return saved * gap
    delay = device.wake_time + max(seconds + device.sleep_time - gap, 0.0)
    return saved * (seconds + break_even(device)) + env.weight * delay
end

"It knows when the next request comes."
struct GapOracle <: TimeoutRule end

function timeout(::GapOracle, state::DeviceState, env::DevicePower, _)
    gap = state.next_arrival - state.now
    return gap_cost(env, 0.0, gap) < gap_cost(env, Inf, gap) ? 0.0 : Inf
end

"""
Draws one of the other rules by weights, which shrink with each one's loss. With a `share`, that
part of the weights is spread evenly again each time, so that it can follow a change.
"""
Base.@kwdef struct Experts <: TimeoutRule
    share::Float64 = 0
    kept::Float64 = 0.75 # of a weight, at a full loss
    fixed::Vector{Float64} = [0, 0.1, 0.2, 0.5, 1, 2, Inf]
    adaptive::AdaptiveTimeout = AdaptiveTimeout()
    average::GapAverage = GapAverage()
    weights::Vector{Float64} = fill(inv(length(fixed) + 2), length(fixed) + 2)
end

function advice(rule::Experts, expert::Int, env::DevicePower)
    expert <= length(rule.fixed) && return rule.fixed[expert] * break_even(env.device)
    return expert == length(rule.weights) ?
        timeout(rule.average, nothing, env, nothing) :
        timeout(rule.adaptive, nothing, env, nothing)
end

timeout(rule::Experts, _, env::DevicePower, random) = advice(rule, pick!(random, rule.weights), env)

function note_gap!(rule::Experts, gap::Float64, env::DevicePower)
    (; weights), unit = rule, gap_cost(env, 0.0, Inf)
    for expert in eachindex(weights)
        weights[expert] *= rule.kept^min(gap_cost(env, advice(rule, expert, env), gap) / unit, 100)
    end
    weights .= (1 - rule.share) .* weights ./ sum(weights) .+ rule.share / length(weights)
    note_gap!(rule.adaptive, gap, env), note_gap!(rule.average, gap, env)
    return
end

"""
The timeout that is best in [`Hindsight`](@ref), with these weights for its short memory and for that of
like gaps. Asleep, it lets requests wait while that costs under `patience` watts.
"""
Base.@kwdef struct Leader
    recent::Float64 = 0.2
    alike::Float64 = 0.5
    patience::Float64 = 0.2
end

function (rule::Leader)(state::DeviceState, env::DevicePower, _)
    state.mode == UNUSED || return env.weight * state.present < rule.patience ? WAIT : WAKE_NOW
    weights, hindsight = (1.0, rule.recent, rule.alike), state.hindsight::Hindsight
    return argmin(option -> sum(weights .* regrets(hindsight, option)), eachindex(env.timeouts))
end

function baselines(env::DevicePower)
    env.by_events || return (; adaptive_dpm = AdaptiveDpm())
    rules = (
        timeout = FixedTimeout(1),
        always_on = FixedTimeout(Inf),
        sleep_at_once = FixedTimeout(0),
        adaptive_timeout = AdaptiveTimeout(),
        predictor = GapAverage(),
        expert_based = Experts(),
        tracking_experts = Experts(share = 0.002),
        oracle = GapOracle(),
        near_optimal_dpm = NearOptimalDpm(),
    )
    return env.has_features ? (; rules..., leader = Leader()) : rules
end
