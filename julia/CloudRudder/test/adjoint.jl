@testset "the adjoint agrees with forward mode" for seed in 1:8, slots in (false, true)
    network = random_network(Xoshiro(seed); slots)
    handle, x, n = CloudRudder.keep(network), pack(Setting(network)), length(network.replicas)
    questions, prices = [(0, 0.95), (2, 0.5), (1, 0.0)], rand(Xoshiro(seed), n)
    query = Float64[value for question in questions for value in (question..., 1)]
    values, slopes = zeros(2n + 4), zeros(length(x), 4)
    CloudRudder.steer(handle, x, query, Float64[], prices, values, slopes)

    plain = Float64[Inf; Iterators.flatten(questions)...]
    expected, forward = jacobian(
        y -> CloudRudder.answers(network, unpack_setting(network, y), plain),
        x,
    )
    @test values ≈ expected rtol = 1.0e-6
    @test slopes[:, 1] ≈ forward[(n + 1):2n, :]' * prices rtol = 1.0e-9
    for question in 1:3
        @test slopes[:, 1 + question] ≈ forward[2n + 1 + question, :] rtol = 2.0e-3
    end
end

@testset "with corrections it agrees with differences" for seed in 1:4, slots in (false, true)
    network = random_network(Xoshiro(seed); slots)
    handle, x, n = CloudRudder.keep(network), pack(Setting(network)), length(network.replicas)
    critical, slopes = rand(Xoshiro(seed), network.branch_count), zeros(length(x), 2)
    function mean(y, rows = Float64[])
        values = zeros(2n + 2)
        CloudRudder.steer(handle, y, [0, 0, 1.6], critical, zeros(n), values, rows)
        return values[end:end]
    end
    mean(x, slopes)
    @test slopes[:, 2] ≈ vec(central_differences(mean, x)) rtol = 1.0e-5
end

@testset "a separable step is as low as any other point" for seed in 1:20
    random = Xoshiro(seed)
    g, h, levels, slopes = randn(random, 5),
        0.5 .+ rand(random, 5),
        randn(random, 3),
        randn(random, 5, 3)
    problem = CloudRudder.SeparableStep(g, h, fill(-0.5, 5), fill(0.7, 5), [2, 5], levels, slopes)
    objective(d) = g'd + h'd.^2 / 2 + 2maximum(levels + slopes'd)
    step, multipliers = CloudRudder.solve(problem, 2.0)
    @test abs(sum(step[1:2])) + abs(sum(step[3:5])) < 1.0e-9 && sum(multipliers) ≈ 2
    nearby = (step + [a, -a, b, c, -b - c] for (a, b, c) in eachcol(0.05randn(random, 3, 500)))
    @test all(
        d -> objective(d) > objective(step) - 1.0e-6,
        (d for d in nearby if all(-0.5 .<= d .<= 0.7))
    )
end
