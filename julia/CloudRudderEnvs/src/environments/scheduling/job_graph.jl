# A job, for all three schedulers: stages of equal tasks, of which none starts before all tasks of
# its parents have ended. A task holds its demand of every resource for its whole duration.
#
#     level(v) = duration(v) + the greatest level of its children
#     load(v)  = demand × duration, summed along that longest path

"""
    JobGraph(; durations, demands, counts = ones, edges = none)

`demands` has a column for each stage. `edges` has one for each pair of a parent and a later stage.
"""
struct JobGraph
    counts::Vector{Int}
    durations::Vector{Float64}
    demands::Matrix{Float64}
    edges::Matrix{Int}
    parents::Vector{Vector{Int}}
    children::Vector{Vector{Int}}
    levels::Vector{Float64}
    loads::Matrix{Float64}
end

function JobGraph(;
    durations,
    demands,
    counts = ones(Int, length(durations)),
    edges = zeros(Int, 2, 0),
)
    lists() = isempty(edges) ? fill(Int[], length(durations)) : [Int[] for _ in durations]
    parents, children = lists(), lists()
    for (parent, child) in eachcol(edges)
        parent < child || throw(ArgumentError("stage $child must come after its parent $parent"))
        push!(parents[child], parent)
        push!(children[parent], child)
    end
    levels, loads = Vector{Float64}(durations), zeros(size(demands))
    for stage in reverse(eachindex(levels))
        longest = isempty(children[stage]) ? 0 : argmax(child -> levels[child], children[stage])
        longest > 0 && (levels[stage] += levels[longest])
        for resource in axes(loads, 1)
            own = demands[resource, stage] * durations[stage] * counts[stage]
            loads[resource, stage] = own + (longest > 0 ? loads[resource, longest] : 0.0)
        end
    end
    return JobGraph(counts, durations, demands, edges, parents, children, levels, loads)
end

stage_count(graph::JobGraph) = length(graph.counts)
@inline demand_of(graph::JobGraph, stage::Int) = view(graph.demands, :, stage)

"So many tasks of a stage, which start together."
struct Run
    stage::Int
    start::Float64
    count::Int
end

finish_of(run::Run, graph::JobGraph) = run.start + graph.durations[run.stage]
makespan(runs::Vector{Run}, graph::JobGraph) = maximum(
    run -> finish_of(run, graph),
    runs;
    init = 0.0,
)

function run_details(graph::JobGraph, runs::Vector{Run})
    return (;
        graph.counts,
        graph.durations,
        graph.demands,
        graph.edges,
        run_stages = Int[run.stage for run in runs],
        run_starts = Float64[run.start for run in runs],
        run_counts = Int[run.count for run in runs],
    )
end

"The stages by rising `keys`, as far as each must follow all that are `before` it."
function in_order(keys::Vector{Float64}, before::Vector{Vector{Int}}, after::Vector{Vector{Int}})
    waiting, ready, order = map(length, before), Heap(), Int[]
    foreach(
        stage -> waiting[stage] == 0 && Queueing.add!(ready, keys[stage], stage),
        eachindex(keys),
    )
    while ready.size > 0
        push!(order, last(take_least!(ready)))
        for next in after[last(order)]
            (waiting[next] -= 1) == 0 && Queueing.add!(ready, keys[next], next)
        end
    end
    return order
end

"A band for each resource, in which the running tasks lie on top of one another."
function draw_runs!(picture::Picture, graph::JobGraph, runs::Vector{Run}, capacity, now, span)
    times = Float64[0]
    foreach(run -> push!(times, run.start, finish_of(run, graph)), runs)
    times, band = unique!(sort!(times)), 0.74 / length(capacity)
    across(time) = 0.05 + 0.9time / span
    for (resource, most) in enumerate(capacity)
        floor, height = 0.84 - resource * band, 0.9band
        box!(picture, 0.05, floor, 0.9, height, PALE)
        tops = fill(floor, length(times))
        for run in runs
            own = height * run.count * graph.demands[resource, run.stage] / most
            for k in searchsortedfirst(times, run.start):(
                        searchsortedfirst(times, finish_of(run, graph)) - 1
                    )
                width = across(times[k + 1]) - across(times[k])
                own > 0 &&
                    box!(picture, across(times[k]), tops[k], width, own, colour_of(run.stage))
                tops[k] += own
            end
        end
    end
    line!(picture, across(now), 0.09, across(now), 0.84, INK)
    text!(picture, 0.5, 0.05, "each resource, from time 0 to $(round(Int, span))")
end
