# Decima's policy, on the observation of `SparkScheduling`. With a stage's features x,
#
#     stage    e = prepare(x) + g(Σ f(e of a child))
#     job      y = Σ summarise(x, e)    over its stages
#     cluster  z = Σ gather(y)          over the jobs
#
# One head scores each schedulable stage from (x, e, y, z), and resting from the offer and z alone.
# Another scores each limit that would give the chosen stage another number of executors, from the
# limit, y and z. Children come after their parents, so one pass from the last row reaches any depth.

"With no `weights`, it draws its first ones from `seed`."
struct GraphPolicy <: Observer
    hidden::Vector{Int}
    embedding::Int
    head::Vector{Int}
    weights::Vector{Float32}
    seed::Int
    parts::NamedTuple{
        (:prepare, :f, :g, :summarise, :gather, :stage, :limit),
        NTuple{7, Vector{Layer}},
    }
    tape::Tape
    embeddings::Vector{Int} # signals, by row
    messages::Vector{Int}
    summaries::Vector{Int}         # by job
    scores::NTuple{2, Vector{Int}} # signals, for the options of each head
    options::NTuple{2, Vector{Int}}
    chances::NTuple{2, Vector{Float64}}
end

const LEAK = 0.2

function GraphPolicy(;
    hidden = [16, 8],
    embedding = 8,
    head = [32, 16, 8],
    weights = Float32[],
    seed = 0,
)
    all(>(0), [hidden; embedding; head]) || throw(Queueing.ExtensionError("A layer needs a unit."))
    layers = Layer[]
    embedder(inputs) = stack!(layers, Int[inputs; hidden; embedding], LEAK)
    scorer(signals) = stack!(layers, Int[STAGE_FEATURES + signals * embedding; head; 1], LEAK, 1)
    parts = (
        prepare = embedder(STAGE_FEATURES),
        f = embedder(embedding),
        g = embedder(embedding),
        summarise = embedder(STAGE_FEATURES + embedding),
        gather = embedder(embedding),
        stage = scorer(3),
        limit = scorer(2),
    )
    own = isempty(weights) ? first_weights(layers, seeded(seed)) : Vector{Float32}(weights)
    lists = (Int[], Int[], Int[], (Int[], Int[]), (Int[], Int[]), (Float64[], Float64[]))
    return GraphPolicy(hidden, embedding, head, own, seed, parts, Tape(layers, own), lists...)
end

# Places in a row.
const PLACE, HELD, SOURCE, OFFERED, WORK, TASKS, READY, MEMORY, OFFERED_MEMORY = 1:ROW_WIDTH

@inline feature(seen, row::Int, which::Int) = seen[(row - 1) * ROW_WIDTH + which]

"A signal that begins with a row's features, and has room for `more`."
@inline function features!(tape::Tape, seen, row::Int, more::Int)
    signal = zero_signal!(tape, STAGE_FEATURES + more)
    foreach(k -> tape.values[signal + k] = feature(seen, row, 1 + k), 1:STAGE_FEATURES)
    return signal
end

@noinline not_a_graph() = throw(Queueing.ExtensionError(
    "This is no observation of SparkScheduling.",
))

"Fills in the stages' embeddings and the jobs' summaries. Gives the cluster's."
function embed!(policy::GraphPolicy, seen, rows::Int)
    (; tape, parts, embeddings, messages, summaries), width = policy, policy.embedding
    shown = something(findfirst(row -> feature(seen, row, PLACE) == 0, 1:rows), rows + 1) - 1
    links = view(seen, (rows * ROW_WIDTH + 1):length(seen))
    link = something(findfirst(iszero, links), length(links) + 1) - 2
    rewind!(tape),
        resize!(embeddings, shown),
        fill!(resize!(messages, shown), -1),
        empty!(summaries)
    for row in 1:shown
        place = feature(seen, row, PLACE)
        place == length(summaries) + 1 && push!(summaries, zero_signal!(tape, width))
        place == length(summaries) || not_a_graph()
    end
    for row in shown:-1:1
        own = features!(tape, seen, row, width)
        embeddings[row] = embedding = own + STAGE_FEATURES
        sum_into!(tape, embedding, through!(tape, parts.prepare, own), width)
        inbox = link > 0 && links[link] == row ? zero_signal!(tape, width) : -1
        while link > 0 && links[link] == row
            child, link = round(Int, links[link + 1]), link - 2
            row < child <= shown || not_a_graph()
            messages[child] < 0 && (messages[child] = through!(tape, parts.f, embeddings[child]))
            sum_into!(tape, inbox, messages[child], width)
        end
        inbox < 0 || sum_into!(tape, embedding, through!(tape, parts.g, inbox), width)
        job = Int(feature(seen, row, PLACE))
        sum_into!(tape, summaries[job], through!(tape, parts.summarise, own), width)
    end
    cluster = zero_signal!(tape, width)
    for summary in summaries
        tamed = signal!(tape, width)
        squash_into!(tape, tamed, summary, width)
        sum_into!(tape, cluster, through!(tape, parts.gather, tamed), width)
    end
    return cluster
