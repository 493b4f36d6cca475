# No schedule is shorter than its longest path. Nor can any set S of stages be done faster than
#
#     least head in S + work of S / capacity + least tail in S
#
# where a head is what must come before a stage, and a tail what must come after. Work is also counted
# with the demands rounded in ways that keep every feasible set of tasks feasible (dual feasible
# functions), which accounts for room that nothing can fill.

function lower_bound(graph::JobGraph, capacity::Vector{Float64})
    stages, most = 1:stage_count(graph), SLACK * capacity
    at_once(stage) = room(demand_of(graph, stage), most, graph.counts[stage])
    lengths = [
        cld(graph.counts[stage], at_once(stage)) * graph.durations[stage]
        for stage in stages
    ]
    heads = longest_paths(lengths, graph.parents, stages)
    tails = longest_paths(lengths, graph.children, reverse(stages))
    bound, works = maximum(heads + lengths), similar(lengths)
    by_head = in_order(-heads, graph.children, graph.parents)
    by_tail = in_order(-tails, graph.parents, graph.children)
    for resource in eachindex(capacity), rounding in ROUNDINGS
        for stage in stages
            share = rounded(graph.demands[resource, stage] / capacity[resource], rounding)
            works[stage] = share * graph.counts[stage] * graph.durations[stage]
        end
        bound = max(
            bound,
            squeezed(works, heads, tails, by_head),
            squeezed(works, heads, tails, by_tail),
        )
    end
    return bound
end

function longest_paths(lengths::Vector{Float64}, before::Vector{Vector{Int}}, order)
    paths = zero(lengths)
    for stage in order
        paths[stage] = maximum(one -> paths[one] + lengths[one], before[stage]; init = 0.0)
    end
    return paths
end

const ROUNDINGS = [0:0.05:0.5; 1:4]

"Under 1: a share below this counts as nothing, and one that leaves less as all. Else in k-ths."
function rounded(share::Float64, rounding::Float64)
    sure = share - 2(SLACK - 1)
    rounding >= 1 && return max(ceil((rounding + 1) * sure) - 1, 0) / rounding
    return sure > 1 - rounding ? 1.0 : share < rounding - (SLACK - 1) ? 0.0 : share
end

"The best bound of the sets with which this order begins."
function squeezed(works, heads, tails, order::Vector{Int})
    bound, work, head, tail = 0.0, 0.0, Inf, Inf
    for stage in order
        works[stage] > 0 || continue
        work, head, tail = work + works[stage], min(head, heads[stage]), min(tail, tails[stage])
        bound = max(bound, head + work + tail)
    end
    return bound
end
