# Decima: executors that work through the stages of Spark jobs. Times are seconds.
#
#     reward = -(the time integral of the jobs present) / 100
#
# An executor takes task after task of its stage. When the first one finds none left, all executors
# of that stage are offered at once, and each keeps the promise made for it when its own task ends.
# Going to another job takes `moving_delay`. A stage may be promised executors as soon as every task
# of its parents has one; they then wait for it. Idle ones are offered again when a stage ends or a
# job arrives.

"""
Measured durations. `cells` is by first sample and count, wave, level of executors, and stage. The
waves are an executor's first task in the job, its first in the stage, and the rest.
"""
Base.@kwdef struct SparkJob
    graph::JobGraph # its demands are an executor and memory
    cells::Array{Int, 4}
    samples::Vector{Float64}
end

const FRESH, FIRST_WAVE, LATER_WAVE = 1, 2, 3
const EXECUTOR_LEVELS = (5, 10, 20, 40, 50, 60, 80, 100)
const SECONDS_PER_REWARD = 100

"""
A query that scans so many tables, joins them one after another, aggregates up to twice, and
collects the result. A task is slower if it is an executor's first, and the more executors there are.
"""
function query(tables::Int, gigabytes::Real)
    blocks = gigabytes * [5.9, 1.3, 0.01, 0.2, 0.01, 0.19, 0.9, 0.01][1:tables]
    shuffled = [cumsum(blocks)[2:end] / 2; fill(sum(blocks) / 10, tables % 3)]
    counts = [max.(round.(Int, blocks), 2); fill(200, length(shuffled)); 4]
    durations = [1.7sqrt.(min.(blocks, 1)); 0.007 .+ 0.0011shuffled; 0.03]
    chain = [1; (tables + 1):length(counts)]
    edges = permutedims([chain[1:(end - 1)] chain[2:end]; 2:tables chain[2:tables]])
    samples = [
        (seconds + start_up) * (1 + level / 280)
        for seconds in durations
        for level in EXECUTOR_LEVELS
        for start_up in (1.5, 0.2, 0.0)
    ]
    cells = ones(Int, 2, 3, length(EXECUTOR_LEVELS), length(counts))
    cells[1:2:end] = eachindex(samples)
    graph = JobGraph(; counts, durations, demands = repeat([1.0, 0.0], 1, length(counts)), edges)
    return SparkJob(; graph, cells, samples)
end

"Jobs that the observation has room for."
jobs_in_sight(batch, streamed) = max(batch, streamed > 0 ? 20 : 0)

"""
`memories` has each executor's. The observation has room for `rows` stages and `links` edges. With
features it has `visible` jobs instead, of which an action chooses one.

The default `jobs` are eight fixed queries at seven sizes. Python draws 22 of the same kind with
NumPy, so the spaces are the same and the returns are not.
"""
Base.@kwdef struct SparkScheduling <: Environment
    jobs::Vector{SparkJob} = [query(n, size) for n in 1:8 for size in (2, 5, 10, 20, 50, 80, 100)]
    memories::Vector{Float64} = ones(50)
    batch::Int = 20
    streamed::Int = 0
    interval::Float64 = 25
    moving_delay::Float64 = 2
    warmup::Float64 = 1
    visible::Int = jobs_in_sight(batch, streamed)
    rows::Int = visible * maximum(job -> stage_count(job.graph), jobs)
    links::Int = visible * maximum(job -> size(job.graph.edges, 2), jobs)
    has_features::Bool = false
    horizon::Int = 10^7
end

mutable struct JobRun
    kind::Int # which of the environment's
    arrival::Float64
    before::Int # stages of earlier jobs
    unfinished::Int
    unstarted::Int # stages with a task to start
    attached::Int  # executors that are there
    held::Int      # and those that are bound for it, less those on offer
    finish::Float64
end

mutable struct StageRun
    const memory::Float64
    const duration::Float64
    const job::Int32
    unstarted::Int32 # tasks
    unfinished::Int32
    promised::Int32  # executors
    blockers::Int32  # unfinished parents
    uncovered::Int32 # parents with a task that has no executor
    is_covered::Bool
    row::Int32
    luck::UInt64 # the state of a stream
end

@enum Activity IDLE MOVING WAITING WORKING

mutable struct Executor
    activity::Activity
    job::Int32   # where it is or is going, or 0
    stage::Int32 # that it works on or is going to
    next::Int32  # the stage that it is promised to, UNASKED or RESTING
    last::Int32  # the stage of its last task
    tasks::Int32 # of its stint
    since::Float64
    due::Float64
end

