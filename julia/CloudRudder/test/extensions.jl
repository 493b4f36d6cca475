include("../../../examples/slowdown.jl")
include("../../../examples/retry_queue.jl")

struct Squared{T} <: Cost
    price::T
end
CloudRudder.cost(own::Squared, replica) = own.price * replica.utilization^2 + replica.in_flight

struct Last <: DispatchRule end
CloudRudder.dispatch(::Last, replicas) = length(replicas.weights)

function extended_network(seed)
    network = random_network(Xoshiro(seed))
    network = extend(network, "s2" => Slowdown(0.05), Squared(2.0), "r11" => RetryQueue(2.0, 1.0))
    return network, pack(Setting(network; rate = network.rate / 2))
end

@testset "a law that changes nothing changes nothing" begin
    plain = two_backends()
    network = extend(plain, Slowdown(0.0))
    @test stationary(network).in_flight ≈ stationary(plain).in_flight rtol = 1.0e-12
    @test simulate(network; requests = 1000).latencies ≈ simulate(plain; requests = 1000).latencies
end

@testset "each kind acts where it may, and nowhere else" begin
    @test simulate(extend(two_backends(), Last()); requests = 1000).rate[2] == 0
    @test_throws ArgumentError simulate(extend(two_backends(), RetryQueue()))
    @test_throws ArgumentError stationary(extend(two_backends(), Last()))
    @test_throws ArgumentError extend(two_backends(), "b9" => Slowdown(0.1))
    @test_throws Overload stationary(extend(two_backends(), RetryQueue(; timeout = 0.1)))
end

@testset "both modes match differences, also by the fields" for seed in 1:3
    network, x = extended_network(seed)
    function figures(x)
        setting = unpack_setting(network, x)
        return [latency_quantile(Latency(network, setting), 0.9), total_cost(network, setting)]
    end
    _, slopes = jacobian(figures, x)
    @test slopes ≈ central_differences(figures, x) rtol = 1.0e-5
    @test gradient(sum ∘ figures, x) ≈ vec(sum(slopes; dims = 1)) rtol = 1.0e-4
end

@testset "the equations for other solvers rest at the stationary point" begin
    network, p = extended_network(1)
    setting = unpack_setting(network, p)
    (; f!, x0, replica) = CloudRudder.equations(network, setting)
    x, _ = CloudRudder.settle(network, setting, CloudRudder.call_order(network, setting))
    slope(x, p) = (dx = zeros(promote_type(eltype(x), eltype(p)), length(x)); f!(dx, x, p, 0.0); dx)
    @test maximum(abs, slope(x, p)) < 1.0e-9 < sum(slope(x0, p)) ≈ p[1]
    @test sum(x[replica .== 1]) ≈ stationary(network, setting).in_flight[1]
    @test jacobian(p -> slope(x, p), p)[2] ≈ central_differences(p -> slope(x, p), p) rtol = 1.0e-5
    @test jacobian(x -> slope(x, p), x)[2] ≈
        central_differences(x -> slope(x, p), x .+ 1.0e-9) rtol = 1.0e-3
end

@testset "the thesis's network has its published shape, and two variants conserve requests" begin
    network = two_backends()
    blank, _ = CloudRudder.blank_correction(network, CloudRudder.FLUID_PLUS_FLOWS)
    @test CloudRudder.network_ends(blank) == (26, 25)
    @test (maximum(blank.queues), count(flow -> last(flow) == 0, blank.flows)) == (5, 1)
    function added(variant, outputs)
        perceptron = CloudRudder.Perceptron(
            [26, length(outputs)],
            [zeros(26length(outputs)); outputs],
        )
        slopes = map((CloudRudder.corrected(network, variant, perceptron, nothing), network)) do one
            (; f!, x0, p) = CloudRudder.equations(one)
            return (f!(x0, fill(0.1, 24), p, 0.0); x0)
        end
        return first(slopes) - last(slopes)
    end
    outputs = rand(Xoshiro(1), 25)
    @test added(CloudRudder.FLUID_PLUS, outputs[1:24]) ≈ outputs[1:24]
    @test sum(added(CloudRudder.FLUID_PLUS_MEAN, outputs[1:24])) ≈ 0 atol = 1.0e-12
    @test sum(added(CloudRudder.FLUID_PLUS_FLOWS, outputs)) ≈ -last(outputs)
end

@testset "every public name has a docstring" begin
    undocumented = Docs.undocumented_names(CloudRudder)
    @test isempty(filter(name -> !(getglobal(CloudRudder, name) isa Enum), undocumented))
end

@testset "the optional packages' extensions parse and name what the core has" begin
    for file in readdir(joinpath(pkgdir(CloudRudder), "ext"); join = true)
        text = read(file, String)
        @test Meta.parse(text) isa Expr
        imported = split(match(r"CloudRudder:\s+(.*)", text)[1], ", ")
        @test all(name -> isdefined(CloudRudder, Symbol(name)), imported)
    end
end
