# The fluid model in time. x holds the mean number of requests in each phase:
#
#     dx/dt = W' (g .* x) + A λ(t)
#
# W moves requests between phases, A λ brings them in, and g is the processor share of the phase's
# replica, taken at the sum of x over that replica. Rates differ by orders of magnitude, so the
# system is stiff. W' diag(g) less its loops is triangular, and serves as the stepper's Jacobian.
# Terms and a learned correction add to the right side, and are left out of that Jacobian.

const TRAJECTORY_TOLERANCE = 1.0e-6

mutable struct FluidSystem{T, R}
    const network::Network
    const phases::Phases{T}
    const setting::Setting{T}
    const rate::R
    const populations::Vector{T} # at index 1 + queue, so that delays are at index 1
    const pace::Vector{T}        # likewise
    const frozen_rates::Vector{Float64}
    const scopes::Vector{Scope{T}}
    const is_timeless::Bool # terms are told that the time is 0
    const keeps_fluid::Bool
end

function FluidSystem(
    network::Network,
    setting::Setting{T},
    phases::Phases{T},
    rate = Returns(setting.rate);
    is_timeless::Bool = false,
) where {T}
    (; extensions, correction), scopes, before = network, Scope{T}[], length(phases.rate)
    setting = with_usable_cores(network, setting)
    for (number, own) in zip(extensions.terms, extensions.states)
        push!(scopes, invokelatest(Scope, network, setting, phases, number, before)::Scope{T})
        before += length(own)
    end
    by_queue = (zeros(T, 1 + length(setting.cores)), zeros(T, 1 + length(setting.cores)))
    keeps_fluid = isnothing(correction) || correction.variant != NETWORK
    return FluidSystem(
        network,
        phases,
        setting,
        rate,
        by_queue...,
        zero(phases.rate),
        scopes,
        is_timeless,
        keeps_fluid,
    )
end

"Sum `x` by queue into `totals`, with the delays first."
function sum_queues!(totals, phases::Phases, x)
    fill!(totals, 0.0)
    @inbounds for (queue, population) in zip(phases.queue, x)
        totals[1 + queue] += population
    end
    return totals
end

function update_pace!(system::FluidSystem, x)
    (; network, setting, pace), (; cores, smoothing, speed) = system, system.setting
    copyto!(pace, sum_queues!(system.populations, system.phases, x))
    pace[1] = 1.0
    for r in eachindex(cores)
        law = law_of(network, setting, r)
        if isnothing(law)
            pace[1 + r] = speed[r] * share_at_population(pace[1 + r], cores[r], smoothing[r])
        else
            invokelatest(set_pace!, law, pace, cores, smoothing, speed, r)
        end
    end
    return pace
end

function slope!(dx, system::FluidSystem, x, t)
    (; queue, rate, moves, arrivals) = system.phases
    pace, inflow = update_pace!(system, x), system.rate(t)
    fill!(dx, 0.0)
    for (phase, share) in arrivals
        dx[phase] += share * inflow
    end
    @inbounds for phase in 1:(system.keeps_fluid * length(rate))
        leaving = rate[phase] * pace[1 + queue[phase]] * x[phase]
        dx[phase] -= leaving
        for (next, fraction) in moves[phase]
            dx[next] += fraction * leaving
        end
    end
    has_dynamics(system.network) && invokelatest(add_dynamics!, dx, system, x, inflow, t)
    return nothing
end

function add_dynamics!(dx, system::FluidSystem, x, inflow, t)
    (; setting, pace, populations), (; correction) = system, system.network
    for scope in system.scopes
        add_term!(dx, scope, setting, x, pace, populations, inflow, system.is_timeless ? 0.0 : t)
    end
    isnothing(correction) ||
        add_correction!(dx, correction, correction.dynamics, setting.weights, x, inflow)
    return nothing
end

function linearise!(system::FluidSystem)
    (; phases, pace) = system
    (; queue, rate) = phases
    for phase in 1:(system.keeps_fluid * length(rate))
        system.frozen_rates[phase] = rate[phase] * primal(pace[1 + queue[phase]])
    end
end

