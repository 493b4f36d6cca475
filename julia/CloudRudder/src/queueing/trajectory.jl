# The fluid model in time. x holds the mean number of requests in each phase:
#
#     dx/dt = W' (g .* x) + A λ(t)
#
# W moves requests between phases, A λ brings them in, and g is the processor share of the phase's
# replica, taken at the sum of x over that replica. Rates differ by orders of magnitude, so the
# system is stiff. W' diag(g) less its loops is triangular, and serves as the stepper's Jacobian.

const TRAJECTORY_TOLERANCE = 1.0e-6

struct FluidSystem{T, R}
    phases::Phases{T}
    setting::Setting{T}
    rate::R
    pace::Vector{T} # at index 1 + queue, so that delays are at index 1
    frozen_rates::Vector{Float64}
end

function FluidSystem(phases::Phases{T}, setting::Setting{T}, rate) where {T}
    return FluidSystem(
        phases,
        setting,
        rate,
        zeros(T, 1 + length(setting.cores)),
        zero(phases.rate),
    )
end

"Sum `x` by queue into `totals`, with the delays first."
function sum_queues!(totals, phases::Phases, x)
    fill!(totals, 0.0)
    for (queue, population) in zip(phases.queue, x)
        totals[1 + queue] += population
    end
    return totals
end

function update_pace!(system::FluidSystem, x)
    (; cores, smoothing, speed) = system.setting
    pace = sum_queues!(system.pace, system.phases, x)
    pace[1] = 1.0
    for r in eachindex(cores)
        pace[1 + r] = speed[r] * share_at_population(pace[1 + r], cores[r], smoothing[r])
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
    @inbounds for phase in eachindex(x)
        leaving = rate[phase] * pace[1 + queue[phase]] * x[phase]
        dx[phase] -= leaving
        for (next, fraction) in moves[phase]
            dx[next] += fraction * leaving
        end
    end
end

function linearise!(system::FluidSystem)
    (; phases, pace) = system
    (; queue, rate) = phases
    for phase in eachindex(rate)
        system.frozen_rates[phase] = rate[phase] * primal(pace[1 + queue[phase]])
    end
end

function solve_shifted!(b, system::FluidSystem, shift)
    @inbounds for (phase, rate) in enumerate(system.frozen_rates)
        b[phase] /= shift + rate
        for (next, fraction) in system.phases.moves[phase]
            next > phase && (b[next] += primal(fraction) * rate * b[phase])
        end
    end
end

function populations(phases::Phases{T}, setting::Setting, x) where {T}
    totals = sum_queues!(zeros(T, 1 + length(setting.cores)), phases, x)
    in_transit = popfirst!(totals)
    return Populations(totals, in_transit)
end

"The population of each phase at the stationary point."
function stationary_phases(network::Network, phases::Phases, setting::Setting)
    stretch = Latency(network, setting).stretch
    return [
        setting.rate * flow / rate * (queue == 0 ? 1.0 : stretch[queue])
        for (queue, rate, flow) in zip(phases.queue, phases.rate, phases.throughput)
    ]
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
    start::Symbol = :empty,
    tolerance::Float64 = TRAJECTORY_TOLERANCE,
) where {T}
    start in (:empty, :stationary) || throw(ArgumentError("start is :empty or :stationary"))
    phases = Phases(network, setting)
    x = start == :empty ?
        zeros(T, length(phases.rate)) :
        stationary_phases(network, phases, setting)
    return follow_trajectory!(x, phases, setting, times, rate, tolerance)
end

function follow_trajectory!(x, phases::Phases, setting::Setting, times, rate, tolerance)
    issorted(times) || throw(ArgumentError("times must increase"))
    stepper, path = Stepper(x, tolerance), [populations(phases, setting, x)]
    for i in 1:(length(times) - 1)
        system = FluidSystem(phases, setting, rate isa AbstractVector ? Returns(rate[i]) : rate)
        integrate!(x, stepper, system, times[i], times[i + 1])
        push!(path, populations(phases, setting, x))
    end
    return path
end
