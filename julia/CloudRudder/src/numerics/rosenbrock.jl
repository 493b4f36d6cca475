# Stiff integration of  dx/dt = f(x, t)  by ROS34PW2 (Rang and Angermann, 2005): four stages,
# order 3, L-stable. With A ≈ ∂f/∂x, each stage solves
#
#     (I/γh - A) u_i = f(x + Σ a_ij u_j, t + c_i h) + Σ C_ij u_j / h
#
# It is a W-method: the order holds for any A. So a system may use a cheap part of its Jacobian,
# in plain floats, whatever the number type of x. A system provides
#
#     slope!(dx, system, x, t)       f
#     linearise!(system)             choose A, at the x of the last slope
#     solve_shifted!(b, system, σ)   overwrite b with (σI - A) \ b

"The published coefficients, multiplied by Γ⁻¹ so that no product with A is needed."
const ROS34PW2 = (
    γ = 0.435866521508459,
    a = (
        (),
        (2.0,),
        (1.419217317455765, -0.25923221167297),
        (4.184760482319161, -0.285192017355496, 2.294280360279042),
    ),
    C = (
        (),
        (-4.588560720558084,),
        (-4.184760482319161, 0.285192017355496),
        (-6.36817920012836, -6.795620944466837, 2.870098604331055),
    ),
    c = (0.0, 0.871733043016918, 0.731579957788852, 1.0),
    error = (0.277749947658293, -1.403239895175999, 1.772630127667551, 0.5),
)

const MOST_STEPS = 1_000_000

mutable struct Stepper{T}
    const stages::NTuple{4, Vector{T}}
    const trial::Vector{T}
    const difference::Vector{T}
    const tolerance::Float64
    step::Float64
end

Stepper(x::Vector, tolerance) = Stepper(
    ntuple(_ -> zero(x), 4),
    zero(x),
    zero(x),
    tolerance,
    1.0e-4,
)

"Take one step of length `h` into `stepper.trial`."
function take_step!(stepper::Stepper, system, x, t, h)
    (; γ, a, C, c) = ROS34PW2
    (; stages, trial) = stepper
    ntuple(Val(4)) do i
        @inline
        slope!(stages[i], system, combine!(trial, x, a[i], stages), t + c[i] * h)
        i == 1 ? linearise!(system) : combine!(stages[i], stages[i], C[i] ./ h, stages)
        solve_shifted!(stages[i], system, 1 / (γ * h))
    end
    # It is stiffly accurate: the result is where the last stage was taken, plus that stage.
    return combine!(trial, trial, (1.0,), (last(stages),))
end

"The error of the last step, as a multiple of the allowed."
function step_error(stepper::Stepper)
    (; stages, trial, difference, tolerance) = stepper
    combine!(difference, fill!(difference, 0.0), ROS34PW2.error, stages)
    squares = 0.0
    for (miss, value) in zip(difference, trial)
        squares += (magnitude(miss) / (tolerance * (0.01 + magnitude(value))))^2
    end
    return sqrt(squares / length(trial))
end

"`y = x + Σ factors[j] * stages[j]`, in one pass. `y` may be `x`."
function combine!(
    y::AbstractVector,
    x::AbstractVector,
    factors::NTuple{N, Float64},
    stages,
) where {N}
    @inbounds @simd ivdep for n in eachindex(y)
        y[n] = with_multiples(x[n], factors, stages, n)
    end
    return y
end

@inline with_multiples(sum, ::Tuple{}, ::Tuple, ::Int) = sum
@inline function with_multiples(sum, factors::Tuple, stages::Tuple, n::Int)
    next = muladd(first(factors), @inbounds(first(stages)[n]), sum)
    return with_multiples(next, Base.tail(factors), Base.tail(stages), n)
end

# Values and derivatives add up alike, and as one flat vector they use vector instructions.
function combine!(y::Vector{D}, x::Vector{D}, factors::NTuple{N, Float64}, stages) where {N, D <:
    Dual}
    flat(duals) = reinterpret(Float64, duals)
    combine!(flat(y), flat(x), factors, map(flat, stages))
    return y
end

"""
Rounded down to four binary digits. Nearby settings then take the very same steps, so differences
between their results are not those of the step control.
"""
on_ladder(h::Float64) = reinterpret(Float64, reinterpret(UInt64, h) & (typemax(UInt64) << 49))

"""
Advance `x` in place from time `from` to time `to`, and say whether `most` steps got there. Each
step's time, length and first state go into `taken`.
"""
function advance!(x, stepper::Stepper, system, from, to, most::Int, taken = nothing)
    t = Float64(from)
    for _ in 1:most
        t >= to && return true
        reaches_end = stepper.step >= to - t
        h = reaches_end ? to - t : stepper.step
        h > 1.0e-100 || return false
        take_step!(stepper, system, x, t, h)
        excess = step_error(stepper)
        proposed = on_ladder(h * (isnan(excess) ? 0.2 : clamp(0.93 / cbrt(excess), 0.2, 5.0)))
        if excess <= 1
            isnothing(taken) || push!(taken, (t, h, primals(x)))
            copyto!(x, stepper.trial)
            t = reaches_end ? Float64(to) : t + h
            # A step cut short by the end says little about how long the next may be.
            reaches_end && (proposed = max(proposed, stepper.step))
        end
        stepper.step = proposed
    end
    return t >= to
end
