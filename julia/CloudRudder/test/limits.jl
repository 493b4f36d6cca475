const SECOND, INSTANT = erlang(1, 1.0), Compute(erlang(1, 1.0e-9))
constant(seconds) = Coxian([inv(seconds)], Float64[], fill(seconds, 40))

function one_service(rate, steps...; policy = CallPolicy(), dependencies = [], replica...)
    service = Service("s", [Replica("s"; cores = Inf, replica...)], steps...)
    return Network([service], [Arrival("s", rate; policy)]; dependencies)
end

"The probabilities of 0, 1, 2, ... requests in an M/M/c queue with so many places in all."
function occupancy(load, servers, places)
    odds = cumprod([1.0; [load / min(n, servers) for n in 1:places]])
    return odds / sum(odds)
end

@testset "three slots as $kind are an M/M/3 queue" for (kind, limit) in pairs((
        workers = 3,
        connections = ["db" => 3],
        dependencies = ["db" => 3],
    ))
    network = one_service(2.1, INSTANT, Wait(SECOND; peer = "db"); kind => limit)
    chances = occupancy(2.1, 3, 300)
    mean, waits = sum((0:300) .* chances) / 2.1, sum(chances[4:end])
    result, latency = simulate(network; requests = 1_000_000), Latency(network)
    @test average(result.latencies) ≈ mean rtol = 0.02
    @test only(result.busy_slots) ≈ 2.1 rtol = 0.01
    @test mean_latency(latency) ≈ mean rtol = 1.0e-6
    tail = exp(-4) + waits * (exp(-0.9 * 4) - exp(-4)) / (1 - 0.9)
    @test survival(latency, 4) ≈ tail rtol = 1.0e-4
    @test_throws Overload stationary(network, Setting(network; rate = 3.01))
end

@testset "a queue of $queue refuses as an M/M/2/K queue does" for queue in (0, 3)
    network = one_service(3, INSTANT, Wait(SECOND); workers = Slots(2; queue))
    @test average(simulate(network).failed) ≈ last(occupancy(3, 2, 2 + queue)) rtol = 0.02
end

@testset "workers in front of one core do not add to its queue" begin
    network = one_service(0.9, Compute(SECOND); cores = 1, workers = 2)
    @test average(simulate(network; requests = 2_000_000).latencies) ≈ 10 rtol = 0.04
    @test mean_latency(Latency(network)) ≈ 10 rtol = 0.05
end

@testset "attempts fail independently, and each holds a slot until its work is done" begin
    policy = CallPolicy(timeout = 1, attempts = 3, pause = 0.5)
    network = one_service(
        1,
        INSTANT,
        Wait(SECOND; peer = "db", policy);
        dependencies = ["db" => 99],
    )
    result, late = simulate(network; requests = 400_000), exp(-1)
    @test average(result.failed) ≈ late^3 rtol = 0.03
    @test all(isapprox(4; atol = 1.0e-6), result.latencies[result.failed])
    @test only(result.busy_slots) ≈ 1 + late + late^2 rtol = 0.01
end

@testset "a cancelled attempt stops at its next step" for cancels in (false, true)
    steps = (INSTANT, Wait(SECOND), Wait(SECOND))
    network = one_service(1, steps...; workers = 99, policy = CallPolicy(; timeout = 1, cancels))
    @test only(simulate(network).busy_slots) ≈ 2 - cancels * exp(-1) rtol = 0.02
end

@testset "a failed call ends its caller, unless it is optional" for optional in (false, true)
    first = Wait(constant(2.0); policy = CallPolicy(; timeout = 1, optional))
    result = simulate(one_service(1, INSTANT, first, Wait(constant(5.0))); requests = 100)
    @test all(result.failed .!= optional)
    @test result.latencies ≈ fill(optional ? 6 : 1, 100) atol = 1.0e-5
end

@testset "seven calls, three at a time, take three rounds" begin
    network = one_service(1, INSTANT, Parallel(Wait(constant(1.0); count = 7); at_once = 3))
    @test simulate(network; requests = 100).latencies ≈ fill(3, 100) atol = 1.0e-5
    @test mean_latency(Latency(network)) ≈ 3
end

@testset "clients that wait are the machine-repair model" begin
    traffic = Traffic(clients = 5, think = 4.0)
    result = simulate(one_service(1, Compute(SECOND); cores = 1); traffic, requests = 400_000)
    idle = 1 / sum(cumprod([1.0; (5:-1:1) / 4]))
    @test only(result.rate) ≈ 1 - idle rtol = 0.01
    @test average(result.latencies) ≈ 5 / (1 - idle) - 4 rtol = 0.015
end

@testset "a processor limit stalls a lone request until its period ends" begin
    # 30 ms of work under 20 ms a period, begun 0 to 80, 80 to 90 and 90 to 100 ms into one.
    expected = 0.8 * (0.11 - 0.04) + 0.1 * 0.03 + 0.1 * 0.11
    network = one_service(1.0e-3, Compute(constant(0.03)); cores = 4, cpu_limit = 0.2)
    @test average(simulate(network; requests = 50_000).latencies) ≈ expected rtol = 0.01
end

@testset "two replicas on a node with one core are one queue" begin
    replicas = [Replica("a"; node = "n"), Replica("b"; node = "n", cpu_request = 9)]
    network = Network(
        [Service("s", replicas, Compute(SECOND))],
        [Arrival("s", 0.7)];
        nodes = ["n" => 1],
    )
    (; in_flight, busy_cores) = simulate(network; requests = 1_000_000)
    @test sum(in_flight) ≈ 0.7 / 0.3 rtol = 0.02
    @test busy_cores ≈ [0.35, 0.35] rtol = 0.01
    @test 0.35 / 0.65 < in_flight[2] < in_flight[1] / 2 # with full priority it would be the first
    @test_throws Overload stationary(network, Setting(network; rate = 1.01))
end
