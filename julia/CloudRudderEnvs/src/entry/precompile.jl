# Compile an environment, by playing it through the entry points. This package's image has only the
# platform. Each family has its own in `julia/images`, whose samples are small wherever a baseline
# searches or is tuned.

function sample_batch(@nospecialize(env::Environment))
    handle, b = keep(env), Buffers(env, 2)
    Queueing.read_reply(describe_environment(handle), UInt8[])
    arrays = (vec(getfield(b, field)) for field in fieldnames(Buffers))
    batch = create_batch(handle, [1, 2, 2, 0], encode(Any[]), arrays...)
    reset_batch(batch, [0, -1])
    return batch
end

function play_sample(batch::Int, names::Vector{Symbol})
    for name in names
        player = create_player(batch, encode(Any[name, Dict{String, Any}(), nothing]))
        foreach(steps -> play_batch(batch, [player, steps]), (0, 3))
    end
    step_batch(batch)
    packed = OBJECTS[pack_object(take_snapshot(batch))]
    restore_snapshot(batch, [take_snapshot(batch)])
    unpack_object(0, packed)
    copy_details(batch, [1])
end

has_fields(T) = parentmodule(T) in (@__MODULE__, Thermal)

derived_fields(_) = ()
derived_fields(::JobGraph) = (:parents, :children, :levels, :loads)
derived_fields(::PacketRouting) = (:arcs,)
derived_fields(::FlowSizes) = (:mean,)

"Through the path of Python's settings, which name every other field."
function rebuilt(@nospecialize(value))
    value isa Vector && has_fields(eltype(value)) && return Any[map(rebuilt, value)...]
    has_fields(typeof(value)) || return value
    return Dict{String, Any}(
        String(name) => rebuilt(getfield(value, name))
        for name in setdiff(propertynames(value), derived_fields(value))
    )
end

"With `only` some of its baselines, or all of them, and `also` with these observers."
function compile_sample(@nospecialize(sample::Environment); only = nothing, also = Symbol[])
    request = Any[typeof(sample), rebuilt(sample)]
    Thermal.compiling() do
        env = built(request...)
        names = Symbol[@something(only, keys(all_baselines(env)))..., also...]
        play_sample(sample_batch(env), names)
    end
end

function compile_schedule(env::DagPacking)
    Thermal.compiling() do
        search = create_scheduling(keep(env), [0])
        schedule_greedily(search, encode("graphene"))
        improve_schedule(search, [0.0, 1.0, 0.0], [0.0])
        schedule_bound(search), best_schedule(search)
    end
end

if Base.generating_output()
    Queueing.precompile_entries(@__MODULE__, [SIGNATURES; FURTHER_SIGNATURES])
    compile_sample(Mdp())
    let request = encode(Any[0, "Mdp", rebuilt(Mdp())])
        Thermal.compiling(() -> create_environment(0, request))
    end
end
