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
    costs::Matrix{Float64}
    replaced::Vector{UInt8} # whether a masked choice was
    variants::Vector{Int}   # of the episodes under way
end

function Buffers(env::Environment, count::Int)
    space, seen = action_space(env), width(observation_space(env))
    state = start(env, Stream(0))
    figures = length(metric_names(metrics(state, env)))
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
        zeros(length(costs(state, env)), count),
        zeros(UInt8, count),
        ones(Int, count),
    )
end

"Each episode's seed comes from `seeds`, so its inputs do not depend on what was done before it."
mutable struct Copy{S}
    state::S
    const seeds::Stream
    const random::Stream
    seed::UInt64
    number::Int
    variant::Int
    horizon::Int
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
    Batch(env, count; autoreset = NEXT_STEP, horizon = 0, tasks = 0, changes = [])
    Batch(variants, count; slots = 1, ...)

[`reset!`](@ref) it, write actions into `batch.buffers`, and call `step!(batch)`. A `horizon` of 0 is
the environment's own. `changes` are pairs of a number of steps and the environment that holds from
then on.

`variants` are environments with the same spaces, of which each episode draws one by its seed. With
several `slots` they are as many equal lists, which are dealt to the copies in turn.
"""
mutable struct Batch{E <: Environment, S, A}
    const envs::Vector{E} # the variants, and then any that `reset!` gave to single copies
    const variants::Int
    const slots::Int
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

Batch(env::Environment, count::Int; options...) = Batch([env], count; options...)

function Batch(
    variants::Vector{E},
    count::Int;
    slots::Int = 1,
    autoreset::Autoreset = NEXT_STEP,
    horizon::Int = 0,
    tasks::Int = 0,
    changes = Pair{Int, E}[],
    replaces_masked::Bool = false,
    buffers::Buffers = Buffers(first(variants), count),
) where {E <: Environment}
    env = first(variants)
    state, space = start(env, Stream(0)), action_space(env)
    S = typeof(state)
    copies = [Copy{S}(state, Stream(0), Stream(0), 0, 0, 1, 0, 0, 0.0, true) for _ in 1:count]
    fill!(buffers.observations, 0)
    batch = Batch{E, S, typeof(space)}(
        copy(variants),
        length(variants),
        slots,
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

@inline env_of(batch::Batch, own::Copy) = @inbounds batch.envs[own.variant]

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
    list_touched!(footprint, own.state, env_of(batch, own))
end

"""
    reset!(batch, seeds)
    reset!(batch, i, seed = nothing; variants = nothing, slots = 1)

