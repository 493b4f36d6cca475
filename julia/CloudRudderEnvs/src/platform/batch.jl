# Many copies of an environment, stepped together. They share nothing that changes, so threads make
# no difference to the result.

"When a copy whose episode is over starts again, as in Gymnasium. With `MANUAL` it stands still."
@enum Autoreset NEXT_STEP SAME_STEP MANUAL

"What a batch reads and writes, with a column for each copy. Python passes NumPy's own arrays."
struct Buffers
    choices::Matrix{Int}
    values::Matrix{Float64}
    observations::Matrix{Float32}
    final_observations::Matrix{Float32} # of the episodes that have just ended
    rewards::Vector{Float64}
    terminated::Vector{UInt8}
    truncated::Vector{UInt8}
    masks::Matrix{UInt8}
    outcomes::Matrix{Float64} # of the last whole episode: its return, length and metrics
    totals::Matrix{Float64}   # of all time: the reward, the steps, the returns and the episodes
end

function Buffers(env::Environment, count::Int)
    space, seen = action_space(env), width(observation_space(env))
    figures = length(metric_names(metrics(start(env, Stream(0)), env)))
    return Buffers(
        ones(Int, length(option_counts(space)), count),
        zeros(length(first(bounds(space))), count),
        zeros(Float32, seen, count),
        zeros(Float32, seen, count),
        zeros(count),
        zeros(UInt8, count),
        zeros(UInt8, count),
        ones(UInt8, sum(option_counts(space)), count),
        zeros(2 + figures, count),
        zeros(4, count),
    )
end

"Each episode's seed comes from `seeds`, so its inputs do not depend on what was done before it."
mutable struct Copy{S}
    state::S
    const seeds::Stream
    const random::Stream
    seed::UInt64
    number::Int
    steps::Int
    total::Float64
    is_over::Bool
end

"Shares work among so many tasks; or with 0, among all threads if it was long enough last time."
mutable struct Crew
    const tasks::Int
    nanoseconds::Int
    is_backwards::Bool
end

Crew(tasks::Int) = Crew(tasks, 0, false)

const WORTH_THREADS = 400_000

function share_out!(work::F, crew::Crew, count::Int) where {F}
    count == 1 && return work(1)
    wanted = crew.nanoseconds > WORTH_THREADS ? Threads.nthreads(:default) : 1
    tasks = min(crew.tasks > 0 ? crew.tasks : wanted, count)
    is_timed = crew.tasks == 0 && Threads.nthreads(:default) > 1
    began = is_timed ? time_ns() : UInt64(0)
    # Back and forth, so that each round begins with the copies that are still in the cache.
    is_backwards = crew.is_backwards = !crew.is_backwards
    work_on(own) = foreach(work, is_backwards ? reverse(own) : StepRange(own))
    if tasks == 1
        work_on(1:count)
    else
        taken = Threads.Atomic{Int}(0)
        on_threads(tasks) do
            part = Threads.atomic_add!(taken, 1)
            work_on((part * count ÷ tasks + 1):((part + 1) * count ÷ tasks))
        end
    end
    is_timed || return
    crew.nanoseconds = min(crew.nanoseconds * 2 + 1000, tasks * Int(time_ns() - began))
    return
end

"""
    Batch(env, count; autoreset = NEXT_STEP, horizon = horizon(env), tasks = 0, changes = [])

[`reset!`](@ref) it, write actions into `batch.buffers`, and call `step!(batch)`. `changes` are
pairs of a number of steps and the environment that holds from then on.
"""
mutable struct Batch{E <: Environment, S, A}
    env::E
    const changes::Vector{Pair{Int, E}}
    const space::A
    const states::Int # of a discrete observation, or 0
    const counts::Vector{Int}
    const low::Vector{Float64}
    const high::Vector{Float64}
    const copies::Vector{Copy{S}}
    const footprints::Vector{Footprint} # by copy, or none
    const buffers::Buffers
    const autoreset::Autoreset
    const horizon::Int
    const has_masks::Bool
    const replaces_masked::Bool
    const crew::Crew
    clock::Int
end

function Batch(
    env::E,
    count::Int;
    autoreset::Autoreset = NEXT_STEP,
    horizon::Int = Int(horizon(env)),
    tasks::Int = 0,
    changes = Pair{Int, E}[],
    replaces_masked::Bool = false,
    buffers::Buffers = Buffers(env, count),
) where {E <: Environment}
    state, space = start(env, Stream(0)), action_space(env)
    S = typeof(state)
    copies = [Copy{S}(state, Stream(0), Stream(0), 0, 0, 0, 0.0, true) for _ in 1:count]
    fill!(buffers.observations, 0)
    batch = Batch{E, S, typeof(space)}(
        env,
        changes,
        space,
        sum(option_counts(observation_space(env))),
        option_counts(space),
        bounds(space)...,
        copies,
        footprints_for(state, env, count),
        buffers,
        autoreset,
        horizon,
        has_masks(state, env),
        replaces_masked,
        Crew(tasks),
        0,
    )
    reset!(batch, 0:(count - 1))
    return batch
end

"Ask for the memory of the copy that is stepped after this one."
@inline function prefetch_next(batch::Batch, i::Int)
    next = batch.crew.is_backwards ? i - 1 : i + 1
    next in eachindex(batch.footprints) && prefetch(batch.footprints[next])
    return
