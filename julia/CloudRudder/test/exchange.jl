using CloudRudder: equations

"As juliacall wraps a NumPy array or a list: neither is a `Vector`."
struct Wrapped{T} <: AbstractVector{T}
    items::Vector{T}
end
Base.size(list::Wrapped) = size(list.items)
Base.getindex(list::Wrapped, i::Int) = list.items[i]

@testset "any vector will do: $T" for T in (Float32, Int, Any)
    wrapped(items...) = Wrapped(T[items...])
    service = Service(
        "s",
        Wrapped(Any[Replica("a"; cores = Inf)]),
        Compute(Coxian(wrapped(20, 20), wrapped(1))),
    )
    network = Network(Wrapped(Any[service]), Wrapped(Any[Arrival("s", 5)]))
    setting = Setting(network; weights = wrapped(3), speed = wrapped(2))
    @test setting isa Setting{Float64}
    @test unpack_setting(network, wrapped(5, 1, 1, 1, 1)) isa Setting{Float64}
    path = trajectory(
        network,
        setting,
        wrapped(0, 5, 10);
        rate = wrapped(10, 20, 20),
        start = "empty",
    )
    @test [only(point.in_flight) for point in path] ≈ [0, 0.5, 1] atol = 1.0e-5
    @test mean_latency(Latency(network, setting, wrapped(1))) ≈ 0.05
    @test mean_time(fit_coxian(wrapped(1, 2, 3))) ≈ 2 rtol = 1.0e-3
    @test recover_work(Occupancy(wrapped(0, 0), wrapped(2, 2)), 1) ≈ [1, 1]
    @test gradient(x -> x[1] * x[2], wrapped(2, 3)) ==
        vec(last(jacobian(x -> [prod(x)], wrapped(2, 3)))) ==
        [3, 2]
end

function trained(network, seed; variant = "F+NN_W")
    blank = add_correction(network, [Setting(network)]; variant, hidden = [4], seed)
    scales = correction_scales(blank)
    return with_correction_weights(blank, 0.05 * scales .* randn(Xoshiro(seed), length(scales)))
end

function right_side(f!, x, p)
    dx = zeros(promote_type(eltype(x), eltype(p)), length(x))
    f!(dx, x, p, 0.0)
    return dx
end

@testset "a new correction adds nothing, and its weights are the parameters" begin
    network = two_backends()
    blank = add_correction(network, [Setting(network)])
    @test stationary(blank).in_flight ≈ stationary(network).in_flight
    learned, x = trained(network, 1), rand(Xoshiro(0), 24)
    by_weights, by_setting = equations(trained(network, 2); parameters = :correction),
        equations(learned)
    @test right_side(by_weights.f!, x, correction_weights(learned)) ≈
        right_side(by_setting.f!, x, by_setting.p)
    @test right_side(by_weights.f!, x, by_weights.p) ≉ right_side(by_setting.f!, x, by_setting.p)
    @test_throws ArgumentError equations(network; parameters = :correction)
    @test_throws DimensionMismatch with_correction_weights(blank, [1.0])
end

@testset "the same step in scaled weights does the same at a thousand times the speed" begin
    slow = one_queue(erlang(2, 0.1), 5)
    fast = one_queue(erlang(2, 1.0e-4), 5000)
    @test stationary(trained(fast, 1)).in_flight ≈ stationary(trained(slow, 1)).in_flight
end

@testset "both products match differences: $parameters, $variant" for parameters in (
        :setting,
        :correction,
    ), variant in ("F+NN_W", "NN", "F+NN_mean")
    (; f!, x0, p, vjp!, vjp_p!) = equations(trained(two_backends(), 3; variant); parameters)
    x, λ = 0.1 .+ rand(Xoshiro(1), length(x0)), randn(Xoshiro(2), length(x0))
    by_x, by_p = zero(x), zero(p)
    vjp!(by_x, λ, x, p, 0.0), vjp_p!(by_p, λ, x, p, 0.0)
    @test by_x ≈ central_differences(y -> right_side(f!, y, p), x)' * λ rtol = 1.0e-6
    @test by_p ≈ last(jacobian(q -> right_side(f!, x, q), p))' * λ
    @test by_p ≈ central_differences(q -> right_side(f!, x, q), p; step = 1.0e-3)' * λ rtol = 1.0e-4
end

@testset "a changed copy keeps all else, its extensions too" begin
    network = extend(two_backends(), "b1" => Slowdown(0.1))
    slower = changed(network, "backend"; speed = 0.8)
    @test stationary(slower).in_flight ==
        stationary(network, Setting(network; speed = [1, 0.8, 0.8])).in_flight
    @test stationary(changed(network; links = [])).in_transit == 0
    @test_throws "no field core" changed(network, "b1"; core = 2)
    @test_throws "no service or replica" changed(network, "b9"; cores = 2)
end

@testset "random network $seed goes through its file unchanged" for seed in 1:5
    network, file = random_network(Xoshiro(seed); slots = true), tempname()
    given = Setting(network; rate = 0.9network.rate, cores = fill(2.5, length(network.replicas)))
    read = read_model(write_model(file, network, given))
    @test pack(read.setting) ≈ pack(given)
    @test simulate(read...; requests = 500).latencies ≈
        simulate(network, given; requests = 500).latencies
end
