# Compile the environments into the package image, by playing each of them through the entry points.

function sample_batch(env::Environment)
    handle, b = keep(env), Buffers(env, 2)
    Queueing.read_reply(describe_environment(handle), UInt8[])
    arrays = (vec(getfield(b, field)) for field in fieldnames(Buffers))
    batch = create_batch(handle, [1, 2, 2, 0], encode(Any[]), arrays...)
    reset_batch(batch, [0, -1])
    return batch
end

sample_player(batch, name) = create_player(batch, encode(Any[name, Dict{String, Any}(), nothing]))

function play_sample(env::Environment)
    batch = sample_batch(env)
    foreach(name -> play_batch(batch, [sample_player(batch, name), 3]), keys(all_baselines(env)))
    step_batch(batch)
    packed = OBJECTS[pack_object(take_snapshot(batch))]
    restore_snapshot(batch, [take_snapshot(batch)])
    deserialize(IOBuffer(packed))
    copy_details(batch, [1])
end

function schedule_sample(graph::JobGraph)
    search = create_scheduling(keep(DagPacking(jobs = [graph])), [0])
    schedule_greedily(search, encode("graphene"))
    anneal!(OBJECTS[search].search, 1.0)
    return schedule_bound(search), best_schedule(search)
end

has_fields(T) = parentmodule(T) in (@__MODULE__, Thermal)

"Through the path of Python's settings, which name every field."
function rebuilt(value)
    value isa Vector && has_fields(eltype(value)) && return Any[map(rebuilt, value)...]
    has_fields(typeof(value)) || return value
    return Dict{String, Any}(
        String(name) => rebuilt(getfield(value, name))
        for name in (
            value isa JobGraph ? (:counts, :durations, :demands, :edges) : propertynames(value)
        )
    )
end

if Base.generating_output()
    Queueing.precompile_entries(@__MODULE__, [SIGNATURES; FURTHER_SIGNATURES])
    let work = Queueing.Compute(Queueing.erlang(1, 0.1))
        hosts = [Queueing.Replica("a"), Queueing.Replica("b")]
        service = Queueing.Service("web", hosts, work)
        simulator = Queueing.Simulator(Queueing.Network([service], [Queueing.Arrival("web", 1)]))
        mixing = Mixing(zeros(4), ones(4), zeros(1, 5), zeros(2, 2), 1, 1)
        graph = JobGraph(durations = [1.0], demands = ones(2, 1))
        job = SparkJob(; graph, cells = ones(Int, 2, 3, length(EXECUTOR_LEVELS), 1), samples = [1])
        spark = SparkScheduling(jobs = [job], batch = 2)
        for env in (
                Autoscaling(workloads = [Workload(path = [1], highs = [1])]),
                LoadBalancing(; simulator, service = 1),
                LoadBalancing(; simulator, service = 1, by_call = true),
                Mdp(transitions = ones(1, 1, 1), rewards = ones(1, 1, 1)),
                DataCenter(),
                DataCenterCFD(; racks = [1], max_flows = [0.1], mixing),
                DataCenterCFD(; racks = [1], max_flows = [0.1], mesh = smallest_mesh()),
                ResourcePacking(),
                DagPacking(tasks = 3),
                spark,
                PacketRouting(edges = [1 2; 2 3], places = zeros(2, 3)),
                VideoStreaming(traces = [Bandwidth([0, 1], [0, 1.0e5])]),
                SessionRouting(),
                FlowScheduling(workloads = [FlowSizes(bytes = [1.0e8], cdf = [1])]),
            )
            play_sample(built(typeof(env), rebuilt(env)))
        end
        play_batch(sample_batch(spark), [sample_player(sample_batch(spark), "GraphPolicy"), 3])
        schedule_sample(graph)
    end
    empty!(OBJECTS)
end