end

function list_touched!(batch::Batch, i::Int)
    footprint, own = batch.footprints[i], batch.copies[i]
    footprint.count = 0
    touch!(footprint, own)
    list_touched!(footprint, own.state, batch.env)
end

"""
    reset!(batch, seeds)
    reset!(batch, i, seed = nothing)

Start every copy anew, or one of them. Without a seed it goes on to its next episode.
"""
reset!(batch::Batch, seeds::AbstractVector) = foreach(
    i -> reset!(batch, i, seeds[i]),
    eachindex(seeds),
)

function reset!(batch::Batch, i::Int, seed::Union{Int, Nothing} = nothing)
    own = batch.copies[i]
    isnothing(seed) || (own.seeds.state = bits!(Stream(seed % UInt64)))
    own.seed = own.random.state = bits!(own.seeds)
    own.number = something(seed, own.number + 1)
    own.state = start(batch.env, own.random, own.number)
    own.steps, own.total, own.is_over = 0, 0.0, false
    publish!(batch, i)
end

@inline function publish!(batch::Batch, i::Int)
    (; env, buffers), (; state) = batch, batch.copies[i]
    observe_again!(view(buffers.observations, :, i), state, env)
    if batch.states > 0 && !(1 <= buffers.observations[1, i] <= batch.states)
        wrong_observation(buffers.observations[1, i], "a number from 1 to $(batch.states)")
    end
    batch.has_masks && allow!(view(buffers.masks, :, i), state, env)
    return
end

"Thrown before any copy has moved."
struct InvalidAction <: Exception
    copy::Int
end

const ROUNDING = 1.0e-6 # bounds pass through Float32

function accept_action!(batch::Batch, i::Int)
    (; counts, low, high), (; choices, values, masks) = batch, batch.buffers
    before = 0
    for (row, count) in enumerate(counts)
        choice = choices[row, i]
        1 <= choice <= count || return false
        for _ in 2:(batch.replaces_masked ? count : 0)
            masks[before + choice, i] == 1 && break
            choice = choices[row, i] = mod1(choice + 1, count)
        end
        masks[before + choice, i] == 1 || return false
        before += count
    end
    for row in eachindex(low)
        value = values[row, i]
        values[row, i] = clamp(value, low[row], high[row])
        abs(values[row, i] - value) <= ROUNDING * max(abs(value), 1) < Inf || return false
    end
    return true
end

function step!(batch::Batch)
    for (i, own) in enumerate(batch.copies)
        own.is_over || accept_action!(batch, i) || throw(InvalidAction(i))
    end
    for (after, env) in batch.changes
        after == batch.clock || continue
        batch.env = env
        foreach(own -> adapt!(own.state, env), batch.copies)
    end
    batch.clock += 1
    is_listing = !isempty(batch.footprints) && batch.clock % STEPS_PER_LISTING == 1
    share_out!(batch.crew, length(batch.copies)) do i
        prefetch_next(batch, i)
        step_copy!(batch, i)
        is_listing && list_touched!(batch, i)
    end
    return batch
end

function step_copy!(batch::Batch, i::Int)
    (; env, buffers), own = batch, batch.copies[i]
    if own.is_over
        buffers.rewards[i] = buffers.terminated[i] = buffers.truncated[i] = 0
        batch.autoreset == NEXT_STEP && reset!(batch, i)
        return
    end
    action = load_action(batch.space, buffers.choices, buffers.values, i)
    reward, terminated = as_outcome(step!(own.state, env, action, own.random))
    isfinite(reward) || throw(Queueing.ExtensionError("step! gave the reward $reward."))
    own.steps += 1
    own.total += reward
    own.is_over = terminated || own.steps == batch.horizon
    buffers.rewards[i], buffers.terminated[i] = reward, terminated
    buffers.truncated[i] = own.is_over && !terminated
    buffers.totals[1, i] += reward
    buffers.totals[2, i] += 1
    publish!(batch, i)
    own.is_over && finish_episode!(batch, i)
    return
end

@noinline function finish_episode!(batch::Batch, i::Int)
    (; buffers), own = batch, batch.copies[i]
    figures = Float64[own.total, own.steps]
    foreach(figure -> append!(figures, figure), metrics(own.state, batch.env))
    buffers.outcomes[:, i] = figures
    buffers.totals[3, i] += own.total
    buffers.totals[4, i] += 1
    buffers.final_observations[:, i] .= view(buffers.observations, :, i)
    batch.autoreset == SAME_STEP && reset!(batch, i)
end

"All that changes in a batch. It can be restored any number of times."
struct Snapshot{S}
    copies::Vector{Copy{S}}
    clock::Int
end

Snapshot(batch::Batch) = Snapshot(deepcopy(batch.copies), batch.clock)

"`first_env` is the environment that held before any change."
function restore!(batch::Batch{E, S}, snapshot::Snapshot{S}, first_env::E) where {E, S}
    batch.copies .= deepcopy(snapshot.copies)
    batch.clock, batch.env = snapshot.clock, first_env
    foreach(((after, env),) -> after < batch.clock && (batch.env = env), batch.changes)
    foreach(i -> publish!(batch, i), eachindex(batch.copies))
end
