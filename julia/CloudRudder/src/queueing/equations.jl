# The fluid model for other people's solvers. The package extensions in `ext/` build on this.

"""
    equations(network, setting = Setting(network); parameters = :setting, rate = nothing)

The fluid model for another solver, as a named tuple:

| Field | What it is |
|:--|:--|
| `f!(dx, x, p, t)` | The right side, in any number types. Several threads may call it. |
| `x0` | The empty system |
| `p` | [`pack`](@ref)`(setting)`, or with `parameters = :correction` the [`correction_weights`](@ref) |
| `replica` | By state: the replica that it belongs to, or 0 for a delay or the state of a term |
| `vjp!(out, λ, x, p, t)`, `vjp_p!` | The gradient of `λ ⋅ dx` by `x` and by `p`, in plain numbers |

A `rate` is a function of time, which takes the place of the setting's.
"""
function equations(
    network::Network,
    setting::Setting = Setting(network);
    parameters = :setting,
    rate = nothing,
)
    require_no_rule(network)
    order = call_order(network, setting)
    phases = Phases(network, setting, order)
    if Symbol(parameters) == :setting
        p, f! = pack(setting), BySetting(network, setting, phases, order, rate)
    elseif Symbol(parameters) == :correction
        p, f! = correction_weights(network), ByCorrection(network, setting, phases, order, rate)
    else
        throw(ArgumentError("parameters is :setting or :correction"))
    end
    x0 = empty_state(network, phases)
    replica = copyto!(zeros(Int, length(x0)), phases.queue)
    vjp!(out, λ, x, p, t) = (copyto!(out, by_state(f!, λ, x, p, t)); nothing)
    vjp_p!(out, λ, x, p, t) = (copyto!(out, by_parameters(f!, λ, x, p, t)); nothing)
    return (; f!, x0, p, replica, vjp!, vjp_p!)
end

abstract type RightSide <: Function end

"`phases` are those of `setting`, and serve for as long as `p` stays the same."
struct BySetting{T, R} <: RightSide
    network::Network
    setting::Setting{T}
    phases::Phases{T}
    order::Latency{Float64}
    rate::R
end

"`fluid` is for a network whose correction adds nothing."
struct ByCorrection{F <: BySetting} <: RightSide
    fluid::F
    correction::Correction
end

function ByCorrection(network::Network, rest...)
    silent = changed(network.correction; dynamics = nothing)
    fluid = BySetting(with_additions(network, network.extensions, silent), rest...)
    return ByCorrection(fluid, network.correction)
end

function (side::RightSide)(dx, x, p, t)
    T = promote_type(Float64, eltype(dx), eltype(x), eltype(p))
    copyto!(dx, slopes_at(side, collect(T, x), p, t))
    return nothing
end

function system_for(side::BySetting, ::Type{T}, p) where {T}
    (; network, setting, phases) = side
    is_own = p isa AbstractVector{Float64} && p == pack(setting)
    if !(is_own && setting isa Setting{T})
        setting = unpack_setting(network, collect(T, p))
        phases = is_own ? Phases{T}(phases) : Phases(network, setting, side.order)
    end
    return FluidSystem(network, setting, phases, something(side.rate, Returns(setting.rate)))
end

slopes_at(side::BySetting, x::Vector{T}, p, t) where {T} = slope(system_for(side, T, p), x, t)

function slopes_at(side::ByCorrection, x::Vector{T}, p, t) where {T}
    return slopes_at(side, x, Perceptron(side.correction.dynamics.sizes, collect(p)), t)
end

function slopes_at(
    (; fluid, correction)::ByCorrection,
    x::Vector{T},
    dynamics::Perceptron,
    t,
) where {T}
    system = system_for(fluid, T, pack(fluid.setting))
    dx = slope(system, x, t)
    add_correction!(dx, correction, dynamics, system.setting.weights, x, system.rate(t))
    return dx
end

function by_state(side::RightSide, λ, x, p, t)
    return pullback((_, back) -> back(λ), y -> slopes_at(side, y, p, t), collect(Float64, x))
end

function by_parameters(side::BySetting, λ, x, p, t)
    traced(q) = slopes_at(side, collect(Traced, x), q, t)
    return pullback((_, back) -> back(λ), traced, collect(Float64, p))
end

function by_parameters(side::ByCorrection, λ, x, p, t)
    dynamics = Perceptron(side.correction.dynamics.sizes, collect(Float64, p))
    return with_tape() do tape
        inputs = inputs!(tape, collect(Float64, x), eachindex(x))
        foreach(seed!, slopes_at(side, inputs, dynamics, t), λ)
        sweep!(tape)
        return tape.by_weight[dynamics]
    end
end

"""
    sciml_gradient(network, setting, horizon, prices) -> (cost, gradient)

`prices ⋅ in_flight` at `horizon` seconds after an empty start, and its gradient by `pack(setting)`
from SciMLSensitivity's adjoint. Load OrdinaryDiffEq and SciMLSensitivity first.
"""
function sciml_gradient end

"`solved_states(network, setting, x, times, rate, solver)`: from `x` on, by OrdinaryDiffEq."
function solved_states end

"`solver_named(name)`: OrdinaryDiffEq's algorithm, or else the names that there are."
function solver_named end

"`forward_jacobian(f, x; wrt)`: as `jacobian`, by ForwardDiff."
function forward_jacobian end