# Every step passes over these, so they are stored in few bytes.
@inline function Base.getproperty(one::Union{StageRun, Executor}, name::Symbol)
    value = getfield(one, name)
    return value isa Int32 ? Int(value) : value
end

const UNASKED, RESTING = 0, -1

"An executor's unbroken work on one stage."
struct Stint
    executor::Int32
    stage::Int32
    start::Float64
    finish::Float64
    tasks::Int
end

const USUAL_STINTS = 7 # of a stage

"A job's next stage, and the seconds of its tasks that have not started."
struct Candidate
    stage::Int
    work::Float64
end

mutable struct SparkState
    const jobs::Vector{JobRun}
    const stages::Vector{StageRun}
    const executors::Vector{Executor}
    const agenda::Heap
    const present::Vector{Int}          # jobs, the oldest first
    const asking::Vector{Int}           # executors, of which the first `offered` are on offer
    const shown::Vector{Int}            # stages
    const stints::Vector{Stint}         # that have ended
    const candidates::Vector{Candidate} # kept only for the features
    is_shown::Bool                      # whether that list is up to date
    is_crowded::Bool
    offered::Int
    arrived::Int
    now::Float64
    waited::Float64 # the integral of the jobs present
    decisions::Int
    crowded::Int # decisions at which a job was out of sight
end

graph_of(env::SparkScheduling, job::JobRun) = env.jobs[job.kind].graph
stages_of(env::SparkScheduling, job::JobRun) = job.before .+ (1:stage_count(graph_of(env, job)))
memory_of(graph::JobGraph, stage::Int) = graph.demands[2, stage]

function start(env::SparkScheduling, random::Stream)
    executors = [Executor(IDLE, 0, 0, UNASKED, 0, 0, 0, 0) for _ in env.memories]
    lists = (Int[], Int[], Int[], Stint[], Candidate[])
    state = SparkState(
        JobRun[],
        StageRun[],
        executors,
        Heap(),
        lists...,
        false,
        false,
        0,
        0,
        0,
        0,
        0,
        0,
    )
    draw_jobs!(state, env, random)
    sizehint!(state.stints, USUAL_STINTS * length(state.stages))
    run_to_offer!(state, env)
    return state
end

"Those that have not arrived."
function draw_jobs!(state::SparkState, env::SparkScheduling, random::Stream)
    (; jobs, stages), arrival = state, state.now
    state.arrived < length(jobs) && resize!(stages, jobs[state.arrived + 1].before)
    resize!(jobs, state.arrived)
    for job in (state.arrived + 1):(env.batch + env.streamed)
        job > env.batch && (arrival += env.interval * randexp(random))
        kind = between!(random, 1, length(env.jobs))
        (; graph) = env.jobs[kind]
        count = stage_count(graph)
        push!(jobs, JobRun(kind, arrival, length(stages), count, count, 0, 0, NaN))
        for (stage, tasks) in enumerate(graph.counts)
            needs, parents = (memory_of(graph, stage), graph.durations[stage]),
                length(graph.parents[stage])
            luck = bits!(random)
            push!(
                stages,
                StageRun(needs..., job, tasks, tasks, 0, parents, parents, false, 0, luck),
            )
        end
    end
end

function redraw_luck!(state::SparkState, env::SparkScheduling, random)
    draw_jobs!(state, env, random)
    foreach(stage -> stage.luck = bits!(random), state.stages)
end

function list_touched!(footprint::Footprint, state::SparkState, ::SparkScheduling)
    (; jobs, stages, executors, agenda, present, asking, shown, stints) = state
    parts = state, jobs, stages, executors, agenda, agenda.items, present, asking, shown
    foreach(part -> touch!(footprint, part), parts)
    touch!(footprint, stints, 0)
    foreach(one -> touch!(footprint, one), executors)
    foreach(job -> touch!(footprint, jobs[job]), present)
    foreach(stage -> touch!(footprint, stages[stage]), shown)
end

is_done(state::SparkState) = state.arrived == length(state.jobs) && isempty(state.present)
wanted(stage::StageRun) = stage.unstarted - stage.promised
offering_job(state::SparkState) = state.offered > 0 ? state.executors[first(state.asking)].job : 0

function offered_memory(state::SparkState, env::SparkScheduling)
    return state.offered > 0 ? env.memories[first(state.asking)] : 0.0
end

@inline function is_schedulable(stage::StageRun, memory::Float64)
    return !stage.is_covered && stage.uncovered == 0 && stage.memory <= memory
end

