# PPO and evolution. Python draws the first weights and keeps the schedules.

"From its layers, their activation, its rows and owners, and the wirings."
function actor_and_wirings(layers, activation, rows, owners, tables)
    wirings = Wiring[built(Wiring, table) for table in tables]
    items = size(first(wirings).own, 2)
    return Approximator(Vector{Matrix{Float64}}(layers), Symbol(activation), items, rows, owners),
        wirings
end

"The request has what makes the actor, and then the critic's layers."
function create_ppo(_, request)
    own, critic_layers, normalises, seed = decode(request)
    actor, wirings = actor_and_wirings(own...)
    shared = actor.stack.activation, actor.items
    critic = Approximator(Vector{Matrix{Float64}}(critic_layers), shared..., [1], [0])
    seen = normalises && first(wirings).states == 0 ? Moments(first(actor.stack.widths)) : nothing
    returns = normalises ? Moments(1) : nothing
    return keep(Ppo(actor, critic, wirings, seen, returns, Float64[], seeded(seed::Int)))
end

"`plan` is a batch and the steps of each copy."
function create_rollout(handle, plan)
    batch = batch_of(plan[1])
    return keep(Rollout(
        OBJECTS[handle]::Ppo,
        batch.buffers::Buffers,
        batch.counts::Vector{Int},
        plan[2],
    ))
end

"""
Sliced work, which gives 1 if it diverged. `plan` is a batch, a rollout, how many to learn from, and
the threads or 0. `losses` get the means of what `improve!` gives.
"""
function improve_ppo(handle, plan, request, losses)
    ppo, batch, rollout = OBJECTS[handle]::Ppo, batch_of(plan[1]), OBJECTS[plan[2]]::Rollout
    method, threads = built(PpoMethod, decode(request))::PpoMethod,
        plan[4] > 0 ? plan[4] : usable_threads()
    held = Ref{Any}(batch) # so that the work is compiled once, for any environment
    return keep(
        Sliced() do
            for _ in 1:plan[3]
                found = improve!(ppo, rollout, held[], method, threads)
                all(isfinite, found) && all(isfinite, ppo.actor.weights) || return 1
                losses .+= found ./ plan[3]
            end
            return 0
        end,
    )
end

"Replies with the actor's layers, and the means and deviations of its inputs if it has any."
function ppo_policy(handle)
    (; actor, seen) = OBJECTS[handle]::Ppo
    scale = isnothing(seen) ? Any[nothing, nothing] : Any[seen.means, deviations(seen)]
    return keep(encode(Any[Any[layers_of(actor)...], scale...]))
end

create_population(_, request) = keep(Population(actor_and_wirings(decode(request)...)...))

"Sliced work. `plan` is a batch that has just been reset, the members, and the threads or 0."
function play_population(handle, plan, weights)
    population, held = OBJECTS[handle]::Population, Ref{Any}(batch_of(plan[1]))
    members, threads = reshape(copy(weights), :, plan[2]), plan[3] > 0 ? plan[3] : usable_threads()
    return keep(Sliced(() -> (play_members!(population, members, held[], threads); 0)))
end
