# Spear's tree search, for `DagPacking`. Nothing is left to chance there, so a node keeps the least
# makespan found below it. A simulation descends by
#
#     argmin  least makespan(a) - exploration × greedy makespan × √(ln N / n(a))
#
# adds a node, and plays on to the end. The d-th decision gets max(budget / d, least_budget) of them.
# The tree outlives a move, and the move is that of the best schedule so far. A step with one allowed
# action is no decision. A node is given up once a bound shows that it cannot beat that schedule.

mutable struct Branch
    const option::Int
    const untried::Vector{Int} # the most promising last
    const children::Vector{Branch}
    visits::Int
    least::Float64
    is_exhausted::Bool
end

"""
    PlanSearch(; budget = 1000, least_budget = 100, exploration = 0.1, widths = [], weights = [])

A policy. A network of these `widths`, with rectifiers, orders new nodes and draws the moves of a
rollout. Without one, any task that fits is as likely as another. One that `ranks` scores each option
from its features, and an option is `RANK_DECAY` times as likely as the next better one.
"""
Base.@kwdef mutable struct PlanSearch
    const budget::Int = 1000
    const least_budget::Int = 100
    const exploration::Float64 = 0.1
    const widths::Vector{Int} = Int[]
    const weights::Vector{Float32} = Float32[]
    const ranks::Bool = false
    progress::Any = nothing
end

const RANK_DECAY = 0.15

"The task with the highest level plus these weights of its features. With a budget, that guides a search."
Base.@kwdef struct Blend
    size::Float64 = 1
    length::Float64 = 0
    children::Float64 = 0
    budget::Int = 0
    least_budget::Int = 0
end

function prepared(rule::Blend, env::DagPacking)
    weights = zeros(Float32, last(feature_shape(env)) + 1)
    weights[1:5] .= (FARTHEST, -1, rule.size, rule.length, rule.children) # it waits last
    widths = [last(feature_shape(env)), 1]
    return PlanSearch(; rule.budget, rule.least_budget, widths, weights, ranks = true)
end

"What a search has learned of one episode."
mutable struct SearchProgress
    const expected::DagState # at the next decision, if its advice is followed
    const imagined::DagState
    const layers::Vector{Layer}
    const tape::Union{Tape, Nothing}
    const ranks::Bool
    const reach::Float64
    const options::Vector{Int}
    const chances::Vector{Float64}
    const line::Vector{Int}
    const best_line::Vector{Int}
    least::Float64
    decisions::Int
    root::Branch
end

function twin(state::DagState)
    (; graph, longest, free, unstarted, unfinished, blockers, ready, shown, running, runs, now) = state
    lists = map(copy, (free, unstarted, unfinished, blockers, ready, shown, running, runs))
    return DagState(graph, longest, lists..., now)
end

"All but the record of past runs."
function imagine!(to::DagState, from::DagState)
    overwrite!(to.free, from.free), overwrite!(to.running, from.running), empty!(to.runs)
    overwrite!(to.unstarted, from.unstarted), overwrite!(to.unfinished, from.unfinished)
    overwrite!(to.blockers, from.blockers), overwrite!(to.ready, from.ready)
    overwrite!(to.shown, from.shown)
    to.now = from.now
    return to
end

function SearchProgress(search::PlanSearch, state::DagState, env::DagPacking)
    layers = isempty(search.widths) ? Layer[] : stack!(Layer[], search.widths, 0, 1)
    tape = isempty(layers) ? nothing : Tape(layers, search.weights)
    reach = search.exploration * play_out!(twin(state), env, Greedy(:tetris)).now
    lists, root = (Int[], Float64[], Int[], Int[]), Branch(0, Int[], Branch[], 0, Inf, false)
    return SearchProgress(
        twin(state),
        twin(state),
        layers,
        tape,
        search.ranks,
        reach,
        lists...,
        Inf,
        0,
        root,
    )
end

function list_options!(options::Vector{Int}, state::DagState, env::DagPacking)
    empty!(options)
    foreach(
        slot -> fits_now(state, state.shown[slot]) && push!(options, slot),
        eachindex(state.shown),
    )
    isempty(state.running) || push!(options, env.visible + 1)
    return options
end

"Take an option and the steps that it leaves no choice in. The next `options` are then listed."
function decide!(progress::SearchProgress, state::DagState, env::DagPacking, option::Int)
    step!(state, env, option, nothing)
    while length(list_options!(progress.options, state, env)) == 1
        step!(state, env, only(progress.options), nothing)
    end
end

"The chance of each of the listed options."
function weigh!(
    (; tape, layers, ranks, options, chances)::SearchProgress,
    state::DagState,
    env::DagPacking,
)
    resize!(chances, length(options))
    if isnothing(tape)
        chances .= options .<= env.visible
        return chances ./= sum(chances)
    end
    ranks && return rank_options!(chances, tape, layers, options, state, env)
    input = signal!(rewind!(tape), first(layers).inputs)
    observe!(view(tape.values, 1:tape.used), state, env)
    scores = through!(tape, layers, input)
    return softmax!(map!(option -> tape.values[scores + option], chances, options))
