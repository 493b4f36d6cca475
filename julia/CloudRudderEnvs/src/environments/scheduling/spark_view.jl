# What a policy sees of `SparkScheduling`, and what a person does.
#
# The observation has a row for each unfinished stage, job by job and parents first: the job's place
# from 1, and `STAGE_FEATURES` numbers. Then come the edges, as the rows of a parent and a child from
# 1, by rising parent. What is not needed is 0.

const STAGE_FEATURES, EXECUTOR_UNIT = 8, 20
const ROW_WIDTH = 1 + STAGE_FEATURES

function observation_space(env::SparkScheduling)
    return env.has_features ?
        feature_space(env) :
        Box(-2, 1.0e15, env.rows * ROW_WIDTH + 2env.links)
end

function action_space(env::SparkScheduling)
    env.has_features && return Discrete(env.visible + 1)
    return MultiDiscrete([env.rows + 1, length(env.memories)])
end

observe!(out, state::SparkState, env::SparkScheduling) = observe_again!(fill!(out, 0), state, env)

function observe_again!(out, state::SparkState, env::SparkScheduling)
    env.has_features && return observe_features!(out, state, env)
    (; stages), source, largest = state, offering_job(state), maximum(env.memories)
    offered, memory = state.offered / EXECUTOR_UNIT, offered_memory(state, env) / largest
    place, previous, linked = 0, 0, env.rows * ROW_WIDTH
    checkbounds(out, linked + 2env.links)
    @inbounds for (row, number) in enumerate(state.shown)
        stage = stages[number]
        job, before = state.jobs[stage.job], (row - 1) * ROW_WIDTH
        place, previous = place + (stage.job != previous), stage.job
        features = Float32.((
            place,
            job.held / EXECUTOR_UNIT,
            stage.job == source ? 2 : -2,
            offered,
            wanted(stage) > 0 ? stage.unstarted * stage.duration / 100 : 0.0,
            max(wanted(stage), 0) / 200,
            stage.blockers == 0,
            stage.memory / largest,
            memory,
        ))
        for k in 1:ROW_WIDTH
            out[before + k] = features[k]
        end
        for child in graph_of(env, job).children[number - job.before]
            out[linked + 1], out[linked + 2] = row, stages[job.before + child].row
            linked += 2
        end
    end
    clear_rows!(out, length(state.shown) * ROW_WIDTH, ROW_WIDTH, env.rows * ROW_WIDTH)
    clear_rows!(out, linked, 2, length(out))
    return
end

"Most of an observation is unused, and stays out of the cache. A row in use never begins with 0."
function clear_rows!(out, before::Int, width::Int, last::Int)
    while before < last && out[before + 1] != 0
        out[before .+ (1:width)] .= 0
        before += width
    end
end

"Executors may rest only while others are busy. A limit must give some job more than it holds."
function allow!(out, state::SparkState, env::SparkScheduling)
    memory, fewest = offered_memory(state, env), length(env.memories) - 1
    fill!(out, false)
    if env.has_features
        out[eachindex(state.candidates)] .= true
        out[end] = state.agenda.size > 0 || is_done(state)
        return
    end
    for (row, number) in enumerate(state.shown)
        stage = state.stages[number]
        is_schedulable(stage, memory) || continue
        out[row], fewest = true, min(fewest, state.jobs[stage.job].held)
    end
    out[env.rows + 1] = state.agenda.size > 0 || is_done(state)
    out[(env.rows + 2 + fewest):end] .= true
    return
end

function all_stints(state::SparkState)
    working = findall(executor -> executor.activity == WORKING, state.executors)
    return append!(map(number -> stint_of(state, number), working), state.stints)
end

costs(state::SparkState, ::SparkScheduling) = (; job_seconds = state.waited)

function metrics(state::SparkState, env::SparkScheduling)
    busy = sum(stint -> stint.finish - stint.start, all_stints(state); init = 0.0)
    return (;
        completion_time = state.waited / max(state.arrived, 1),
        makespan = state.now,
        utilization = busy / max(state.now * length(env.memories), eps()),
        crowded = state.crowded / (state.decisions + 1),
        unfinished = length(state.present),
    )
end

function details((; jobs, stages, stints, now)::SparkState, ::SparkScheduling)
    return (;
        now,
        kinds = Int[job.kind for job in jobs],
        arrivals = Float64[job.arrival for job in jobs],
        finishes = Float64[job.finish for job in jobs],
        stint_executors = Int[stint.executor for stint in stints],
        stint_jobs = Int[stages[stint.stage].job for stint in stints],
        stint_stages = Int[stint.stage - jobs[stages[stint.stage].job].before for stint in stints],
        stint_starts = Float64[stint.start for stint in stints],
        stint_finishes = Float64[stint.finish for stint in stints],
        stint_tasks = Int[stint.tasks for stint in stints],
    )
end

function draw!(picture::Picture, state::SparkState, env::SparkScheduling)
    span, lane = max(state.now, 10), 0.74 / length(env.memories)
    across(time) = 0.05 + 0.9min(time, span) / span
    box!(picture, 0.05, 0.1, 0.9, 0.74, PALE)
    for (; executor, stage, start, finish) in all_stints(state)
        colour = colour_of(state.stages[stage].job)
        box!(
            picture,
            across(start),
            0.84 - executor * lane,
            across(finish) - across(start),
            lane,
            colour,
        )
    end
    for (; finish) in state.jobs
        isnan(finish) || line!(picture, across(finish), 0.84, across(finish), 0.87, INK)
    end
    text!(
        picture,
        0.5,
        0.05,
        "a row for each executor, a colour for each job, a tick where one ends",
    )
    offer = "$(length(state.present)) jobs present, $(state.offered) executors on offer"
    text!(picture, 0.5, 0.93, "$(tenths(state.now)) s: $offer")
end
