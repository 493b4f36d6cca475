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

function play_sample(env::Environment, names = keys(all_baselines(env)))
    batch = sample_batch(env)
    foreach(name -> play_batch(batch, [sample_player(batch, name), 3]), names)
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
    let spark = SparkScheduling(jobs = [query(1, 2)], batch = 2)
        # Smaller than the default wherever a baseline searches or is tuned.
        for env in (
                Autoscaling(),
                LoadBalancing(),
                LoadBalancing(by_call = true),
                Mdp(),
                DataCenter(),
                DataCenterCFD(racks = [1], max_flows = [0.1]),
                DataCenterCFD(racks = [1], max_flows = [0.1], mesh = smallest_mesh()),
                ResourcePacking(),
                DagPacking(tasks = 3),
                spark,
                PacketRouting(),
                VideoStreaming(traces = [RateCurve([0, 1], [0, 1.0e5])]),
                SessionRouting(),
                ClusterPower(must_fit = false),
                FlowScheduling(workloads = [FlowSizes(bytes = [1.0e8], cdf = [1])]),
            )
            play_sample(built(typeof(env), rebuilt(env)))
        end
        # Their other baselines need other settings, or seconds of training.
        play_sample(built(DevicePower, rebuilt(DevicePower(by_events = true))), (:timeout,))
        play_sample(built(VmTuning, rebuilt(VmTuning())), (:static, :cotuner))
        play_batch(sample_batch(spark), [sample_player(sample_batch(spark), "GraphPolicy"), 3])
        schedule_sample(JobGraph(durations = [1.0], demands = ones(2, 1)))
    end
    empty!(OBJECTS)
end
