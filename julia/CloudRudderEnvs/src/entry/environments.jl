# Environments from Python's settings. Requests and replies are encoded as in CloudRudder's `values.jl`.

using CloudRudder: ExtensionError, OBJECTS, USER_MODULES, decode, encode, keep

"`source` is the number of a user's file, or 0 for this package."
function type_named(source::Int, name::String)
    return getglobal(source == 0 ? (@__MODULE__) : USER_MODULES[source], Symbol(name))
end

"A decoded value as a field of type `T` wants it."
function typed(@nospecialize(T), @nospecialize(value))
    value isa String && T == Symbol && return Symbol(value)
    value isa Dict{String, Any} && return built(Base.nonnothingtype(T), value)
    value isa Vector{Any} && T <: Vector || return value
    list = T(undef, 0)
    foreach(item -> push!(list, typed(eltype(T), item)), value)
    return list
end

function built(@nospecialize(T), settings::Dict{String, Any})
    isempty(settings) && return T()
    return T(; (
        Symbol(key) => typed(fieldtype(T, Symbol(key)), settings[key])
        for key in sort!(collect(keys(settings)))
    )...)
end

"The source is as for `type_named`, or else an environment to change."
function create_environment(_, request)
    source, name, settings = decode(request)
    source isa Int && return keep(built(type_named(source, name), settings))
    typed_pair((key, value)) = Symbol(key) => typed(fieldtype(typeof(source), Symbol(key)), value)
    return keep(Queueing.changed(source; map(typed_pair, collect(settings))...))
end

plain(space) = Any[string(nameof(typeof(space))), option_counts(space), bounds(space)...]

"Replies with the spaces, the horizon, the names of the metrics and the costs, and whether there are masks."
function describe_environment(handle)
    env = OBJECTS[handle]
    state, seen, chosen = start(env, Stream(0)), observation_space(env), action_space(env)
    seen isa Union{Box, Discrete} ||
        throw(ExtensionError("observation_space must give a Box or a Discrete."))
    chosen isa Union{Box, Discrete, MultiDiscrete, Mixed} && all(all.(isfinite, bounds(chosen))) ||
        throw(ExtensionError(
            "action_space must give a finite Box, a Discrete, a MultiDiscrete or a Mixed.",
        ))
    names = Any[metric_names(metrics(state, env))...]
    totals = costs(state, env)
    totals isa NamedTuple && all(total -> total isa Real, totals) ||
        throw(ExtensionError("costs must give a named tuple of numbers."))
    return keep(encode(Any[
        plain(seen),
        plain(chosen),
        horizon(env),
        names,
        Any[keys(totals)...],
        has_masks(state, env),
    ]))
end

const SETTING_KINDS = (
    Bool => "bool",
    Integer => "int",
    Real => "float",
    Union{String, Symbol} => "str",
    Vector{<:Integer} => "ints",
    Vector{<:Real} => "floats",
)

function require_methods(@nospecialize(env))
    T = typeof(env)
    refuse(call) = throw(ExtensionError("$(nameof(T)) needs a method `CloudRudderEnvs.$call`."))
    applicable(observation_space, env) || refuse("observation_space(env)")
    applicable(action_space, env) || refuse("action_space(env)")
    applicable(start, env, Stream(0)) || refuse("start(env, random)")
    state = start(env, Stream(0))
    isbits(state) &&
        !isnothing(state) &&
        throw(ExtensionError(
            "start gave $state, which no step can change. Give a mutable struct or a Ref.",
        ))
    isempty(methods(step!, Tuple{typeof(state), T, Any, Any})) &&
        refuse("step!(state, env, action, random)")
    applicable(observe, state, env) ||
        length(methods(observe!, Tuple{Any, typeof(state), T})) > 1 ||
        which(observe!, Tuple{Any, typeof(state), T}).sig !=
            Tuple{typeof(observe!), Any, Any, Environment} ||
        refuse("observe(state, env)")
end

"Replies with a user's environments: each one's settings, with kind and default, and baselines."
function list_environments(_, request)
    source, found = USER_MODULES[decode(request)], Dict{String, Any}()
    for name in names(source; all = true)
        T = isdefined(source, name) ? getglobal(source, name) : nothing
        T isa Type && T <: Environment && !isabstracttype(T) || continue
        hasmethod(T, Tuple{}) ||
            throw(ExtensionError(
                "$name needs a default for every field. Declare it with Base.@kwdef.",
            ))
        found[String(name)] = settings_and_baselines(T())
    end
    return keep(encode(found))
end

function settings_and_baselines(@nospecialize(env))
    parentmodule(typeof(env)) == (@__MODULE__) || require_methods(env)
    policies = Any[Any[name, parameters_of(policy)] for (name, policy) in pairs(baselines(env))]
    return Any[plain_fields(env), policies]
end

"The name, the kind and the value of each field that a setting can hold."
function plain_fields(@nospecialize(object))
    rows = Any[]
    for field in fieldnames(typeof(object))
        kind = findfirst(((K, _),) -> getfield(object, field) isa K, SETTING_KINDS)
        isnothing(kind) ||
            push!(rows, Any[field, last(SETTING_KINDS[kind]), getfield(object, field)])
    end
    return rows
end

"A baseline can be made anew with other values if it takes all of its fields as keywords."
function parameters_of(@nospecialize(policy))
    T = typeof(policy)
    return !(policy isa Function) && hasmethod(T, Tuple{}, fieldnames(T)) ?
        plain_fields(policy) :
        Any[]
end

"Replies with the same for an environment that the user's Julia code made."
function list_settings(handle)
    OBJECTS[handle] isa Environment ||
        throw(ExtensionError("Give an Environment of CloudRudderEnvs, such as to_julia gives."))
    return keep(encode(settings_and_baselines(OBJECTS[handle])))
end
