# Trains the neural network inside the fluid equations, as in chapter 9 of the thesis. The loss is the
# squared error of each replica's population, 5 s after an empty start.
using CloudRudder, OrdinaryDiffEq, SciMLSensitivity

const HORIZON, TOLERANCES = 5.0, (abstol = 1.0e-5, reltol = 1.0e-4)

"`measured` has the mean requests in flight at each replica."
function loss_and_gradient(network, setting, measured, weights)
    problem = remake(
        ODEProblem(network, setting, (0, HORIZON); parameters = :correction);
        p = weights,
    )
    solution = solve(problem, Rodas5P(); TOLERANCES...)
    readout = eachindex(measured) .== CloudRudder.equations(network, setting).replica'
    misses = readout * last(solution.u) - measured
    _, slopes = adjoint_sensitivities(
        solution,
        Rodas5P();
        t = [HORIZON],
        dgdu_discrete = (out, x, p, t, i) -> out .= 2 * readout' * misses,
        sensealg = QuadratureAdjoint(; autojacvec = false, TOLERANCES...),
        TOLERANCES...,
    )
    return sum(abs2, misses), vec(slopes)
end

"By Adam. `measured` has a row for each setting. Gives the network at its lowest loss, and all losses."
function train(plain, settings, measured; iterations = 100, learning_rate = 0.003)
    network = add_correction(plain, settings)
    weights, scales = correction_weights(network), correction_scales(network)
    best, mean, square, losses = weights, zero(weights), zero(weights), Float64[]
    for k in 1:iterations
        parts = [
            loss_and_gradient(network, setting, collect(row), weights)
            for (setting, row) in zip(settings, eachrow(measured))
        ]
        push!(losses, sum(first, parts))
        last(losses) == minimum(losses) && (best = weights)
        slopes = scales .* sum(last, parts)
        mean, square = 0.9mean + 0.1slopes, 0.999square + 0.001slopes.^2
        direction = @. mean / (1 - 0.9^k) / (sqrt(square / (1 - 0.999^k)) + 1.0e-8)
        weights = weights - learning_rate * scales .* direction
    end
    return with_correction_weights(network, best), losses
end
