# Spear: one job graph on one pool of resources. A step starts a ready task, or waits for the next
# one to end. The reward is minus the time waited, so minus the return is the makespan.

"With no `jobs` to draw from, a job is `strands` independent graphs with layers of 2 to 5 tasks."
Base.@kwdef struct DagPacking <: Environment
    jobs::Vector{JobGraph} = JobGraph[]
    capacity::Vector{Float64} = fill(20, isempty(jobs) ? 2 : size(first(jobs).demands, 1))
    tasks::Int = 100
    strands::Int = 1
    visible::Int = 15
    has_features::Bool = false
    horizon::Int = 2 * (isempty(jobs) ? tasks : maximum(job -> sum(job.counts), jobs))
end

mutable struct DagState
    const graph::JobGraph
    const longest::Float64 # of the durations
    const free::Vector{Float64}
    const unstarted::Vector{Int} # tasks, by stage
    const unfinished::Vector{Int}
    const blockers::Vector{Int} # unfinished parents
    const ready::Vector{Int}    # by falling level
    const shown::Vector{Int}
    const running::Vector{Run}
    const runs::Vector{Run}
    now::Float64
end

const FORESIGHT = 10 # moments at which the use of the cluster is observed

slot_width(env::DagPacking) = 2length(env.capacity) + 4

function observation_space(env::DagPacking)
    env.has_features && return feature_space(env)
    return Box(0, 1, FORESIGHT * length(env.capacity) + env.visible * slot_width(env))
end

action_space(env::DagPacking) = Discrete(env.visible + 1)

function layered_graph(env::DagPacking, random::Stream)
    twentieths() = clamp(round(10 + 5randn(random)), 1, 20)
    durations = [twentieths() for _ in 1:env.tasks]
    demands = [twentieths() * most / 20 for most in env.capacity, _ in 1:env.tasks]
    edges, made = Int[], 0
    for strand in 1:env.strands
        above, goal = Int[], strand * env.tasks ÷ env.strands
        while made < goal
            layer = (made + 1):(made = min(made + between!(random, 2, 5), goal))
            for task in layer, pick in 1:min(between!(random, 1, 3), length(above))
                other = between!(random, pick, length(above))
                above[pick], above[other] = above[other], above[pick]
                push!(edges, above[pick], task)
            end
            above = collect(layer)
        end
    end
    return JobGraph(; durations, demands, edges = reshape(edges, 2, :))
end

function start(env::DagPacking, random::Stream)
    (; jobs) = env
    graph = isempty(jobs) ? layered_graph(env, random) : jobs[between!(random, 1, length(jobs))]
    tallies = (copy(graph.counts), copy(graph.counts), map(length, graph.parents))
    longest, free = maximum(graph.durations), SLACK * env.capacity
    state = DagState(graph, longest, free, tallies..., Int[], Int[], Run[], Run[], 0)
    foreach(stage -> state.blockers[stage] == 0 && make_ready!(state, stage), 1:stage_count(graph))
    show_ready!(state, env)
    return state
end

make_ready!((; ready, graph)::DagState, stage::Int) = sink!(
    one -> -graph.levels[one],
    push!(ready, stage),
)

@inline fits_now(state::DagState, stage::Int) = fits(demand_of(state.graph, stage), state.free)

"Where more are ready than visible, those that cannot start give way first."
function show_ready!(state::DagState, env::DagPacking)
    (; ready, shown) = state
    length(ready) <= env.visible && return overwrite!(shown, ready)
    spare = env.visible - count(stage -> fits_now(state, stage), ready)
    empty!(shown)
    for stage in ready
        (fits_now(state, stage) || (spare -= 1) >= 0) && push!(shown, stage)
        length(shown) == env.visible && break
    end
    return shown
end

is_done(state::DagState) = isempty(state.ready) && isempty(state.running)

function allowed(state::DagState, env::DagPacking, option::Int)
    option > env.visible && return !isempty(state.running) || isempty(state.ready)
    return option <= length(state.shown) && fits_now(state, state.shown[option])
end

function step!(state::DagState, env::DagPacking, option::Int, _)
    before = state.now
    option > env.visible ? await_next!(state) : launch!(state, state.shown[option])
    show_ready!(state, env)
    return before - state.now, is_done(state)
end

function launch!(state::DagState, stage::Int)
    state.free .-= demand_of(state.graph, stage)
    run = Run(stage, state.now, 1)
    push!(state.running, run)
    push!(state.runs, run)
    (state.unstarted[stage] -= 1) == 0 && keep_only!(!=(stage), state.ready)
    return
