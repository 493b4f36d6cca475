function draw(random, time::Coxian)
    total = 0.0
    for (i, rate) in enumerate(time.rates)
        total += randexp(random) / rate
        rand(random) < get(time.advance, i, 0.0) || break
    end
    return total
end

@testset "EM never lowers the likelihood, and keeps the mean and the zeros" begin
    samples = 0.1 .+ exp.(randn(Xoshiro(1), 2000))
    weights = CloudRudder.spread_on_grid(samples, sum(samples) / length(samples))
    time, previous = Coxian([1.0, 2.0, 3.0], [1.0, 0.5]), -Inf
    for _ in 1:50
        time, likelihood = CloudRudder.em_iteration(time, weights)
        @test likelihood >= previous - 1.0e-12
        @test mean_time(time) ≈ 1 rtol = 1.0e-9
        @test first(time.advance) == 1
        previous = likelihood
    end
end

@testset "EM recovers $truth" for truth in (
        erlang(3, 0.2),
        erlang(1, 5.0),
        Coxian([100.0, 4.0], [0.1]),
    )
    random = Xoshiro(2)
    fitted = fit_coxian([draw(random, truth) for _ in 1:50_000])
    for level in (0.5, 0.95, 0.99)
        quantiles = [
            latency_quantile(Latency(one_queue(t, 1; cores = Inf)), level)
            for t in (fitted, truth)
        ]
        @test quantiles[1] ≈ quantiles[2] rtol = 0.05
    end
end

@testset "EM survives awkward samples" for samples in ([1.0], [zeros(300); 1.0], [ones(999); 1.0e9])
    @test mean_time(fit_coxian(samples)) ≈ sum(samples) / length(samples)
end

@testset "work is recovered as worked by hand" begin
    # Alone for a second, two on one core for two seconds, then alone again.
    occupancy = Occupancy([0.0, 1.0, 3.0, 3.5], [3.0, 3.0, 4.0, 3.5])
    @test recover_work(occupancy, 1) == [2.0, 1.0, 1.0, 0.0]
    @test recover_work(occupancy, 1.5) == [2.5, 1.5, 1.0, 0.0]
    @test CloudRudder.seen_on_arrival(occupancy)[1:3] == [1, 2, 1]
end

"When each request leaves a processor-sharing queue, given when it arrives and its work."
function sharing_departures(arrivals::Vector{Float64}, work::Vector{Float64}, cores::Float64)
    departures = similar(arrivals)
    # `progress` is the work that a request present from the start would have received.
    now = progress = 0.0
    goals = Tuple{Float64, Int}[]
    for request in push!(sortperm(arrivals), 0)
        arrival = request == 0 ? Inf : arrivals[request]
        while !isempty(goals)
            speed = min(1.0, cores / length(goals))
            finish = now + (first(last(goals)) - progress) / speed
            if finish > arrival
                progress += speed * (arrival - now)
                break
            end
            progress, finished = pop!(goals)
            now = departures[finished] = finish
        end
        request == 0 && break
        now, goal = arrival, (progress + work[request], request)
        insert!(goals, searchsortedfirst(goals, goal, Base.Order.Reverse), goal)
    end
    return departures
end

function recorded_queue(seed, cores, utilization)
    random = Xoshiro(seed)
    arrivals = cumsum(randexp(random, 8000)) / (utilization * cores)
    work = [draw(random, erlang(3, 1.0)) for _ in arrivals]
    return Occupancy(arrivals, sharing_departures(arrivals, work, cores)), work
end

@testset "$cores cores are estimated from traffic" for cores in (1.0, 2.5, 8.0, 24.0)
    occupancy, work = recorded_queue(3, cores, 0.8)
    @test recover_work(occupancy, cores) ≈ work
    estimate = estimate_cores(occupancy)
    @test estimate.known
    @test estimate.cores ≈ cores rtol = 0.1
end

@testset "the likelihood peaks at the true $cores cores" for cores in (1.7, 4.0, 9.5)
    occupancy, work = recorded_queue(3, cores, 0.6)
    tried = cores .* (0.7:0.01:1.4)
    likelihoods = CloudRudder.cores_likelihood(occupancy, ones(Int, length(work)), collect(tried))
    @test tried[argmax(likelihoods)] ≈ cores rtol = 0.05
end

@testset "a replica that is never full gives a lower bound only" for seed in 1:10
    estimate = estimate_cores(first(recorded_queue(seed, 16.0, 0.05)))
    @test !estimate.known && 1 <= estimate.low <= 16
end

@testset "smoothing reproduces the population that it was fitted to" begin
    z = fit_smoothing(3.8, 0.7, 4.0)
    @test 2.8 / CloudRudder.share_at_utilization(0.7, z) ≈ 3.8
    # Erlang's C formula puts 3.8002 requests in M/M/4 at 70%.
    @test CloudRudder.poisson_smoothing(4) ≈ z rtol = 1.0e-3
    @test CloudRudder.poisson_smoothing(1) ≈ 1
end

@testset "a stall lasts from when the quota is spent to the period's end" begin
    # Two cores spend 50 ms by 0.035. The third interval ends in the stall, and the last alone
    # spends its quota by 0.25.
    occupancy = Occupancy([0.01, 0.01, 0.06, 0.19], [0.11, 0.11, 0.07, 0.31])
    (; stalls, stalled, late) = CloudRudder.find_stalls(occupancy, 0.01, 2.0, 0.05)
    @test stalls ≈ [0.035, 0.1, 0.25, 0.3]
    @test sum(stalled) ≈ 0.115
    @test late == 1
end

@testset "a full node costs each replica the time that it was not granted" begin
    # On one core, two replicas overlap from 1 to 3. The second then stalls from 2 to 3.
    node = CloudRudder.NodeOccupancy([0.0, 1.0, 2.0], [3.0, 4.0, 3.0], [1, 1, 0], [1, 2, 2])
    @test CloudRudder.lost_time(node, 1.0, [1.0, 1.0], [3.0, 1.0]) ≈ [0, 0.25, 0, 1.75]
end

@testset "intervals prove the use of the phase that asks least of them" begin
    starts = collect(0.244:1.013:100)
    (; proven) = CloudRudder.scan_periods(Occupancy(starts, starts .+ 0.03), first(starts), 1.0)
    @test proven ≈ 0.03
end
