# The search of `cloudrudder schedule`: simulated annealing over the order in which stages are placed.
#
# A trial moves a few stages as far as their parents and children let them. Its plan is then pushed
# to the right and to the left again, which closes gaps. Some order gives an optimal schedule, if
# stages are split into single tasks. In a large graph they are split only into parts.

mutable struct Annealing
    const plan::Plan
    const wholes::Vector{Int} # the stage that each part is of
    const random::Stream
    order::Vector{Int}
    current::Float64
    best::Vector{Run}
    least::Float64
end

const MOST_PARTS, PARTS_IN_ALL, EDGES_IN_ALL = 16, 400, 20_000

function Annealing(graph::JobGraph, capacity::Vector{Float64}, seed::Int)
    by_edges = isqrt(EDGES_IN_ALL ÷ max(size(graph.edges, 2), 1))
    parts = min.(
        graph.counts,
        clamp(min(PARTS_IN_ALL ÷ stage_count(graph), by_edges), 1, MOST_PARTS),
    )
    ends, wholes, counts, edges = cumsum(parts), Int[], Int[], Int[]
    own(stage) = (ends[stage] - parts[stage] + 1):ends[stage]
    for stage in eachindex(parts), part in 1:parts[stage]
        push!(wholes, stage)
        push!(counts, (graph.counts[stage] + part - 1) ÷ parts[stage])
    end
    for (parent, child) in eachcol(graph.edges), one in own(parent), other in own(child)
        push!(edges, one, other)
    end
    durations, demands = graph.durations[wholes], graph.demands[:, wholes]
    split = JobGraph(; counts, durations, demands, edges = reshape(edges, 2, :))
    return Annealing(Plan(split, capacity), wholes, seeded(seed), Int[], Inf, Run[], Inf)
end

"Take up a schedule of the whole stages, if it is better. Gives its makespan."
function propose!(search::Annealing, runs::Vector{Run}, graph::JobGraph)
    (; plan), starts, own = search, fill(Inf, stage_count(graph)), makespan(runs, graph)
    own < search.least && ((search.best, search.least) = (runs, own))
    foreach(run -> starts[run.stage] = min(starts[run.stage], run.start), runs)
    attempt!(search, in_order(starts[search.wholes], plan.graph.parents, plan.graph.children), 0.0)
    return own
end

function attempt!(search::Annealing, order::Vector{Int}, leeway::Float64)
    (; plan), (; parents, children) = search, search.plan.graph
    judge!(search, place!(clear!(plan), order), order, leeway)
    backwards = in_order(-plan.finishes, children, parents)
    place!(clear!(plan; is_mirrored = true), backwards)
    forwards = in_order(-plan.finishes, parents, children)
    judge!(search, place!(clear!(plan), forwards), forwards, leeway)
end

function judge!(search::Annealing, plan::Plan, order::Vector{Int}, leeway::Float64)
    length = span(plan)
    length <= search.current + leeway && ((search.order, search.current) = (order, length))
    length < search.least || return
    search.best = [Run(search.wholes[run.stage], run.start, run.count) for run in plan.runs]
    search.least = length
    return
end

"One trial. `heat` falls from 1 to 0 over a search."
function anneal!(search::Annealing, heat::Float64)
    (; random), (; parents, children, durations), order = search,
        search.plan.graph,
        copy(search.order)
    for _ in 1:between!(random, 1, 3)
        stage = popat!(order, between!(random, 1, length(order)))
        low = something(findlast(in(parents[stage]), order), 0) + 1
        high = something(findfirst(in(children[stage]), order), length(order) + 1)
        insert!(order, between!(random, low, high), stage)
    end
    temperature = (0.02 + 0.2heat) * sum(durations) / length(durations)
    attempt!(search, order, temperature * randexp(random))
end
