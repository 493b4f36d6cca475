# Gradients through OrdinaryDiffEq, by SciMLSensitivity and by ForwardDiff, against the core's own,
# which differentiates the steps of its own solver.
using CloudRudder, ForwardDiff, OrdinaryDiffEq, Random, SciMLSensitivity, Test
using CloudRudder: Course, course_adjoint, pack, with_tape

include(joinpath(pkgdir(CloudRudder), "test", "networks.jl"))

const HORIZON, TOLERANCES = 1.0, (abstol = 1.0e-10, reltol = 1.0e-9)

@testset "$variant" for variant in ("F+NN_W", "NN")
    setting = Setting(two_backends())
    blank = add_correction(two_backends(), [setting]; variant, hidden = [5])
    noise = 0.05 * randn(Xoshiro(1), length(correction_weights(blank))) .* correction_scales(blank)
    network = with_correction_weights(blank, correction_weights(blank) + noise)
    problem = ODEProblem(network, setting, (0, HORIZON); parameters = :correction)
    prices = rand(Xoshiro(2), length(problem.u0))

    course = Course(
        network,
        [0.0, HORIZON],
        false,
        1.0e-9,
        10^6,
        0,
        false,
        collect(eachindex(prices)),
    )
    ours = with_tape() do tape
        course_adjoint(tape, course, pack(setting), Int[], [zero(prices); prices])
        return tape.by_weight[network.correction.dynamics]
    end
    agrees(theirs) = maximum(abs, vec(theirs) - ours) < 1.0e-6 * maximum(abs, ours)

    @test agrees(
        ForwardDiff.gradient(problem.p) do p
            return prices' * last(solve(remake(problem; p), Tsit5(); TOLERANCES...).u)
        end,
    )
    @testset "$(nameof(typeof(solver))), $(nameof(typeof(sensealg)))" for (solver, sensealg) in (
            (Tsit5(), InterpolatingAdjoint(; autojacvec = false)),
            (Tsit5(), GaussAdjoint(; autojacvec = false)),
            (Rodas5P(), QuadratureAdjoint(; autojacvec = false, TOLERANCES...)),
            (Tsit5(), InterpolatingAdjoint()),
        )
        dgdu_discrete(out, x, p, t, i) = out .= prices
        solution = solve(problem, solver; TOLERANCES...)
        options = (; t = [HORIZON], dgdu_discrete, sensealg, TOLERANCES...)
        @test agrees(last(adjoint_sensitivities(solution, solver; options...)))
    end
end

@testset "ForwardDiff through a stiff solver, from an empty system: $weights" for weights in (
        [1, 0.6, 0.4],
        [1, 1, 0],
    )
    network = two_backends()
    at(rate) = Setting(network; rate = only(rate), weights, smoothing = [1, 1.7, 2.5])
    total(point) = sum(point.in_flight) + point.in_transit
    ours = derivative(
        rate -> total(last(trajectory(network, at(rate), [0, HORIZON]; tolerance = 1.0e-9))),
        14,
    )
    theirs = ForwardDiff.derivative(14.0) do rate
        return sum(last(
            solve(ODEProblem(network, at(rate), (0, HORIZON)), Rodas5P(); TOLERANCES...).u,
        ))
    end
    @test theirs ≈ ours rtol = 1.0e-6
end
