# Schedules that are laid out ahead of time, a stage at a time, each as early as it fits.

"While it `is_mirrored`, time runs backwards and children come before their parents."
mutable struct Plan
    const graph::JobGraph
    const timeline::Timeline
    const starts::Vector{Float64} # of each stage's first task, or Inf
    const finishes::Vector{Float64}
    const runs::Vector{Run}
    is_mirrored::Bool
end

function Plan(graph::JobGraph, capacity::Vector{Float64})
    count = stage_count(graph)
    return Plan(graph, Timeline(capacity), fill(Inf, count), fill(-Inf, count), Run[], false)
end

earlier(plan::Plan) = plan.is_mirrored ? plan.graph.children : plan.graph.parents
later(plan::Plan) = plan.is_mirrored ? plan.graph.parents : plan.graph.children
span(plan::Plan) = maximum(plan.finishes) - minimum(plan.starts)

function clear!(plan::Plan; is_mirrored::Bool = false)
    clear!(plan.timeline)
    fill!(plan.starts, Inf), fill!(plan.finishes, -Inf), empty!(plan.runs)
    plan.is_mirrored = is_mirrored
    return plan
end

function mirror!(plan::Plan)
    (; starts, finishes, runs, graph) = plan
    mirror!(plan.timeline)
    for stage in eachindex(starts)
        starts[stage], finishes[stage] = -finishes[stage], -starts[stage]
    end
    map!(run -> Run(run.stage, -finish_of(run, graph), run.count), runs, runs)
    plan.is_mirrored = !plan.is_mirrored
    return plan
end

const RUNS_PER_PAUSE = 256

"Nothing starts before `from`."
function place!(plan::Plan, order::Vector{Int}, from::Float64 = 0.0)
    (; graph, timeline, starts, finishes), before = plan, earlier(plan)
    for stage in order
        demand, duration, left = demand_of(graph, stage),
            graph.durations[stage],
            graph.counts[stage]
        begins = maximum(one -> finishes[one], before[stage]; init = from)
        while left > 0
            length(plan.runs) % RUNS_PER_PAUSE == RUNS_PER_PAUSE - 1 && pause()
            begins = earliest_fit(timeline, demand, duration, begins)
            push!(plan.runs, Run(stage, begins, reserve!(timeline, demand, duration, begins, left)))
            starts[stage], left = min(starts[stage], begins), left - last(plan.runs).count
        end
        finishes[stage] = begins + duration
    end
    return plan
end

"Place the `chosen` stages by rising keys, within or after what is there."
function place_some!(plan::Plan, chosen::BitVector, keys::Vector{Float64})
    order = in_order(ifelse.(chosen, keys, -Inf), earlier(plan), later(plan))
    from = isempty(plan.runs) ? 0.0 : minimum(plan.starts)
    return place!(plan, filter!(stage -> chosen[stage], order), from)
end

"The `chosen` stages, and all that can be reached from them by going to `next` ones."
function reached(chosen::BitVector, next::Vector{Vector{Int}}, order)
    found = copy(chosen)
    for stage in order
        found[stage] && foreach(one -> found[one] = true, next[stage])
    end
    return found
end

"A stage is long from one of these parts of the longest."
const GRAPHENE_CUTS = [0.2, 0.4, 0.6, 0.8]

"""
When each stage starts in Graphene's best plan. The long stages, and those between them, are
troublesome and are placed first. Their ancestors then go as late, and all others as early, as fits.
"""
function graphene_starts(graph::JobGraph, capacity::Vector{Float64}, cuts = GRAPHENE_CUTS)
    (; durations), stages = graph, 1:stage_count(graph)
    plan, best, least, longest_first = Plan(graph, capacity), Float64[], Inf, -durations
    for cut in cuts, is_mirrored in (false, true)
        long = durations .> cut * maximum(durations)
        above = reached(long, graph.parents, reverse(stages))
        troublesome = above .& reached(long, graph.children, stages)
        place_some!(clear!(plan; is_mirrored), troublesome, longest_first)
        is_mirrored || mirror!(plan)
        place_some!(plan, above .& .!troublesome, longest_first)
        place_some!(mirror!(plan), .!above, longest_first)
        span(plan) < least && ((best, least) = (copy(plan.starts), span(plan)))
    end
    return best
end