"The action is a row or none, and the executors that its job may then hold. It gets at least one."
function step!(state::SparkState, env::SparkScheduling, action, _)
    (row, limit), before = action, state.waited
    state.decisions += 1
    if row > env.rows
        settle_offer!(state, env, RESTING, state.offered)
    else
        stage = state.stages[state.shown[row]]
        count = clamp(limit - state.jobs[stage.job].held, 1, min(state.offered, wanted(stage)))
        stage.promised += count
        note_cover!(state, env, state.shown[row])
        settle_offer!(state, env, state.shown[row], count)
    end
    run_to_offer!(state, env)
    return (before - state.waited) / SECONDS_PER_REWARD, is_done(state)
end

function settle_offer!(state::SparkState, env::SparkScheduling, next::Int, count::Int)
    for _ in 1:count
        number = popfirst!(state.asking)
        executor = state.executors[number]
        executor.next = next
        executor.activity == IDLE && keep_promise!(state, env, number)
    end
end

@inline function note_cover!(state::SparkState, env::SparkScheduling, number::Int)
    stage = state.stages[number]
    (stage.is_covered || wanted(stage) > 0) && return
    stage.is_covered, job = true, state.jobs[stage.job]
    for child in graph_of(env, job).children[number - job.before]
        state.stages[job.before + child].uncovered -= 1
    end
end

function leave_job!(state::SparkState, executor::Executor)
    executor.job > 0 && (state.jobs[executor.job].attached -= 1)
    executor.job = 0
end

"For an executor that has just come free, and has been asked."
function keep_promise!(state::SparkState, env::SparkScheduling, number::Int)
    executor = state.executors[number]
    if executor.next == RESTING
        executor.activity = IDLE
        executor.job > 0 && state.jobs[executor.job].unstarted == 0 && leave_job!(state, executor)
        return
    end
    executor.stage, stage = executor.next, state.stages[executor.next]
    if stage.job != executor.job
        leave_job!(state, executor)
        executor.activity, executor.job = MOVING, stage.job
        executor.due = state.now + env.moving_delay
        Queueing.add!(state.agenda, executor.due, number)
    elseif stage.blockers > 0
        executor.activity = WAITING
    else
        stage.promised -= 1
        executor.activity, executor.next = WORKING, UNASKED
        executor.since, executor.tasks = state.now, 0
        job = state.jobs[stage.job]
        wave = executor.last in stages_of(env, job) ? FIRST_WAVE : FRESH
        Queueing.add!(state.agenda, start_task!(state, env, executor, wave), number)
    end
    return
end

"Gives when it ends."
@inline function start_task!(state::SparkState, env::SparkScheduling, executor::Executor, wave::Int)
    stage = state.stages[executor.stage]
    job, luck = state.jobs[stage.job], Stream(stage.luck)
    executor.due = state.now + task_duration(env, job, executor.stage - job.before, wave, luck)
    executor.tasks, stage.unstarted, stage.luck = executor.tasks + 1,
        stage.unstarted - 1,
        luck.state
    note_cover!(state, env, executor.stage)
    if stage.unstarted == 0
        job.unstarted, stage.promised = job.unstarted - 1, 0
        # Those who were still to come are too late.
        foreach(other -> other.next == executor.stage && (other.next = UNASKED), state.executors)
    end
    return executor.due
end

# The chance of the lower level grows with the distance from it, as in the authors' simulator.
@inline function level_at(executors::Int, chance::Float64)
    level = min(count(<(executors), EXECUTOR_LEVELS) + 1, length(EXECUTOR_LEVELS))
    (level == 1 || executors >= EXECUTOR_LEVELS[level]) && return level
    low, high = EXECUTOR_LEVELS[level - 1], EXECUTOR_LEVELS[level]
    return level - (chance * (high - low) < executors - low)
end

@inline function task_duration(
    env::SparkScheduling,
    job::JobRun,
    stage::Int,
    wave::Int,
    luck::Stream,
)
    (; cells, samples), level = env.jobs[job.kind], level_at(job.attached, uniform!(luck))
    extra = 0.0
    if cells[2, wave, level, stage] == 0
        extra = wave == FRESH ? env.warmup : 0.0
        wave = cells[2, FIRST_WAVE, level, stage] > 0 ? FIRST_WAVE : FRESH
    end
    first, count = cells[1, wave, level, stage], cells[2, wave, level, stage]
    return extra + samples[first + position_at(uniform!(luck), count) - 1]
end