end

function rank_options!(chances, tape::Tape, layers, options, state::DagState, env::DagPacking)
    common, scores = common_features(state, env), signal!(rewind!(tape), length(options))
    for (k, option) in enumerate(options)
        own = features(state, env, option, common)
        input = signal!(tape, length(own))
        foreach(j -> tape.values[input + j] = own[j], eachindex(own))
        score = through!(tape, layers, input)
        tape.values[scores + k] = tape.values[score + 1]
    end
    ranked = view(tape.values, scores .+ eachindex(options))
    map!(score -> RANK_DECAY^count(>(score), ranked), chances, ranked)
    return chances ./= sum(chances)
end

function (search::PlanSearch)(state::DagState, env::DagPacking, random::Stream)
    count(option -> allowed(state, env, option), 1:(env.visible + 1)) == 1 &&
        return findfirst(option -> allowed(state, env, option), 1:(env.visible + 1))::Int
    is_on_track(own::SearchProgress) = own.expected.now == state.now &&
        own.expected.runs == state.runs
    isnothing(search.progress) || is_on_track(search.progress) || (search.progress = nothing)
    isnothing(search.progress) && (search.progress = SearchProgress(search, state, env))
    progress = search.progress::SearchProgress
    (; imagined, best_line, options) = progress
    for _ in 1:max(search.budget ÷ (progress.decisions += 1), search.least_budget)
        progress.root.is_exhausted && break
        pause()
        list_options!(options, imagine!(imagined, state), env)
        empty!(progress.line)
        simulate!(progress.root, progress, env, random)
    end
    if isempty(best_line)
        list_options!(options, state, env)
        push!(best_line, options[argmax(weigh!(progress, state, env))])
    end
    option = popfirst!(best_line)
    decide!(progress, progress.expected, env, option)
    known = findfirst(child -> child.option == option, progress.root.children)
    progress.root = isnothing(known) ?
        Branch(option, Int[], Branch[], 0, Inf, false) :
        progress.root.children[known]
    return option
end

function follow!(progress::SearchProgress, env::DagPacking, option::Int)
    push!(progress.line, option)
    decide!(progress, progress.imagined, env, option)
end

"No schedule from here on ends sooner: by the longest path left, and by the work left."
function earliest_end((; graph, ready, running, unstarted, now)::DagState, env::DagPacking)
    bound = maximum(run -> run.start + graph.levels[run.stage], running; init = now)
    bound = maximum(stage -> now + graph.levels[stage], ready; init = bound)
    for (resource, capacity) in enumerate(env.capacity)
        under_way(run) = (finish_of(run, graph) - now) * graph.demands[resource, run.stage]
        ahead(stage) = unstarted[stage] * graph.durations[stage] * graph.demands[resource, stage]
        work = sum(under_way, running; init = 0.0) + sum(ahead, eachindex(unstarted))
        bound = max(bound, now + work / capacity)
    end
    return bound
end

"Gives the makespan."
function simulate!(node::Branch, progress::SearchProgress, env::DagPacking, random::Stream)::Float64
    (; imagined, options), (; untried, children) = progress, node
    if earliest_end(imagined, env) >= progress.least
        node.is_exhausted = true
        return node.least
    end
    if isempty(untried) && isempty(children)
        chances = weigh!(progress, imagined, env)
        foreach(k -> chances[k] += 1.0e-9uniform!(random), eachindex(chances)) # ties fall by chance
        while length(untried) < length(options)
            least = argmin(chances)
            push!(untried, options[least])
            chances[least] = Inf
        end
    end
    if isempty(untried)
        doubt = log(node.visits)
        hope(one) = one.is_exhausted ? Inf : one.least - progress.reach * sqrt(doubt / one.visits)
        child = argmin(hope, children)
        follow!(progress, env, child.option)
        result = simulate!(child, progress, env, random)
    else
        option = pop!(untried)
        follow!(progress, env, option)
        bound, result = earliest_end(imagined, env), roll_out!(progress, env, random)
        push!(children, Branch(option, Int[], Branch[], 1, result, bound >= progress.least))
    end
    node.visits, node.least = node.visits + 1, min(node.least, result)
    node.is_exhausted = isempty(untried) && all(child -> child.is_exhausted, children)
    return result
end

function roll_out!(progress::SearchProgress, env::DagPacking, random::Stream)
    (; imagined, options) = progress
    while !is_done(imagined)
        follow!(progress, env, options[pick!(random, weigh!(progress, imagined, env))])
    end
    if imagined.now < progress.least
        progress.least = imagined.now
        overwrite!(progress.best_line, progress.line)
    end
    return imagined.now
end
