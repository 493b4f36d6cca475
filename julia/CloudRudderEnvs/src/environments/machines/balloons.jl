# iBalloon: each machine learns by itself whether to ask for less, the same or more of each resource.
#
#     reward = SLA yield / (1 + thrift × the host's shares that it holds and does not use),  or -1 if the host refuses
#
# Q is a sum over offset tilings of the machine's four uses, together and one by one.
# A tile holds a value for each of the three moves of each resource, and an action's is the sum of its three.

const TILINGS, JOINT_TILINGS, TILES, MOVES = 12, 4, 5, 3

"It first learns for `training` steps on clients of its own, and goes on learning."
Base.@kwdef mutable struct Balloons <: HostManager
    training::Int = 100_000
    learning_rate::Float64 = 0.2
    discount::Float64 = 0.7
    thrift::Float64 = 1
    exploration::Float64 = 0.01
    weights::Array{Float32, 4} = zeros(Float32, 0, 0, 0, 0) # by move, resource, tile and machine
    tiles::Matrix{Int} = zeros(Int, 0, 0) # of the last decision, as are the next two
    moves::Matrix{Int} = zeros(Int, 3, MACHINES)
    is_refused::Vector{Bool} = falses(MACHINES)
end

function tiles_of(use::Matrix{Float64})
    return map(Iterators.product(1:TILINGS, 1:MACHINES)) do (tiling, machine)
        offset(k) = mod((tiling - 1) * (2k - 1), TILINGS) / TILINGS
        place(k, count) = floor(Int, (count - 1) * min(use[k, machine], 1) + offset(k))
        tile = tiling <= JOINT_TILINGS ?
            evalpoly(TILES, ntuple(k -> place(k, TILES), 4)) :
            place(mod1(tiling, 4), 2TILES)
        return (tiling - 1) * TILES^4 + tile + 1
    end
end

function move_value(
    (; weights)::Balloons,
    tiles::Matrix{Int},
    machine::Int,
    resource::Int,
    move::Int,
)
    return sum(tiling -> weights[move + 2, resource, tiles[tiling, machine], machine], 1:TILINGS)
end

function manage!(rule::Balloons, host::Host, env::VmTuning, random::Stream)
    (; use, responses), tiles = host.reading, tiles_of(host.reading.use)
    # No machine asks for what the host has none of. Several may still ask for its last.
    most = ntuple(resource -> Int(taken(host.levels, resource) < host_levels(env)[resource]), 3)
    for machine in 1:MACHINES
        best = ntuple(
            resource -> argmax(
                move -> move_value(rule, tiles, machine, resource, move),
                (0, most[resource], -1),
            ),
            3,
        )
        if !isempty(rule.tiles)
            unused(resource) = (1 - min(use[resource, machine], 1)) *
                granted(env, host.levels, machine, resource) /
                host_levels(env)[resource]
            idle = rule.thrift * sum(unused, 1:3)
            reward = rule.is_refused[machine] ?
                -1.0 :
                sla_yield(env.app, responses[cld(machine, 2)]) / (1 + idle)
            surprise = reward +
                sum(1:3) do resource
                    rule.discount * move_value(rule, tiles, machine, resource, best[resource]) -
                        move_value(
                            rule,
                            rule.tiles,
                            machine,
                            resource,
                            rule.moves[resource, machine],
                        )
                end
            for resource in 1:3, tiling in 1:TILINGS
                rule.weights[
                    rule.moves[resource, machine] + 2,
                    resource,
                    rule.tiles[tiling, machine],
                    machine,
                ] += rule.learning_rate * surprise / 3TILINGS
            end
        end
        for resource in 1:3
            rule.moves[resource, machine] = uniform!(random) < rule.exploration ?
                between!(random, -1, most[resource]) :
                best[resource]
        end
    end
    rule.tiles, (levels, rule.is_refused) = tiles, answer_requests(host, env, rule.moves)
    return levels
end

const TRAINING_EXPLORATION, TRAINING_SPELL, TRAINING_EPISODE = 0.1, 25, 200

function trained(rule::Balloons, env::VmTuning)
    weights, random = zeros(Float32, MOVES, 3, TILINGS * TILES^4, MACHINES), Stream(0x6261_6c6c)
    own = Balloons(;
        rule.thrift,
        rule.learning_rate,
        rule.discount,
        exploration = TRAINING_EXPLORATION,
        weights,
    )
    episodes = cld(rule.training, TRAINING_EPISODE)
    for episode in 1:episodes
        pause()
        own.learning_rate = rule.learning_rate * (1 - 0.95episode / episodes)
        host, own.tiles = new_host(env, random), zeros(Int, 0, 0)
        for step in 1:TRAINING_EPISODE
            copyto!(host.levels, manage!(own, host, env, random))
            monitor!(host, env, random)
            step % TRAINING_SPELL == 0 && change_clients!(host, env, step * env.spell, random)
        end
    end
    own.exploration, own.tiles = rule.exploration, zeros(Int, 0, 0)
    return own
end
