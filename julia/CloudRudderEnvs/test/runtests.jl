# What only Julia can see. The behaviour of each environment is tested through Python.
using CloudRudder
using CloudRudderEnvs
using CloudRudderEnvs: LatencyCounts, MANUAL, all_baselines, baselines, note!, percentile
using Random: Xoshiro, randexp
using Test

function two_servers()
    endpoints = [Endpoint("", [Compute(erlang(1, 0.1))])]
    service = Service("web", [Replica("a"), Replica("b")], endpoints, Balancer(ROUND_ROBIN))
    return Simulator(Network([service], [Arrival("web", 10)]))
end

function bytes_per_step(env, baseline)
    batch = Batch(env, 4; horizon = 10^9, tasks = 1)
    player = Player(baselines(env)[baseline], batch)
    play!(batch, player, 20_000)
    return @allocated(play!(batch, player, 10_000)) / 40_000
end

const BUILT_IN = filter(
    T -> T isa Type && T <: Environment && isconcretetype(T),
    [getglobal(CloudRudderEnvs, name) for name in names(CloudRudderEnvs; all = true)],
)

"Its first baseline, or the random one if it has none."
function plays(env)
    batch = Batch(env, 2)
    play!(batch, Player(first((baselines(env)..., all_baselines(env).random)), batch), 5)
    return all(>(0), batch.buffers.totals[2, :]) && all(isfinite, batch.buffers.observations)
end

