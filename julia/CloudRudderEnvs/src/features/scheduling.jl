# Each scheduler has a row for each option. That of waiting is the last, and is 0 unless stated.

# `ResourcePacking`, for a job that fits now:
#
#     1-5    1, its shortness, its length, its largest demand, and the sum of its others
#     6-10   the lull since the last arrival, the jobs in the slots, those in the backlog, the rate of
#            arrivals so far, and for how long the cluster stays in use

feature_shape(env::ResourcePacking) = (env.slots + 1, 10)

function common_features(state::PackingState, env::ResourcePacking)
    return (
        rough_log(1 + state.now - state.last_arrival) / 2,
        count(>(0), state.slots) / env.slots,
        rough_log(1 + length(state.backlog)) / 2,
        2(state.admitted + state.dropped + 2) / (state.now + 5) - 1,
        max(last(state.timeline.times) - state.now, 0) / LONGEST_JOB,
    )
end

"The largest of a demand's shares of the capacity, and their sum."
@inline function shares_of(demand, capacity::Vector{Float64})
    largest = total = 0.0
    for (amount, most) in zip(demand, capacity)
        largest, total = max(largest, amount / most), total + amount / most
    end
    return largest, total
end

function features(state::PackingState, env::ResourcePacking, slot::Int, common)
    job = get(state.slots, slot, 0)
    fits_now(state, job) || return ntuple(Returns(0.0), Val(10))
    steps, (largest, total) = state.jobs.durations[job],
        shares_of(demand_of(state.jobs, job), env.capacity)
    return Float64.((1, inv(steps), steps / LONGEST_JOB, largest, 5(total - largest), common...))
end

# `DagPacking`, for a ready task. Times are over the longest task's.
#
#     1-6    1, how far its level is under the highest on show, its mean share of the resources, its
#            duration, its children, and its largest share
#     7, 8   by how long it would outlast all that runs, and the least share that it leaves free
#     9      for waiting: the mean share that is free

feature_shape(env::DagPacking) = (env.visible + 1, 9)

common_features((; running, graph, now)::DagState, ::DagPacking) = maximum(
    run -> finish_of(run, graph) - now,
    running;
    init = 0.0,
)

function features(state::DagState, env::DagPacking, option::Int, busy_for::Float64)
    (; graph, shown, longest, free), (; capacity) = state, env
    if option > length(shown)
        idle = (option > env.visible) * last(shares_of(free, capacity)) / length(capacity)
        return (ntuple(Returns(0.0), Val(8))..., idle)
    end
    stage = shown[option]
    demand, children = demand_of(graph, stage), length(graph.children[stage])
    largest, total = shares_of(demand, capacity)
    return (
        1.0,
        (graph.levels[first(shown)] - graph.levels[stage]) / longest,
        total / length(capacity),
        graph.durations[stage] / longest,
        children / (children + 2),
        largest,
        max(graph.durations[stage] - busy_for, 0) / longest,
        minimum(k -> (free[k] - demand[k]) / capacity[k], eachindex(capacity)),
        0.0,
    )
end

# `SparkScheduling`, for a job that could take the executor on offer. Amounts are logarithms.
#
#     1-5    1, its work left, its executors, whether the executor is already there, its stages left
#     6-9    of its next stage: whether it can start, its work for each executor, a task's duration, and
#            the memory that it would leave unused
#     10     the jobs present

feature_shape(env::SparkScheduling) = (env.visible + 1, 10)

common_features(state::SparkState, env::SparkScheduling) = (
    offering_job(state),
    offered_memory(state, env),
    rough_log(1 + length(state.present)) / 2,
)

function features(state::SparkState, env::SparkScheduling, row::Int, (source, memory, crowd))
    row <= length(state.candidates) || return ntuple(Returns(0.0f0), Val(10))
    (; work) = candidate = state.candidates[row]
    stage = state.stages[candidate.stage]
    job = state.jobs[stage.job]
    return Float32.((
        1,
        rough_log(work / 300 + 1.0e-3) / 2,
        rough_log(1 + job.held) / 2,
        stage.job == source,
        job.unstarted / 10,
        stage.blockers == 0,
        rough_log(work_for_another(stage) / 10 + 1.0e-3) / 2,
        rough_log(stage.duration + 0.01) / 3,
        unused_memory(env, stage, memory),
        crowd,
    ))
end
