# The networks of an evolution strategy. Each plays whole episodes in copies of its own, without
# exploring. Python's side chooses their weights.

"There is a wiring for each of the batch's variants."
struct Population
    actor::Approximator
    wirings::Vector{Wiring}
end

"`weights` have a column for each member, with W and then b of one layer after another."
function play_members!(
    population::Population,
    weights::Matrix{Float64},
    @nospecialize(batch::Batch),
    threads::Int,
)
    episodes = length((batch.buffers::Buffers).rewards) ÷ size(weights, 2)
    each_on_threads(size(weights, 2), threads) do member
        actor, taken = deepcopy(population.actor), 0
        for k in 1:depth(actor.stack)
            layer = layer_of(actor.weights, actor.stack, k)
            copyto!(layer, view(weights, taken .+ (1:length(layer)), member))
            taken += length(layer)
        end
        workspace, copies = Workspace(actor), (member - 1) * episodes .+ (1:episodes)
        for some in Iterators.partition(copies, samples_at_once(actor))
            play_to_end!(workspace, actor, population.wirings, batch, some)
        end
    end
end

function play_to_end!(
    workspace::Workspace,
    actor::Approximator,
    wirings::Vector{Wiring},
    @nospecialize(batch::Batch),
    copies::UnitRange{Int},
)
    buffers, counts = batch.buffers::Buffers, batch.counts::Vector{Int}
    range = batch.low::Vector{Float64}, batch.high::Vector{Float64}
    inputs, playing, steps = first(workspace.signals.values).values, collect(copies), 0
    while !isempty(playing)
        (steps += 1) % STEPS_PER_PAUSE == 0 && pause()
        for (number, i) in enumerate(playing)
            before, wiring = (number - 1) * input_count(actor), wirings[buffers.variants[i]]
            wire!(inputs, before, first(actor.stack.widths), wiring, buffers.observations, i)
        end
        forward!(workspace.signals, actor.stack, actor.weights, length(playing) * actor.items)
        for (number, i) in enumerate(playing)
            take_best!(buffers, i, outputs!(workspace, actor, number), counts, range)
        end
        invokelatest(step_copies!, batch, copies)
        keep_only!(i -> buffers.terminated[i] + buffers.truncated[i] == 0, playing)
    end
end

"The allowed option with the highest score of each choice, and then the numbers."
function take_best!(buffers::Buffers, i::Int, outputs::Vector{Float32}, counts, (low, high))
    before = 0
    for (row, count) in enumerate(counts)
        best = 0
        for option in (before + 1):(before + count)
            buffers.masks[option, i] == 1 &&
                (best == 0 || outputs[option] > outputs[best]) &&
                (best = option)
        end
        buffers.choices[row, i], before = max(best - before, 1), before + count
    end
    for k in eachindex(low)
        level = isnan(outputs[before + k]) ? 0.5 : (clamp(outputs[before + k], -1, 1) + 1) / 2
        buffers.values[k, i] = min(low[k] + level * (high[k] - low[k]), high[k])
    end
end