function run_to_offer!(state::SparkState, env::SparkScheduling)
    (; agenda, jobs) = state
    while !make_offer!(state, env) && !is_done(state)
        arrival = state.arrived < length(jobs) ? jobs[state.arrived + 1].arrival : Inf
        time = min(arrival, least_key(agenda))
        if agenda.size == 0 && !isempty(state.present)
            ask_idle!(state, env)
            continue
        end
        state.waited += (time - state.now) * length(state.present)
        state.now = time
        if arrival == time
            while state.arrived < length(jobs) && jobs[state.arrived + 1].arrival == time
                push!(state.present, state.arrived += 1)
            end
            state.is_shown = false
            ask_idle!(state, env)
        else
            come_free!(state, env, last(agenda.items[1]))
        end
    end
    env.has_features && list_candidates!(state.candidates, state, env)
    return
end

function stint_of(state::SparkState, number::Int)
    (; stage, since, tasks) = state.executors[number]
    return Stint(number, stage, since, state.now, tasks)
end

@inline function come_free!(state::SparkState, env::SparkScheduling, number::Int)
    executor = state.executors[number]
    own, stage = executor.stage, state.stages[executor.stage]
    has_ended = executor.activity == WORKING && (stage.unfinished -= 1) == 0
    if executor.activity == WORKING && stage.unstarted > 0
        return Queueing.replace_least!(
            state.agenda,
            start_task!(state, env, executor, LATER_WAVE),
            number,
        )
    end
    take_least!(state.agenda)
    if executor.activity == MOVING
        state.jobs[executor.job].attached += 1
    else
        push!(state.stints, stint_of(state, number))
        executor.last = own
    end
    executor.activity = IDLE
    has_ended && end_stage!(state, env, own)
    if executor.next != UNASKED
        keep_promise!(state, env, number)
    elseif !has_ended
        is_leaving(other) = other.stage == own && other.next == UNASKED && other.activity != IDLE
        ask!(other -> other === executor || is_leaving(other), state, env)
    end
    has_ended && ask_idle!(state, env)
    return
end

function end_stage!(state::SparkState, env::SparkScheduling, number::Int)
    owner = state.stages[number].job
    job, state.is_shown = state.jobs[owner], false
    for child in graph_of(env, job).children[number - job.before]
        state.stages[job.before + child].blockers -= 1
    end
    for (other, executor) in enumerate(state.executors)
        executor.activity == WAITING && executor.job == owner && keep_promise!(state, env, other)
    end
    (job.unfinished -= 1) > 0 && return
    job.finish = state.now
    keep_only!(!=(owner), state.present)
    return
end

function ask_idle!(state::SparkState, env::SparkScheduling)
    foreach(one -> one.next == RESTING && (one.next = UNASKED), state.executors)
    ask!(one -> one.activity == IDLE, state, env)
end

"They are offered job by job, the smallest first, and in the order in which they come free."
function ask!(is_asked::F, state::SparkState, env::SparkScheduling) where {F}
    (; asking, executors) = state
    turn(number) = (-executors[number].job, env.memories[number], executors[number].due)
    for number in eachindex(executors)
        is_asked(executors[number]) && sink!(turn, push!(asking, number))
    end
end

"Whether there is something to decide. Executors that no stage could take go to rest."
@inline function make_offer!(state::SparkState, env::SparkScheduling)
    (; asking, executors), state.offered = state, 0
    isempty(asking) && return is_done(state) && (empty!(state.shown); false)
    state.is_shown || ((state.is_shown, state.is_crowded) = (true, show_stages!(state, env)))
    while !isempty(asking)
        job, memory = executors[first(asking)].job, env.memories[first(asking)]
        others = findfirst(one -> executors[one].job != job || env.memories[one] != memory, asking)
        alike = something(others, length(asking) + 1) - 1
        if any(stage -> is_schedulable(state.stages[stage], memory), state.shown)
            state.offered, state.crowded = alike, state.crowded + state.is_crowded
            count_held!(state)
            return true
        end
        settle_offer!(state, env, RESTING, alike)
    end
    return false
end

"The unfinished stages of as many jobs as there is room for. Gives whether one is left out."
function show_stages!(state::SparkState, env::SparkScheduling)
    shown, links = empty!(state.shown), 0
    for number in state.present
        job = state.jobs[number]
        links += size(graph_of(env, job).edges, 2)
        (length(shown) + job.unfinished > env.rows || links > env.links) && return true
        for own in stages_of(env, job)
            stage = state.stages[own]
            stage.unfinished > 0 && (stage.row = length(push!(shown, own)))
        end
    end
    return false
end

function count_held!((; jobs, stages, executors, present, asking)::SparkState)
    foreach(job -> jobs[job].held = 0, present)
    for executor in executors
        job = executor.next > 0 ? stages[executor.next].job : executor.job
        job > 0 && (jobs[job].held += 1)
    end
    foreach(one -> executors[one].job > 0 && (jobs[executors[one].job].held -= 1), asking)
end
