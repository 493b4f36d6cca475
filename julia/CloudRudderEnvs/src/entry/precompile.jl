# Compile an environment, by playing it through the entry points. This package's image has only the
# platform. Each family has its own in `julia/images`, whose samples are small wherever a baseline
# searches or is tuned.

using CloudRudderThermal: compiling

function sample_batch(@nospecialize(env::Environment), autoreset::Autoreset = SAME_STEP)
    handle, b = keep(env), Buffers(env, 2)
    Queueing.read_reply(describe_environment(handle), UInt8[])
    arrays = (vec(getfield(b, field)) for field in fieldnames(Buffers))
    batch = create_batch(handle, [Int(autoreset), 2, 2, 0, 1, handle], encode(Any[]), arrays...)
    reset_batch(batch, [0, -1], [1, handle])
    reset_batch(batch, [0, -1], Int[])
    return batch
end

function sample_player(batch::Int, name::Symbol)
    return finished(create_player(batch, encode(Any[name, Dict{String, Any}(), nothing])))
end

function play_sample(batch::Int, names::Vector{Symbol})
    for name in names
        player = sample_player(batch, name)
        finished(write_actions(batch, [player]))
        finished(play_batch(batch, [player, 3]))
    end
    step_batch(batch)
    step_copies!(batch_of(batch), 1:0)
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
derived_fields(::ClusterPower) = (:local_tier,)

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
    compiling() do
        env = built(request...)
        names = Symbol[@something(only, keys(all_baselines(env)))..., also...]
        play_sample(sample_batch(env), names)
    end
end

function compile_gradients(env::SparkScheduling)
    compiling() do
        batch = sample_batch(env, MANUAL)
        policy = create_observer(0, encode(Any["GraphPolicy", Dict{String, Any}()]))
        gradient, teacher = zero(OBJECTS[policy].weights), sample_player(batch, :fair)
        finished(graph_gradient(batch, [policy], [1, 1], [1.0, 1.0, 0.0], gradient))
        finished(graph_gradient(batch, [policy, teacher], [1], [1.0, 0.0], gradient))
    end
end

function compile_schedule(env::DagPacking)
    compiling() do
        search = create_scheduling(keep(env), [0])
        finished(schedule_greedily(search, encode("graphene")))
        finished(improve_schedule(search, [0.0, 1.0, 0.0], [0.0]))
        schedule_bound(search), best_schedule(search)
    end
end

"On any batch. A family's image has the one step that depends on the environment."
function compile_ppo()
    none = zeros(Int, 0, 1)
    wiring = Dict{String, Any}(
        "own" => none,
        "links" => zeros(Int, 2, 0),
        "has_links" => false,
        "common" => Int[],
        "constants" => zeros(0, 1),
        "states" => 2,
        "is_table" => false,
    )
    layers(outputs) = Any[zeros(2, 3), zeros(outputs, 3)]
    method = rebuilt(PpoMethod(0.9, 0.9, 2, 1, 0.2, 0, 0.01))
    compiling() do
        actor = Any[layers(2), "tanh", [1, 2], [1, 1], Any[wiring]]
        batch, ppo = sample_batch(Mdp()), create_ppo(0, encode(Any[actor, layers(1), true, 0]))
        plan = [batch, create_rollout(ppo, [batch, 2]), 1, 2]
        finished(improve_ppo(ppo, plan, encode(method), zeros(5)))
        ppo_policy(ppo)
        plan = [sample_batch(Mdp(), MANUAL), 2, 2]
        finished(play_population(create_population(0, encode(actor)), plan, zeros(24)))
    end
end

if Base.generating_output()
    Queueing.precompile_entries(@__MODULE__, [SIGNATURES; FURTHER_SIGNATURES])
    compile_sample(Mdp())
    let request = encode(Any[0, "Mdp", rebuilt(Mdp())])
        compiling(() -> create_environment(0, request))
    end
end
