# Compile the environments into the package image, by playing each of them through the entry points.

function play_sample(env::Environment)
    handle, b = keep(env), Buffers(env, 2)
    Queueing.read_reply(describe_environment(handle), UInt8[])
    arrays = (vec(getfield(b, field)) for field in fieldnames(Buffers))
    batch = create_batch(handle, [1, 2, 2, 0], encode(Any[]), arrays...)
    reset_batch(batch, [0, -1])
    for name in keys(all_baselines(env))
        play_batch(
            batch,
            [create_player(batch, encode(Any[name, Dict{String, Any}(), nothing])), 3],
        )
    end
    step_batch(batch)
    packed = OBJECTS[pack_object(take_snapshot(batch))]
    restore_snapshot(batch, [take_snapshot(batch)])
    deserialize(IOBuffer(packed))
    copy_details(batch, [1])
end

"Through the path of Python's settings, which name every field."
function rebuilt(value)
    value isa Union{Environment, Workload, ServerJobs, Weather, ServerModel, RoomMesh, Mixing} ||
        return value isa Vector{Workload} ? Any[map(rebuilt, value)...] : value
    return Dict{String, Any}(
        String(name) => rebuilt(getfield(value, name))
        for name in propertynames(value)
    )
end

if Base.generating_output()
    Queueing.precompile_entries(@__MODULE__, [SIGNATURES; FURTHER_SIGNATURES])
    let work = Queueing.Compute(Queueing.erlang(1, 0.1))
        hosts = [Queueing.Replica("a"), Queueing.Replica("b")]
        service = Queueing.Service("web", hosts, work)
        simulator = Queueing.Simulator(Queueing.Network([service], [Queueing.Arrival("web", 1)]))
        mixing = Mixing(zeros(4), ones(4), zeros(1, 5), zeros(2, 2), 1, 1)
        for env in (
                Autoscaling(workloads = [Workload(path = [1], highs = [1])]),
                LoadBalancing(; simulator, service = 1),
                LoadBalancing(; simulator, service = 1, by_call = true),
                Mdp(transitions = ones(1, 1, 1), rewards = ones(1, 1, 1)),
                DataCenter(),
                DataCenterCFD(; racks = [1], max_flows = [0.1], mixing),
                DataCenterCFD(; racks = [1], max_flows = [0.1], mesh = smallest_mesh()),
            )
            play_sample(built(typeof(env), rebuilt(env)))
        end
    end
    empty!(OBJECTS)
end