Start every copy anew, or one of them. Without a seed it goes on to its next episode. Any `variants`
take the place of the batch's own for that episode.
"""
reset!(batch::Batch, seeds::AbstractVector) = foreach(
    i -> reset!(batch, i, seeds[i]),
    eachindex(seeds),
)

function reset!(
    batch::Batch,
    i::Int,
    seed::Union{Int, Nothing} = nothing;
    variants = nothing,
    slots::Int = 1,
)
    own = batch.copies[i]
    isnothing(seed) || (own.seeds.state = bits!(Stream(seed % UInt64)))
    own.seed = own.random.state = bits!(own.seeds)
    own.number = something(seed, own.number + 1)
    if isnothing(variants)
        own.variant = batch.buffers.variants[i] = drawn_variant(own, i, batch.variants, batch.slots)
    else
        own.variant, drawn = batch.variants + i, drawn_variant(own, i, length(variants), slots)
        append!(
            batch.envs,
            Iterators.repeated(first(batch.envs), max(own.variant - length(batch.envs), 0)),
        )
        batch.envs[own.variant], batch.buffers.variants[i] = variants[drawn], -drawn
    end
    env = env_of(batch, own)
    own.state = start(env, own.random, own.number)
    own.horizon = batch.horizon > 0 ? batch.horizon : horizon(env)
    own.steps, own.total, own.is_over = 0, 0.0, false
    publish!(batch, i)
end

"It takes none of the episode's own random numbers, so those are the same with any variants."
function drawn_variant(own::Copy, i::Int, count::Int, slots::Int)
    draws = count ÷ slots
    return mod(i - 1, slots) * draws + between!(seeded(own.seed), 1, draws)
end

@inline function publish!(batch::Batch, i::Int)
    (; buffers), (; state), env = batch, batch.copies[i], env_of(batch, batch.copies[i])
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

const ROUNDING = 1.0e-4 # of a number's range

function accept_action!(batch::Batch, i::Int)
    (; counts, low, high), (; choices, values, masks) = batch, batch.buffers
    before, batch.buffers.replaced[i] = 0, 0
    for (row, count) in enumerate(counts)
        choice = choices[row, i]
        1 <= choice <= count || return false
        for _ in 2:(batch.replaces_masked ? count : 0)
            masks[before + choice, i] == 1 && break
            choice = choices[row, i] = mod1(choice + 1, count)
            batch.buffers.replaced[i] = 1
        end
        masks[before + choice, i] == 1 || return false
        before += count
    end
    for row in eachindex(low)
        value = values[row, i]
        values[row, i] = clamp(value, low[row], high[row])
        leeway = max(ROUNDING * (high[row] - low[row]), eps(Float32) * abs(value))
        abs(values[row, i] - value) <= leeway < Inf || return false
    end
    return true
end

"Count a step, before which any change takes effect."
function tick!(batch::Batch)
    for (after, env) in batch.changes
        after == batch.clock || continue
        batch.envs[1] = env
        foreach(own -> adapt!(own.state, env), batch.copies)
    end
    batch.clock += 1
end

"Step some copies, whose actions are known to be valid. Changes need all of them to move together."
function step_copies!(batch::Batch, copies::UnitRange{Int})
    length(copies) == length(batch.copies) && tick!(batch)
    foreach(i -> step_copy!(batch, i), copies)
end

function step!(batch::Batch)
    for (i, own) in enumerate(batch.copies)
        own.is_over || accept_action!(batch, i) || throw(InvalidAction(i))
    end
    tick!(batch)
    is_listing = !isempty(batch.footprints) && batch.clock % STEPS_PER_LISTING == 1
    share_out!(batch.crew, length(batch.copies)) do i
        prefetch_next(batch, i)
        step_copy!(batch, i)
        is_listing && list_touched!(batch, i)
    end
    return batch
end

@inline cost_totals(state, env::Environment) = map(Float64, values(costs(state, env)))

function step_copy!(batch::Batch, i::Int)
    (; buffers), own, env = batch, batch.copies[i], env_of(batch, batch.copies[i])
    if own.is_over
        buffers.rewards[i] = buffers.terminated[i] = buffers.truncated[i] = buffers.replaced[i] = 0
        foreach(row -> buffers.costs[row, i] = 0, axes(buffers.costs, 1))
        batch.autoreset == NEXT_STEP && reset!(batch, i)
        return
    end
    action = load_action(batch.space, buffers.choices, buffers.values, i)
    before = cost_totals(own.state, env)
    reward, terminated = as_outcome(step!(own.state, env, action, own.random))
    for (row, cost) in enumerate(cost_totals(own.state, env) .- before)
        buffers.costs[row, i] = cost
    end
    isfinite(reward) || throw(Queueing.ExtensionError("step! gave the reward $reward."))
    own.steps += 1
    own.total += reward
    own.is_over = terminated || own.steps == own.horizon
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
    foreach(figure -> append!(figures, figure), metrics(own.state, env_of(batch, own)))
    buffers.outcomes[:, i] = figures
    buffers.totals[3, i] += own.total
    buffers.totals[4, i] += 1
    buffers.final_observations[:, i] .= view(buffers.observations, :, i)
    batch.autoreset == SAME_STEP && reset!(batch, i)
end

"All that changes in a batch. It can be restored any number of times."
struct Snapshot{S, E}
    copies::Vector{Copy{S}}
    given::Vector{E} # to single copies
    clock::Int
end

Snapshot(batch::Batch) = Snapshot(
    deepcopy(batch.copies),
    batch.envs[(batch.variants + 1):end],
    batch.clock,
)

"`first_env` is the environment that held before any change."
function restore!(batch::Batch{E, S}, snapshot::Snapshot{S, E}, first_env::E) where {E, S}
    batch.copies .= deepcopy(snapshot.copies)
    append!(resize!(batch.envs, batch.variants), snapshot.given)
    batch.clock, batch.envs[1] = snapshot.clock, first_env
    foreach(((after, env),) -> after < batch.clock && (batch.envs[1] = env), batch.changes)
    foreach(i -> publish!(batch, i), eachindex(batch.copies))
end
