# A decision of `SparkScheduling` by job. Within a job, the stage is one that can start, then the one that
# needs the most memory, and then the one with the most work on its longest path.

"The first `visible` jobs that could take the executors on offer."
function list_candidates!(candidates::Vector{Candidate}, state::SparkState, env::SparkScheduling)
    memory, place, (; shown, stages) = offered_memory(state, env), 1, state
    empty!(candidates)
    while place <= length(shown) && length(candidates) < env.visible
        owner, best, most, work = stages[shown[place]].job, 0, (false, -Inf, -Inf), 0.0
        job = state.jobs[owner]
        while place <= length(shown) && stages[shown[place]].job == owner
            number, stage, place = shown[place], stages[shown[place]], place + 1
            work += stage.unstarted * stage.duration
            is_schedulable(stage, memory) || continue
            load = graph_of(env, job).loads[1, number - job.before]
            merit = (stage.blockers == 0, memory_class(env, stage), load)
            merit > most && ((best, most) = (number, merit))
        end
        best > 0 && push!(candidates, Candidate(best, work))
    end
    return candidates
end

"One executor goes to the job of that row, or with the last row all on offer rest."
function step!(state::SparkState, env::SparkScheduling, row::Int, random)
    row > length(state.candidates) && return step!(state, env, (env.rows + 1, 0), random)
    return step!(state, env, (state.stages[state.candidates[row].stage].row, 0), random)
end

"What one more executor would get to do, beside so many `others` that are about to be promised."
work_for_another(stage::StageRun, others::Int = 0) = stage.unstarted *
    stage.duration /
    (stage.unfinished - wanted(stage) + others + 1)

unused_memory(env::SparkScheduling, stage::StageRun, offered::Float64) = stage.memory > 0 ?
    (offered - memory_class(env, stage)) / last(env.memories) :
    0.0

"""
Each executor goes where it seems to gain most, which is to the job with the highest

    -exponent × ln(work left) - ln(executors + 1) + bulk × ln(its share of the stage's work)

plus `loyalty` if it is already there, plus `readiness` if the stage can start, less `thrift` times the
memory that it would leave unused.
"""
Base.@kwdef struct MarginalGain
    exponent::Float64 = 1
    bulk::Float64 = 0.3
    loyalty::Float64 = 0.7
    readiness::Float64 = 0.3
    thrift::Float64 = 2
    candidates::Vector{Candidate} = Candidate[]
end

function (rule::MarginalGain)(state::SparkState, env::SparkScheduling, _)
    candidates, source = list_candidates!(rule.candidates, state, env), offering_job(state)
    function gain(candidate::Candidate, more::Int)
        stage = state.stages[candidate.stage]
        return -rule.exponent * rough_log(candidate.work + 0.3) -
            rough_log(state.jobs[stage.job].held + more + 1) +
            rule.bulk * rough_log(work_for_another(stage, more) + 0.01) +
            rule.loyalty * (stage.job == source) +
            rule.readiness * (stage.blockers == 0) -
            rule.thrift * unused_memory(env, stage, offered_memory(state, env))
    end
    best, most, next_most = first(candidates), -Inf, -Inf
    for candidate in candidates
        own = gain(candidate, 0)
        next_most = max(next_most, min(own, most))
        own > most && ((best, most) = (candidate, own))
    end
    (; row, job), count = state.stages[best.stage], 1
    while count < state.offered && gain(best, count) > next_most
        count += 1
    end
    return Int(row), min(state.jobs[job].held + count, length(env.memories))
end
