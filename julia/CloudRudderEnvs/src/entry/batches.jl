# Batches over NumPy's arrays. Python keeps those alive for as long as it holds the handle.

"A batch, and the environment that it began with."
struct Session{B <: Batch, E}
    batch::B
    first_env::E
end

"The environments of these handles. `like` has their type."
function variants_of(handles::Vector{Int}, ::E) where {E}
    all(handle -> OBJECTS[handle] isa E, handles) ||
        throw(ExtensionError("Those settings make different kinds of system. Vary others."))
    return E[OBJECTS[handle] for handle in handles]
end

"""
`plan` is the autoreset mode, the horizon, the tasks, whether masked choices are replaced, the slots,
and then the variants.
"""
function create_batch(
    handle,
    plan,
    changes,
    choices,
    values,
    seen,
    final,
    rewards,
    terminated,
    truncated,
    masks,
    outcomes,
    totals,
    costs,
    replaced,
    variants,
)
    env, count = OBJECTS[handle], length(rewards)
    table(buffer) = reshape(buffer, length(buffer) ÷ count, count)
    buffers = Buffers(
        table(choices),
        table(values),
        table(seen),
        table(final),
        rewards,
        terminated,
        truncated,
        table(masks),
        table(outcomes),
        table(totals),
        table(costs),
        replaced,
        variants,
    )
    batch = Batch(
        variants_of(plan[6:end], env),
        count;
        slots = plan[5],
        autoreset = Autoreset(plan[1]),
        horizon = plan[2],
        tasks = plan[3],
        replaces_masked = plan[4] == 1,
        changes = Pair{Int, typeof(env)}[after => later for (after, later) in decode(changes)],
        buffers,
    )
    return keep(Session(batch, env))
end

batch_of(handle) = (OBJECTS[handle]::Session).batch

"""
A seed of -1 starts a copy's next episode, and one of -2 leaves the copy alone.
`given` is empty, or the slots and the variants for those episodes.
"""
function reset_batch(handle, seeds, given)
    batch = batch_of(handle)
    variants, slots = isempty(given) ?
        (nothing, 1) :
        (variants_of(given[2:end], first(batch.envs)), given[1])
    for (i, seed) in enumerate(seeds)
        seed == -2 || reset!(batch, i, seed == -1 ? nothing : seed; variants, slots)
    end
    return 0
end

"Gives twice the number of episodes that ended; or for an invalid action, twice its copy less 1."
step_batch(handle) = step_and_count!(OBJECTS[handle])::Int

function step_and_count!(session::Session)
    try
        (; terminated, truncated) = step!(session.batch).buffers
        return 2Int(sum(terminated) + sum(truncated))
    catch exception
        exception isa InvalidAction || rethrow()
        return 2exception.copy - 1
    end
end

take_snapshot(handle) = keep(Snapshot(batch_of(handle)))

function restore_snapshot(handle, snapshot)
    (; batch, first_env) = OBJECTS[handle]
    restore!(batch, OBJECTS[only(snapshot)], first_env)
    return 0
end

"Replies with the bytes of a snapshot or a player."
pack_object(handle) = (io = IOBuffer(); serialize(io, OBJECTS[handle]); keep(take!(io)))

function unpack_object(_, bytes)
    # Serialization looks for users' types under Main, which is left alone until now.
    for source in USER_MODULES
        name = nameof(source)
        isdefined(Main, name) && isconst(Main, name) || Core.eval(Main, :($name = $source))
    end
    return keep(invokelatest(deserialize, IOBuffer(copy(bytes))))
end

"A baseline with some of its fields changed; or for a name in capitals, an [`Observer`](@ref)."
function policy_named(env::Environment, name::String, options::Dict{String, Any})
    isuppercase(first(name)) && return observer_named(name, options)
    policy = all_baselines(env)[Symbol(name)]
    isempty(options) && return policy
    own = Dict{String, Any}(String(key) => getfield(policy, key) for key in propertynames(policy))
    return built(typeof(policy), merge(own, options))
end

function observer_named(name::String, options::Dict{String, Any})
    T = isdefined(@__MODULE__, Symbol(name)) ? type_named(0, name) : nothing
    T isa Type && T <: Observer ||
        throw(ExtensionError("There is no policy $name. Upgrade cloudrudder."))
    return built(T, options)
end

"The request is a policy's name and options, and any settings of a tree search that rolls out with it."
function create_player(handle, request)
    batch, (name, options, search) = batch_of(handle), decode(request)
    return keep(Sliced(() -> keep(player_by(Recipe(name, options, search), batch))))
end

struct Recipe
    name::String
    options::Dict{String, Any}
    search::Union{Dict{String, Any}, Nothing}
end

function ((; name, options, search)::Recipe)(@nospecialize(env))
    policy = prepared(policy_named(env, name, options), env)
    isnothing(search) && return policy
    return TreeSearch(env; rollout = policy, (Symbol(key) => value for (key, value) in search)...)
end

function write_actions(handle, number)
    batch, player = batch_of(handle), OBJECTS[only(number)]
    return keep(Sliced(() -> (act!(batch, player); 0)))
end

"`plan` is a player and a number of steps."
function play_batch(handle, plan)
    batch, player, steps = batch_of(handle), OBJECTS[plan[1]], plan[2]
    return keep(Sliced(() -> play_or_explain!(batch, player, steps)))
end

function play_or_explain!(@nospecialize(batch), @nospecialize(player), steps::Int)
    try
        return play!(batch, player, steps)::Int
    catch exception
        exception isa InvalidAction || rethrow()
        throw(ExtensionError(
            "The baseline chose an action that is masked or outside the action space.",
        ))
    end
end

"Sliced work, on a batch that has just been reset and is of no use afterwards."
function episode_bounds(handle, bounds)
    batch = batch_of(handle)
    return keep(
        Sliced() do
            for (i, own) in enumerate(batch.copies)
                pause()
                bounds[i] = bound(own.state, env_of(batch, own), own.random)
            end
            return 0
        end,
    )
end

"Replies with the shapes of one copy."
function draw_copy(handle, position)
    batch, picture = batch_of(handle), Picture()
    own = batch.copies[only(position)]
    draw!(picture, own.state, env_of(batch, own))
    return keep(encode(picture.shapes))
end

function copy_details(handle, position)
    batch = batch_of(handle)
    own = batch.copies[only(position)]
    return keep(encode(details(own.state, env_of(batch, own))))
end