end

function await_next!(state::DagState)
    (; graph, running) = state
    now = state.now = minimum(run -> finish_of(run, graph), running)
    for run in running
        finish_of(run, graph) > now && continue
        state.free .+= demand_of(graph, run.stage)
        (state.unfinished[run.stage] -= 1) == 0 || continue
        for child in graph.children[run.stage]
            (state.blockers[child] -= 1) == 0 && make_ready!(state, child)
        end
    end
    keep_only!(run -> finish_of(run, graph) > now, running)
    return
end

# Levels and loads are over the greatest on show, so that a policy suits a graph of any size.
function observe!(out, state::DagState, env::DagPacking)
    env.has_features && return observe_features!(out, state, env)
    (; graph, shown, longest), (; capacity) = state, env
    resources = length(capacity)
    fill!(out, 0)
    for run in state.running, resource in 1:resources
        moments = ceil(Int, FORESIGHT * (finish_of(run, graph) - state.now) / longest)
        share = graph.demands[resource, run.stage] / capacity[resource]
        for place in (resource - 1) * FORESIGHT .+ (1:min(moments, FORESIGHT))
            out[place] = min(out[place] + share, 1)
        end
    end
    for (slot, stage) in enumerate(shown)
        before = resources * FORESIGHT + (slot - 1) * slot_width(env)
        children = length(graph.children[stage])
        out[before + 1] = fits_now(state, stage)
        out[before + 2] = graph.durations[stage] / longest
        out[before + 3] = longest / (longest + graph.levels[shown[1]] - graph.levels[stage])
        out[before + 4] = children / (children + 2)
        for resource in 1:resources
            lag = maximum(one -> graph.loads[resource, one], shown) - graph.loads[resource, stage]
            out[before + 4 + resource] = graph.demands[resource, stage] / capacity[resource]
            out[before + 4 + resources + resource] = longest / (longest + lag / capacity[resource])
        end
    end
end

costs(state::DagState, ::DagPacking) = (; seconds = state.now)

function metrics(state::DagState, env::DagPacking)
    bound = lower_bound(state.graph, env.capacity)
    return (; makespan = state.now, lower_bound = bound, unfinished = sum(state.unfinished))
end

details(state::DagState, ::DagPacking) = run_details(state.graph, state.runs)

"Starts the best of the ready tasks that fit, and waits only if there is none."
Base.@kwdef struct Greedy
    rule::Symbol
    cuts::Vector{Float64} = GRAPHENE_CUTS
    planned::Vector{Float64} = Float64[] # Graphene's starts
end

Greedy(rule::Symbol) = Greedy(; rule)

function (greedy::Greedy)(state::DagState, env::DagPacking, _)
    (; graph), (; rule, planned), best, most = state, greedy, env.visible + 1, -Inf
    rule == :graphene &&
        isempty(planned) &&
        append!(planned, graphene_starts(graph, env.capacity, greedy.cuts))
    for (slot, stage) in enumerate(state.shown)
        fits_now(state, stage) || continue
        merit = if rule == :sjf
            -graph.durations[stage]
        elseif rule == :tetris
            alignment(demand_of(graph, stage), state.free, env.capacity)
        else
            rule == :graphene ? -planned[stage] : graph.levels[stage]
        end
        merit > most && ((best, most) = (slot, merit))
    end
    return best
end

"Let a policy finish the job."
function play_out!(state::DagState, env::DagPacking, policy, random = nothing)
    while !is_done(state)
        length(state.runs) % RUNS_PER_PAUSE == RUNS_PER_PAUSE - 1 && pause()
        step!(state, env, policy(state, env, random), random)
    end
    return state
end

const GREEDY_RULES = (:graphene, :critical_path, :tetris, :sjf)

function baselines(::DagPacking)
    return (; NamedTuple{GREEDY_RULES}(
        Greedy.(GREEDY_RULES),
    )..., tree_search = PlanSearch(), blend = Blend())
end

function draw!(picture::Picture, state::DagState, env::DagPacking)
    bound = lower_bound(state.graph, env.capacity)
    span = max(bound, makespan(state.runs, state.graph))
    draw_runs!(picture, state.graph, state.runs, env.capacity, state.now, span)
    left = "$(sum(state.unstarted)) tasks to start, lower bound $(tenths(bound))"
    text!(picture, 0.5, 0.92, "time $(tenths(state.now)): $left")
end
