"The fluid model as a problem for OrdinaryDiffEq's solvers."
module CloudRudderOrdinaryDiffEqExt

import CloudRudder: ExtensionError, Network, Setting, equations, solved_states, solver_named
import ForwardDiff
using OrdinaryDiffEq: SciMLBase, solve
import .SciMLBase: AbstractODEAlgorithm, ODEFunction, ODEProblem

"Tighter than the built-in stepper's, since a solver is often asked for to check that."
const TOLERANCES = (abstol = 1.0e-10, reltol = 1.0e-9)

"""
    ODEProblem(network, setting, span; parameters = :setting, rate = nothing, options...)

From an empty system. `CloudRudder.equations` says what the states and the first two keywords are.
It carries its own vector-Jacobian products, so SciMLSensitivity's adjoints need no other package.
"""
function ODEProblem(
    network::Network,
    setting::Setting,
    span;
    parameters = :setting,
    rate = nothing,
    options...,
)
    (; f!, x0, p, vjp!, vjp_p!) = equations(network, setting; parameters, rate)
    # A stiff solver differentiates the adjoint's equations too, which the core's tape cannot follow.
    function vjp(out, λ, x, p, t)
        are_plain(λ, x, p, t) && return vjp!(out, λ, x, p, t)
        return copyto!(
            out,
            ForwardDiff.gradient(y -> weighted_slope(f!, λ, y, p, t), promoted(x, λ, p, t)),
        )
    end
    function vjp_p(out, λ, x, p, t)
        are_plain(λ, x, p, t) && return vjp_p!(out, λ, x, p, t)
        return copyto!(
            out,
            ForwardDiff.gradient(q -> weighted_slope(f!, λ, x, q, t), promoted(p, λ, x, t)),
        )
    end
    right_side = ODEFunction{true, SciMLBase.FullSpecialize}(f!; vjp, vjp_p)
    return ODEProblem(right_side, x0, (float(first(span)), float(last(span))), p; options...)
end

are_plain(values...) = all(one -> eltype(one) <: AbstractFloat, values)
promoted(values...) = collect(promote_type(map(eltype, values)...), first(values))

function weighted_slope(f!, λ, x, p, t)
    dx = promoted(x, p)
    f!(dx, x, p, t)
    return λ' * dx
end

function solved_states(network::Network, setting::Setting, x, times, rate::Float64, solver)
    solver isa AbstractODEAlgorithm ||
        throw(ExtensionError(
            "solver: give a name, such as \"Rodas5P\", or a solver of OrdinaryDiffEq.",
        ))
    problem = SciMLBase.remake(ODEProblem(network, setting, times; rate = Returns(rate)); u0 = x)
    solution = solve(problem, solver; saveat = times, TOLERANCES...)
    SciMLBase.successful_retcode(solution) ||
        throw(ExtensionError(
            "solver: $(nameof(typeof(solver))) stopped at $(last(solution.t)) s with " *
                "$(solution.retcode). These equations are stiff, so use a solver such as Rodas5P.",
        ))
    return solution.u[2:end]
end

# Most solvers live in packages of their own, which OrdinaryDiffEq loads and does not export.
function solver_named(name::String)
    found = Dict{String, Any}()
    for package in Base.loaded_modules_array(), key in names(package)
        value = isdefined(package, key) &&
            !Base.isdeprecated(package, key) &&
            getglobal(package, key)
        value isa Type &&
            value <: AbstractODEAlgorithm &&
            hasmethod(value, Tuple{}) &&
            (found[String(key)] = value)
    end
    return haskey(found, name) ? found[name]() : sort!(collect(keys(found)))
end

end
