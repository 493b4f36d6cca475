# Trajectories under a setting that changes at each time, and their adjoint.
#
# The adjoint is that of the very steps taken. The way forward keeps the state before each step. The
# way back repeats one step at a time on a tape, so that the tape stays as short as a step.

"""
All that the trajectories of a batch share. State i is added to the output `readout[i]`. If that
is empty, the outputs are the requests in transit, those at each replica, and the terms' states.
Settings come packed one after another: one for all times, or one that holds from each time to the next.

If so many states are `given`, two more parts follow: the setting that put the phases in order, and the
state at the first time. If it `ends_with_state`, the state at the last time follows the outputs.
"""
struct Course
    network::Network
    times::Vector{Float64}
    from_stationary::Bool
    tolerance::Float64
    most_steps::Int # between two times
    given::Int
    ends_with_state::Bool
    readout::Vector{Int}
end

function output_count(course::Course)
    (; network, readout) = course
    return isempty(readout) ? 1 + length(network.replicas) + state_count(network) : maximum(readout)
end

function readout_of(course::Course, system::FluidSystem)
    isempty(course.readout) || return course.readout
    return [system.phases.queue .+ 1; (2 + length(course.network.replicas)):output_count(course)]
end

"The time, the length and the state before it."
const StepTaken = Tuple{Float64, Float64, Vector{Float64}}

setting_count(course::Course, packed::Vector) = (length(packed) - course.given) ÷
    setting_width(course.network) -
    (course.given > 0)

function nth_setting((; network)::Course, packed::Vector, n::Int)
    return unpack_setting(
        network,
        packed[(n - 1) * setting_width(network) .+ (1:setting_width(network))],
    )
end

function phase_order(course::Course, packed::Vector)
    n = course.given > 0 ? setting_count(course, packed) + 1 : 1
    return call_order(course.network, nth_setting(course, packed, n))
end

function system_at(course::Course, packed::Vector, i::Int, order::Latency)
    setting = nth_setting(course, packed, min(i, setting_count(course, packed)))
    return FluidSystem(course.network, setting, Phases(course.network, setting, order))
end

function first_state(course::Course, system::FluidSystem, packed::Vector)
    course.given > 0 && return last(packed, course.given)
    (; network), (; phases, setting) = course, system
    return course.from_stationary ?
        stationary_state(network, phases, setting) :
        empty_state(network, phases)
end

"The outputs at each time, in one vector. They are `Inf` from where the integration fails."
function follow_course(course::Course, packed::Vector{T}, steps = nothing) where {T}
    (; network, times) = course
    order, width = phase_order(course, packed), output_count(course)
    system = system_at(course, packed, 1, order)
    states = course.ends_with_state * (length(system.phases.rate) + state_count(network))
    outputs, x = fill(T(Inf), width * length(times) + states), first_state(course, system, packed)
    isnothing(x) && return outputs
    stepper, readout = Stepper(x, course.tolerance), readout_of(course, system)
    for i in eachindex(times)
        outputs[(i - 1) * width .+ (1:width)] .= 0.0
        for (position, value) in zip(readout, x)
            outputs[(i - 1) * width + position] += value
        end
        i == length(times) && return copyto!(outputs, width * i + 1, x, 1, states)
        i > 1 && setting_count(course, packed) > 1 && (system = system_at(course, packed, i, order))
        taken = isnothing(steps) ? nothing : last(push!(steps, StepTaken[]))
        advance!(x, stepper, system, times[i], times[i + 1], course.most_steps, taken) || break
    end
    return outputs
end

"""
The steps to repeat. At a stationary point the state needs none, but its derivatives do, so those in
a few arbitrary directions take part in the step control.
"""
function steps_for(course::Course, packed::Vector{Float64}, wrt::Vector{Int})
    steps = Vector{StepTaken}[]
    isempty(wrt) && return steps, all(isfinite, follow_course(course, packed, steps))
    probe, random = collect(Dual{LANES}, packed), Stream(0)
    for i in wrt
        size = 0 < packed[i] < Inf ? packed[i] : 1.0
        probe[i] = Dual(packed[i], ntuple(_ -> size * (4uniform!(random) - 2), Val(LANES)))
    end
    return steps, all(isfinite, follow_course(course, probe, steps))
end

"The gradient of `weights ⋅ outputs` by the positions `wrt` of `packed`."
function course_adjoint(
    tape::Tape,
    course::Course,
    packed::Vector{Float64},
    wrt::Vector{Int},
    weights,
)
    steps, is_complete = steps_for(course, packed, wrt)
    is_complete || return zero(packed)
    inputs, order = inputs!(tape, packed, wrt), phase_order(course, packed)
    outset, width = tape.length, output_count(course)
    readout = readout_of(course, system_at(course, packed, 1, order))
    by_state, stepper = zeros(length(readout)), Stepper(zeros(Traced, length(readout)), 1.0)
    course.ends_with_state && (by_state .= last(weights, length(by_state)))
    for i in length(steps):-1:0
        by_state .+= weights[i * width .+ readout]
        system = system_at(course, inputs, max(i, 1), order)
        if i == 0
            foreach(seed!, first_state(course, system, inputs), by_state)
        else
            foreach(step -> step_back!(by_state, tape, stepper, system, step), reverse(steps[i]))
        end
        sweep!(tape, outset)
        rewind!(tape, outset)
    end
    return map(slope_at, inputs)
end

function step_back!(by_state, tape::Tape, stepper::Stepper, system, (t, h, x)::StepTaken)
    mark = tape.length
    before = [input!(tape, value) for value in x]
    foreach(seed!, take_step!(stepper, system, before, t, h), by_state)
    sweep!(tape, mark)
    map!(slope_at, by_state, before)
    rewind!(tape, mark)
end
