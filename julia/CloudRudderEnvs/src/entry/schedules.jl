# The search of `cloudrudder schedule`, in parts that are short enough for Ctrl-C and a progress bar.

struct Scheduling
    env::DagPacking
    search::Annealing
end

"`handle` is a `DagPacking` with one job."
function create_scheduling(handle, seed)
    env = OBJECTS[handle]::DagPacking
    return keep(Scheduling(env, Annealing(only(env.jobs), env.capacity, only(seed))))
end

"Sliced work, which replies with the makespan of a greedy baseline."
function schedule_greedily(handle, request)
    (; env, search), rule = OBJECTS[handle]::Scheduling, Greedy(Symbol(decode(request)))
    return keep(
        Sliced() do
            (; runs, graph) = play_out!(start(env, Stream(0)), env, rule)
            return keep(encode(propose!(search, runs, graph)))
        end,
    )
end

"Sliced work, which gives the trials made. `plan` is its seconds, the heat, and a makespan to stop at."
function improve_schedule(handle, plan, least)
    (; search), (seconds, heat, goal) = OBJECTS[handle]::Scheduling, plan
    return keep(
        Sliced() do
            began, trials = time_ns(), 0
            while search.least > goal && time_ns() - began < 1.0e9seconds
                anneal!(search, heat)
                trials += 1
            end
            least[1] = search.least
            return trials
        end,
    )
end

function schedule_bound(handle)
    (; env) = OBJECTS[handle]::Scheduling
    return keep(encode(lower_bound(only(env.jobs), env.capacity)))
end

function best_schedule(handle)
    (; env, search) = OBJECTS[handle]::Scheduling
    return keep(encode(run_details(only(env.jobs), search.best)))
end
