average(values) = sum(values) / length(values)

@testset "a Coxian is drawn with its mean and its tail" begin
    time, stream = Coxian([2.0, 0.5, 3.0], [0.4, 1.0]), CloudRudder.Stream(1)
    draws = [CloudRudder.draw!(stream, time) for _ in 1:400_000]
    @test average(draws) ≈ mean_time(time) rtol = 0.01
    @test average(draws .> 4) ≈ survival(Latency(one_queue(time, 1; cores = Inf)), 4) rtol = 0.02
end

@testset "a heap gives back in order" begin
    keys, heap = rand(Xoshiro(0), 200), CloudRudder.Heap()
    foreach(i -> CloudRudder.add!(heap, keys[i], i), eachindex(keys))
    @test [last(CloudRudder.take_least!(heap)) for _ in keys] == sortperm(keys)
    @test CloudRudder.least_key(heap) == Inf
end

@testset "an agenda agrees with a sorted list at any length" for seed in 1:5
    random, agenda, list = Xoshiro(seed), CloudRudder.Agenda(), Tuple{Float64, Int}[]
    agrees = map(1:3000) do owner
        if isempty(list) || rand(random) < (owner % 200 < 100 ? 0.65 : 0.35)
            key = rand(random)
            CloudRudder.add!(agenda, key, owner)
            return CloudRudder.least_key(agenda) == sort!(push!(list, (key, owner)))[1][1]
        end
        return rand(random) < 0.8 ?
            CloudRudder.take_least!(agenda) == popfirst!(list) :
            CloudRudder.take_greatest!(agenda) == pop!(list)
    end
    @test all(agrees)
end

@testset "exponential times are those of the standard library" begin
    ours, theirs = CloudRudder.Stream(1), CloudRudder.Stream(1)
    @test all(_ -> CloudRudder.exponential!(ours) ≈ randexp(theirs), 1:200_000)
end

@testset "where a run pauses changes nothing" for seed in 1:3
    network = random_network(Xoshiro(seed))
    run() = simulate(network; requests = 150_000, warmup = 50_000, seed)
    sliced, pauses = CloudRudder.Sliced(run), 0
    while !CloudRudder.take_turn!(sliced, 0.0)
        pauses += 1
    end
    parts, whole = fetch(sliced.task), run()
    @test pauses >= 4
    @test (parts.latencies, parts.in_flight) == (whole.latencies, whole.in_flight)
end

@testset "samples are drawn in blocks, and scaled to the mean" begin
    result = simulate(one_queue(Coxian([1 / 2000.5], [], collect(2.0:2:8000)), 1; cores = Inf))
    @test average(result.latencies) ≈ 2000.5 rtol = 0.08
    @test average(diff(result.latencies) .≈ 1) ≈ 1 - 1 / 200 atol = 0.001
end

@testset "busy cores equal the load in any network" for seed in 1:5
    network = random_network(Xoshiro(seed))
    loads = [CloudRudder.load(network, Setting(network), r) for r in eachindex(network.replicas)]
    result = simulate(network; seed)
    @test result.busy_cores ≈ loads rtol = 0.03
    @test result.in_transit ≈ stationary(network).in_transit rtol = 0.03
end

@testset "one seed gives every request the same luck at any speed" begin
    network = two_backends()
    plain, faster = (
        simulate(network, Setting(network; speed))
        for speed in (ones(3), fill(1.001, 3))
    )
    @test plain.arrivals == faster.arrivals
    @test all(0.98 .< faster.latencies ./ plain.latencies .< 1.02)
end

@testset "no event allocates under $rule and $discipline" for (rule, discipline) in zip(
        instances(CloudRudder.Rule),
        Iterators.cycle(instances(CloudRudder.Discipline)),
    )
    replicas = [
        Replica("r$i"; discipline, weight = i, cores = 1.5, workers = 4, cpu_limit = 1)
        for i in 1:3
    ]
    retried = Call("b"; count = [0.5, 0.3, 0.2], policy = CallPolicy(timeout = 1, attempts = 2))
    calls = (retried, Parallel(Call("b"), Wait(ms(5)); at_once = 1), Async(Call("b")))
    services = [
        Service("a", [Replica("a1"; connections = ["b" => 30])], Compute(ms(5)), calls...),
        Service("b", replicas, Compute(ms(50)); balancer = Balancer(rule)),
    ]
    simulator = Simulator(Network(services, [Arrival("a", 8)]; links = [Link("a", "b", ms(1))]))
    allocations(warmup) = @allocations simulate(simulator; requests = 10, warmup)
    allocations(10)
    # Only the pool of visits grows, with the longest queue so far.
    @test allocations(300_000) < allocations(10) + 300
end
