"""
A system's settings, which its copies share and never change. A subtype needs
[`observation_space`](@ref), [`action_space`](@ref), [`start`](@ref), [`step!`](@ref) and
[`observe`](@ref). All else has a default.

Draw random numbers only from the `random` that is passed in, and equally many whatever the
action. Policies are then compared on the same inputs.
"""
abstract type Environment end

"`observation_space(env)` is a `Box` or a `Discrete`."
function observation_space end

"`action_space(env)` is a `Box`, a `Discrete`, a `MultiDiscrete` or a `Mixed`."
function action_space end

"`start(env, random)` gives the state in which an episode begins: a new, mutable object."
function start end

"For recordings that are played in order. `number` is the last seed plus the episodes since."
start(env::Environment, random, number::Int) = start(env, random)

"""
    step!(state, env, action, random) -> reward
    step!(state, env, action, random) -> (reward, terminated)

Move the state one step on. The action lies in its space and is [`allowed`](@ref).
"""
function step! end

"`observe(state, env)` gives a tuple or a vector for a `Box`, and a number from 1 for a `Discrete`."
function observe end

"Define this in the place of [`observe`](@ref) to fill `out` without allocating."
function observe!(out, state, env::Environment)
    seen = observe(state, env)
    length(seen) == length(out) || wrong_observation(seen, "$(length(out)) numbers")
    out .= seen
end

"As [`observe!`](@ref), where `out` holds zeros or an earlier observation of the same width."
observe_again!(out, state, env::Environment) = observe!(out, state, env)

@noinline function wrong_observation(seen, wanted::String)
    throw(Queueing.ExtensionError("observe gave $seen, but the observation space is of $wanted."))
end

"Whether an option may be chosen. The options of several choices are numbered one after another."
allowed(state, ::Environment, option) = true

"In the place of [`allowed`](@ref), this fills in all options at once. Tree search needs the other."
function allow!(out, state, env::Environment)
    for option in eachindex(out)
        out[option] = allowed(state, env, option)
    end
end

"The steps after which an episode is truncated: the field `horizon` if there is one, or 1000."
horizon(env::Environment) = hasfield(typeof(env), :horizon) ? env.horizon : 1000

"The system's own figures for the episode so far, as a named tuple of numbers and vectors."
metrics(state, ::Environment) = (;)

"""
What a constraint may be put on, as a named tuple of totals for the episode so far. A step's costs are
what it adds to them.
"""
costs(state, ::Environment) = (;)

"""
A named tuple of policies. Each is called as `policy(state, env, random)` and gives an action. It is
copied for every episode, so it may remember things.
"""
baselines(::Environment) = (;)

"""
`bound(state, env, random)` is a return that no policy beats, in the episode that has just begun. It may
use the state up. The folder `bounds` has those of the benchmark, each with what it takes for granted.
"""
function bound end

"What plays in a policy's place. For one that takes long to make, which `baselines` only describes."
prepared(policy, ::Environment) = policy

"Add the state's shapes to the picture. By default, a bar for each observed number."
function draw!(picture::Picture, state, env::Environment)
    space = observation_space(env)
    seen = zeros(Float32, width(space))
    observe!(seen, state, env)
    if space isa Discrete
        options = 1:space.count
        return bars!(picture, options .== seen[1], options .- 1, fill("", space.count))
    end
    heights = @. ifelse(
        isfinite(space.high - space.low),
        (seen - space.low) / (space.high - space.low),
        (1 + tanh(seen)) / 2,
    )
    bars!(picture, heights, 0:(length(seen) - 1), round.(seen; sigdigits = 3))
end

"Called when a running state gets other settings, which are `env`."
adapt!(state, ::Environment) = nothing

"Draw again whatever luck the state itself holds, so that a planner cannot foresee it."
redraw_luck!(state, ::Environment, random) = nothing

"Whatever else a policy in Python needs, as a named tuple."
details(state, ::Environment) = (;)

@inline as_outcome(reward::Real) = Float64(reward), false
@inline as_outcome((reward, terminated)::Tuple{Real, Bool}) = Float64(reward), terminated
function as_outcome(other)
    text = "step! gave $(repr(other)). It must give the reward, or the reward and whether it is over."
    throw(Queueing.ExtensionError(text))
end

function has_masks(state, env::Environment)
    S, E = typeof(state), typeof(env)
    return which(allowed, Tuple{S, E, Int}).sig.parameters[3] != Environment ||
        which(allow!, Tuple{Vector{UInt8}, S, E}).sig.parameters[4] != Environment
end

"A vector's entries are `name_1`, `name_2` and so on."
function metric_names(figures::NamedTuple)
    names = String[]
    for (name, value) in pairs(figures)
        value isa Real ?
            push!(names, "$name") :
            append!(names, "$(name)_$i" for i in 1:length(value))
    end
    return names
end