end

summary_of(policy::GraphPolicy, seen, row::Int) = policy.summaries[Int(feature(seen, row, PLACE))]

function note_option!(policy::GraphPolicy, head::Int, option::Int, input::Int)
    layers = head == 1 ? policy.parts.stage : policy.parts.limit
    push!(policy.options[head], option)
    push!(policy.scores[head], through!(policy.tape, layers, input))
end

function chances!((; tape, scores, chances)::GraphPolicy, head::Int)
    own = resize!(chances[head], length(scores[head]))
    return softmax!(map!(signal -> tape.values[signal + 1], own, scores[head]))
end

function weigh_stages!(policy::GraphPolicy, seen, mask, rows::Int, cluster::Int)
    (; tape, embeddings), width = policy, policy.embedding
    empty!(policy.options[1]), empty!(policy.scores[1])
    for place in 1:(length(embeddings) + 1)
        row = place <= length(embeddings) ? place : rows + 1
        mask[row] == 1 || continue
        input = zero_signal!(tape, STAGE_FEATURES + 3width)
        if row <= rows
            squash_into!(tape, input, embeddings[row] - STAGE_FEATURES, STAGE_FEATURES + width)
            squash_into!(tape, input + STAGE_FEATURES + width, summary_of(policy, seen, row), width)
        else
            foreach(
                k -> tape.values[input + k - 1] = feature(seen, 1, k),
                (OFFERED, OFFERED_MEMORY),
            )
        end
        squash_into!(tape, input + STAGE_FEATURES + 2width, cluster, width)
        note_option!(policy, 1, row, input)
    end
    isempty(policy.options[1]) && not_a_graph()
    return chances!(policy, 1)
end

function weigh_limits!(policy::GraphPolicy, seen, row::Int, executors::Int, cluster::Int)
    (; tape), width = policy, policy.embedding
    empty!(policy.options[2]), empty!(policy.scores[2])
    held, offered = (round(Int, EXECUTOR_UNIT * feature(seen, row, k)) for k in (HELD, OFFERED))
    usable = clamp(round(Int, 200feature(seen, row, TASKS)), 1, max(offered, 1))
    highest = min(held + usable, executors)
    for limit in min(held + 1, highest):highest
        input = features!(tape, seen, row, 2width)
        # The stage's own work and needs give way to the limit.
        tape.values[input + WORK - 1] = 4limit / EXECUTOR_UNIT
        tape.values[input + TASKS - 1] = log(limit)
        tape.values[input + MEMORY - 1] = limit == highest
        squash_into!(tape, input + STAGE_FEATURES, summary_of(policy, seen, row), width)
        squash_into!(tape, input + STAGE_FEATURES + width, cluster, width)
        note_option!(policy, 2, limit, input)
    end
    return chances!(policy, 2)
end

"""
Write an action. `counts` are the options of each choice. `select(head, chances)` gives the place of
one of the policy's `options`, which is by default the likeliest.
"""
function choose!(
    action,
    policy::GraphPolicy,
    seen,
    mask,
    counts,
    select = (_, chances) -> argmax(chances),
)
    rows, executors = counts[1] - 1, counts[2]
    cluster = embed!(policy, seen, rows)
    row = action[1] = policy.options[1][select(1, weigh_stages!(policy, seen, mask, rows, cluster))]
    action[2] = row > rows ?
        executors :
        policy.options[2][select(2, weigh_limits!(policy, seen, row, executors, cluster))]
    return action
end
