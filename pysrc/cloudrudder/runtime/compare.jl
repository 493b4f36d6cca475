# Prints, for each package in the arguments, how far its results are from the built-in ones.
using CloudRudder
using CloudRudder: equations, pack, sciml_gradient, unpack_setting

replicas = [Replica("a"; cores = 2, weight = 0.7), Replica("b"; cores = 1, weight = 0.3)]
network = Network([Service("s", replicas, Compute(erlang(3, 0.1)))], [Arrival("s", 12)])
setting, prices, horizon = Setting(network), [3.0, 1.0], 1.0

function cost(packed)
    path = trajectory(network, unpack_setting(network, packed), [0.0, horizon]; tolerance = 1.0e-8)
    return sum(prices .* last(path).in_flight)
end
figures(x) = [cost(x), latency_quantile(Latency(network, unpack_setting(network, x)), 0.95)]
built_in, slopes = jacobian(figures, pack(setting))

function report(name, theirs, ours)
    println(name, " ", maximum(abs, theirs .- ours) / maximum(abs, ours))
end

foreach(name -> @eval(import $(Symbol(name))), ARGS)

if "ForwardDiff" in ARGS
    report("ForwardDiff", ForwardDiff.jacobian(figures, pack(setting)), slopes)
end

if "OrdinaryDiffEq" in ARGS
    (; ODEProblem, Tsit5, solve) = OrdinaryDiffEq
    solution = solve(
        ODEProblem(network, setting, (0, horizon)),
        Tsit5();
        abstol = 1.0e-9,
        reltol = 1.0e-9,
    )
    report(
        "OrdinaryDiffEq",
        sum(prices[equations(network).replica] .* last(solution.u)),
        built_in[1],
    )
end

if "SciMLSensitivity" in ARGS
    report(
        "SciMLSensitivity",
        last(sciml_gradient(network, setting, horizon, prices)),
        slopes[1, :],
    )
end