@testset "CloudRudderEnvs" begin
    @test length(BUILT_IN) >= 15

    @testset "$T plays with its defaults" for T in BUILT_IN
        @test plays(T())
    end

    @testset "the other defaults follow a changed keyword" begin
        (; Era, query) = CloudRudderEnvs
        graph = JobGraph(durations = [1.0, 2.0], demands = ones(3, 2))
        for env in (
                Autoscaling(load = :recorded),
                LoadBalancing(simulator = two_servers()),
                LoadBalancing(pools = [1, 2, 2]),
                DataCenterCFD(racks = [1, 1, 2]),
                DataCenterCFD(max_flows = [4, 4]),
                ResourcePacking(jobs = graph),
                DagPacking(jobs = [graph]),
                SparkScheduling(jobs = [query(3, 10)]),
                PacketRouting(edges = [1 2; 2 3]),
                PacketRouting(eras = [Era(load = 1)]),
                VideoStreaming(is_test = true),
            )
            @test plays(env)
        end
        @test SparkScheduling(batch = 40).rows == 2SparkScheduling().rows
        @test ClusterPower(servers = 60).rates.totals ≈ 2ClusterPower().rates.totals
        @test_throws ArgumentError Mdp(transitions = ones(1, 1, 1))
        @test_throws ArgumentError plays(DataCenterCFD(mesh = CloudRudderEnvs.smallest_mesh()))
    end

    @testset "the sketched air brings back exhaust when the coolers blow too little" begin
        function hottest(flow)
            batch = Batch(DataCenterCFD(horizon = 300), 1; autoreset = MANUAL)
            play!(batch, Player((_, _, _) -> [fill(-1, 4); fill(flow, 4)], batch), 300)
            return maximum(only(batch.copies).state.hall.servers.inlet)
        end
        @test hottest(1) < 20 && hottest(-0.8) > 27
    end

    chain = Autoscaling(workloads = [Workload(path = [1, 2, 3], highs = [3])])

    @testset "steps do not allocate" begin
        @test bytes_per_step(chain, :oracle) < 1
        @test bytes_per_step(chain, :hpa) < 1
        @test bytes_per_step(DataCenter(), :thesis) < 1
        @test bytes_per_step(DataCenterCFD(racks = [1], max_flows = [0.1]), :b22) < 1
        by_call = LoadBalancing(simulator = two_servers(), service = 1, by_call = true)
        @test bytes_per_step(by_call, :power_of_2) < 1
        packing = ResourcePacking(arrival_chance = 0.3, arrival_steps = 10^5)
        @test bytes_per_step(packing, :tetris) < 1
    end

    @testset "an observation of Spark keeps nothing of those before it" begin
        env = SparkScheduling(batch = 3, streamed = 3)
        batch = Batch(env, 1)
        player, fresh = Player(baselines(env).fair, batch),
            ones(Float32, size(batch.buffers.observations))
        @test all(1:500) do _
            play!(batch, player, 1)
            CloudRudderEnvs.observe!(fresh, only(batch.copies).state, env)
            return fresh == batch.buffers.observations
        end
        @test batch.buffers.totals[4] > 0
    end

    @testset "a large batch prefetches, and plays as a small one does" begin
        for env in (SparkScheduling(batch = 2), LoadBalancing(by_call = true, horizon = 70))
            small, large = Batch(env, 2), Batch(env, CloudRudderEnvs.FEWEST_COPIES)
            foreach(
                batch -> play!(batch, Player(first(baselines(env)), batch), 200),
                (small, large),
            )
            @test isempty(small.footprints) && all(one -> one.count > 0, large.footprints)
            @test length(large.footprints) == length(large.copies)
            @test small.buffers.totals == large.buffers.totals[:, 1:2]
        end
    end

    @testset "a footprint lists each line of an array once, as far as it has room" begin
        footprint, items = CloudRudderEnvs.Footprint(4), zeros(1000)
        CloudRudderEnvs.touch!(footprint, items)
        @test footprint.count in 126:127
        @test footprint.lines[2:4] == UInt(pointer(items)) ÷ 64 * 64 .+ [0, 64, 128]
    end

    @testset "the LSTM has the gradient of differences, and learns a series" begin
        (; Lstm, learn!, predict!, pull_back!, Stream) = CloudRudderEnvs
        net, series = Lstm(4, 6, Stream(1)), Float32[1, -2, 0.5, 1.5]
        predict!(net, series)
        ours = copy(pull_back!(net, 1.0f0))
        theirs = map(eachindex(ours)) do k
            ends = [(net.weights[k] += by; predict!(net, series)) for by in (0.01, -0.02, 0.01)]
            return (ends[1] - ends[2]) / 0.02
        end
        @test ours ≈ theirs rtol = 0.01
        net, misses = Lstm(30, 35, Stream(2)), Float32[]
        for step in 1:600
            next = step % 3 == 0 ? 2.0f0 : -1.0f0
            learn!(net, last(push!(misses, predict!(net, series) - next)))
            push!(series, next)
        end
        @test maximum(abs, last(misses, 30)) < 0.2
    end

    @testset "one LSTM serves all servers, and each episode begins with it trained" begin
        env = ClusterPower(learns_timeouts = true, local_training = 20_000, jobs = 5000)
        batch = Batch(env, 2; autoreset = MANUAL)
        updates() = [own.state.managers.predictor.updates for own in batch.copies]
        taught = env.local_tier[].predictor.updates
        @test taught > 50 && updates() == [taught, taught]
        play!(batch, Player(baselines(env).best_fit, batch), 5000)
        @test all(>(taught), updates()) && env.local_tier[].predictor.updates == taught
    end

    @testset "the oracle fails nothing, without Python" begin
        batch = Batch(chain, 8; autoreset = MANUAL)
        @test play!(batch, Player(baselines(chain).oracle, batch), 10^6) == chain.horizon
        @test all(==(0), batch.buffers.outcomes[3, :])
    end

    @testset "dispatching in turns is the simulator's round robin, request by request" begin
        simulator = two_servers()
        setting = Setting(simulator.network)
        whole = simulate(simulator, setting; requests = 1000, warmup = 0, seed = 7)
        run = CloudRudder.open_run(simulator, setting, Traffic(), 7)
        run.steered = 1
        while run.requests < 1100
            CloudRudder.run_until!(run, typemax(Int), Inf)
            CloudRudder.assign!(run, mod1(run.requests, 2))
        end
        rows = sortslices(reshape(run.spans, CloudRudder.LOG_WIDTH, :); dims = 2)
        @test (rows[7, :] - rows[6, :])[1:1000] == whole.latencies
    end

    @testset "binned percentiles are within a bin of the exact ones" begin
        counts, values = LatencyCounts(), 0.2randexp(Xoshiro(0), 10_000)
        foreach(value -> note!(counts, value), values)
        for level in (0.1, 0.5, 0.95, 0.999)
            @test percentile(counts, level) ≈ sort(values)[round(Int, 10_000level)] rtol = 0.016
        end
        @test isnan(percentile(LatencyCounts(), 0.5))
    end
end