function solve_shifted!(b, system::FluidSystem, shift)
    @inbounds for (phase, rate) in enumerate(system.frozen_rates)
        b[phase] *= inv(shift + rate)
        for (next, fraction) in system.phases.moves[phase]
            next > phase && (b[next] = muladd(primal(fraction) * rate, b[phase], b[next]))
        end
    end
    for state in (length(system.frozen_rates) + 1):length(b)
        b[state] /= shift
    end
end

"Its utilisation is the offered one."
function populations(network::Network, phases::Phases{T}, setting::Setting, x) where {T}
    totals = sum_queues!(zeros(T, 1 + length(setting.cores)), phases, x)
    missed = zero(T)
    if !isnothing(network.correction)
        missed = invokelatest(percentile_error, network.correction, x)::T
        # Nothing keeps a network from taking requests out of an empty queue.
        map!(total -> max(total, zero(T)), totals, totals)
    end
    in_transit, levels = popfirst!(totals),
        T[utilization(network, setting, r) for r in eachindex(setting.cores)]
    return Populations(totals, in_transit, levels, x[(length(phases.rate) + 1):end], missed)
end

function empty_state(network::Network, phases::Phases{T}) where {T}
    x = zeros(T, length(phases.rate))
    for own in network.extensions.states, value in own
        push!(x, value)
    end
    return x
end

"The population of each phase in the closed form."
function resting_phases(network::Network, phases::Phases, setting::Setting, in_flight)
    stretch = stretches(network, setting, in_flight)
    return [
        setting.rate * flow / rate * (queue == 0 ? 1.0 : stretch[queue])
        for (queue, rate, flow) in zip(phases.queue, phases.rate, phases.throughput)
    ]
end

"x at the stationary point, or `nothing` if there is none."
function stationary_state(network::Network, phases::Phases{T}, setting::Setting{T}) where {T}
    if has_dynamics(network)
        x, is_settled = invokelatest(settle, network, setting, call_order(network, setting))::Tuple{
            Vector{T},
            Bool,
        }
        return is_settled ? x : nothing
    end
    (; in_flight) = closed_form(network, setting)
    return all(isfinite, in_flight) ? resting_phases(network, phases, setting, in_flight) : nothing
end

function starting_state(network::Network, phases::Phases, setting::Setting, is_stationary::Bool)
    is_stationary || return empty_state(network, phases)
    stationary(network, setting) # says what is overloaded
    return something(stationary_state(network, phases, setting))
end

"""
    trajectory(network, setting, times; rate = t -> setting.rate, start = :empty)

The populations at each of the increasing `times`, from an `:empty` system or from the
`:stationary` point of `setting` at the first. `rate` is a function of time, or a vector with the
rate that holds from each time to the next.
"""
function trajectory(
    network::Network,
    setting::Setting{T},
    times::AbstractVector;
    rate = Returns(setting.rate),
    start = :empty,
    tolerance::Float64 = TRAJECTORY_TOLERANCE,
) where {T}
    Symbol(start) in (:empty, :stationary) || throw(ArgumentError("start is :empty or :stationary"))
    require_no_rule(network)
    phases = Phases(network, setting)
    x = starting_state(network, phases, setting, Symbol(start) == :stationary)
    path = Populations{T}[]
    steps = rate isa AbstractVector ? numbers(rate) : rate
    follow_trajectory!(x, network, phases, setting, numbers(times), steps, tolerance) do state
        push!(path, populations(network, phases, setting, state))
    end
    return path
end

"Call `visit` with the state at each time."
function follow_trajectory!(
    visit::F,
    x,
    network::Network,
    phases::Phases,
    setting::Setting,
    times,
    rate,
    tolerance,
) where {F}
    issorted(times) || throw(ArgumentError("times must increase"))
    stepper = Stepper(x, tolerance)
    visit(x)
    for i in 1:(length(times) - 1)
        system = FluidSystem(
            network,
            setting,
            phases,
            rate isa AbstractVector ? Returns(rate[i]) : rate,
        )
        advance!(x, stepper, system, times[i], times[i + 1], MOST_STEPS) ||
            give_up(network, times[i], times[i + 1])
        visit(x)
    end
end

@noinline function give_up(network::Network, from, to)
    message = "The integration did not get from $from s to $to s in $MOST_STEPS steps."
    has_dynamics(network) || error(message)
    throw(ExtensionError(
        "$message Check that no term is NaN, explodes or drops from an empty queue.",
    ))
end
