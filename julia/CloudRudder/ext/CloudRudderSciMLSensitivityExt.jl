"SciMLSensitivity's continuous adjoint on the fluid model."
module CloudRudderSciMLSensitivityExt

import CloudRudder: Network, Setting, equations, sciml_gradient
using OrdinaryDiffEq: ODEProblem, Tsit5, solve
using SciMLSensitivity: InterpolatingAdjoint, adjoint_sensitivities

function sciml_gradient(network::Network, setting::Setting, horizon::Real, prices::AbstractVector)
    by_state = [r == 0 ? 0.0 : Float64(prices[r]) for r in equations(network, setting).replica]
    tolerances = (abstol = 1.0e-9, reltol = 1.0e-9)
    solution = solve(ODEProblem(network, setting, (0, horizon)), Tsit5(); tolerances...)
    _, gradient = adjoint_sensitivities(
        solution,
        Tsit5();
        t = [Float64(horizon)],
        dgdu_discrete = (out, x, p, t, i) -> copyto!(out, by_state),
        sensealg = InterpolatingAdjoint(; autojacvec = false),
        tolerances...,
    )
    return sum(by_state .* last(solution.u)), vec(collect(gradient))
end

end
