# Monte Carlo tree search with upper confidence bounds, for an environment with one choice a step.
#
# A node stands for a sequence of actions. Every simulation plays from a copy of the state with luck
# of its own, so the search cannot foresee the episode. It takes
#
#     argmax  value(a) + exploration × (highest return - lowest return) × √(ln N / n(a))
#
# That range counts as at least a fifth of the highest, or a few alike returns would end all exploring.

"""
    TreeSearch(env; simulations = 200, depth = 20, exploration = 1, discount = 0.99,
               keeps_best = false, rollout = AtRandom(action_space(env)))

A policy. Below the tree, the policy `rollout` plays on to `depth` steps in all. A node's value is
the mean of its returns, or with `keeps_best` their maximum, which suits a system without chance.
"""
struct TreeSearch{R}
    options::Int
    simulations::Int
    depth::Int
    exploration::Float64
    discount::Float64
    keeps_best::Bool
    rollout::R
end

function TreeSearch(
    env::Environment;
    simulations = 200,
    depth = 20,
    exploration = 1,
    discount = 0.99,
    keeps_best = false,
    rollout = AtRandom(action_space(env)),
)
    options = (action_space(env)::Discrete).count
    return TreeSearch{typeof(rollout)}(
        options,
        simulations,
        depth,
        exploration,
        discount,
        keeps_best,
        rollout,
    )
end

mutable struct Node
    const children::Dict{Int, Node}
    visits::Int
    value::Float64
    lowest::Float64 # of the returns from its children
    highest::Float64
end

Node() = Node(Dict{Int, Node}(), 0, 0, Inf, -Inf)

function (search::TreeSearch)(state, env::Environment, random::Stream)
    root = Node()
    for _ in 1:search.simulations
        pause()
        imagined = deepcopy(state)
        redraw_luck!(imagined, env, random)
        descend!(root, search, imagined, env, random, search.depth)
    end
    merit(child) = search.keeps_best ? (child.value, 0.0) : (Float64(child.visits), child.value)
    return argmax(action -> merit(root.children[action]), sort!(collect(keys(root.children))))
end

"One simulation from this node. Gives its return."
function descend!(node::Node, search::TreeSearch, state, env, random, depth::Int)::Float64
    action = most_promising(node, search, state, env, random)
    child = get!(Node, node.children, action)
    result, is_over = as_outcome(step!(state, env, action, random))
    if !is_over && depth > 1
        result += search.discount *
            (
                child.visits == 0 ?
                    roll_out!(search, state, env, random, depth - 1) :
                    descend!(child, search, state, env, random, depth - 1)
            )
    end
    child.visits += 1
    child.value = search.keeps_best && child.visits > 1 ?
        max(child.value, result) :
        child.value + (result - child.value) / child.visits
    node.lowest, node.highest = min(node.lowest, result), max(node.highest, result)
    return result
end

function most_promising(node::Node, search::TreeSearch, state, env, random)
    tries = sum(child -> child.visits, values(node.children); init = 0)
    reach = search.exploration * max(node.highest - node.lowest, abs(node.highest) / 5)
    best, most = 1, (-Inf, 0.0, 0.0)
    for action in 1:search.options
        allowed(state, env, action) || continue
        child = get(node.children, action, nothing)
        visits = isnothing(child) ? 0 : child.visits
        bound = visits == 0 ? Inf : child.value + reach * sqrt(log(tries) / visits)
        score = (bound, -Float64(visits), uniform!(random)) # ties fall by chance
        score > most && ((best, most) = (action, score))
    end
    return best
end

function roll_out!(search::TreeSearch, state, env, random, depth::Int)
    policy, total, weight = deepcopy(search.rollout), 0.0, 1.0
    for _ in 1:depth
        reward, is_over = as_outcome(step!(state, env, policy(state, env, random), random))
        total += weight * reward
        weight *= search.discount
        is_over && break
    end
    return total
end
