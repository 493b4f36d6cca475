"A job for one machine of speed 1, which may interrupt it."
mutable struct Piece
    const arrival::Float64
    const size::Float64
    left::Float64
end

Piece(arrival, size) = Piece(arrival, size, size)

"""
Always serve the piece that is least by `rank`, up to the time `limit`. They come in the order of their
arrival. Calls `note(piece, from, to, present)` for each stretch of service.
"""
function serve_by(note::N, rank::R, pieces::Vector{Piece}, limit = Inf) where {N, R}
    present, now, next = Piece[], 0.0, 1
    while now < limit && (next <= length(pieces) || !isempty(present))
        arrival = next <= length(pieces) ? pieces[next].arrival : Inf
        if isempty(present) || arrival <= now
            now, next = max(now, arrival), next + 1
            push!(present, pieces[next - 1])
            continue
        end
        place = last(findmin(rank, present))
        piece = present[place]
        ends = now + piece.left
        stop = min(ends, arrival, limit)
        note(piece, now, stop, length(present))
        piece.left, now = ends - stop, stop
        stop == ends && deleteat!(present, place)
    end
end

"""
Jobs that need over half of a resource cannot run together, so each resource is one machine for them.
A job ends half its length after its mean busy time at the earliest, and the weighted sum of those is
least if the shortest goes first. All other jobs start at once, and none is dropped.
"""
function bound((; jobs)::PackingState, env::ResourcePacking, _)
    weight(steps) = env.by_slowdown ? inv(steps) : 1.0
    machines, total = [Piece[] for _ in env.capacity], 0.0
    for job in findall(==(1), jobs.counts)
        share, resource = findmax(demand_of(jobs, job) ./ env.capacity)
        steps = jobs.durations[job]
        share > 0.5 && push!(machines[resource], Piece(job - 1, steps))
        total += weight(steps) * (share > 0.5 ? steps / 2 : steps)
    end
    delays = Ref(0.0)
    for pieces in machines
        serve_by(piece -> piece.size, pieces) do piece, from, to, _
            delays[] += weight(piece.size) *
                (to - from) /
                piece.size *
                ((from + to) / 2 - piece.arrival)
        end
    end
    return -total - delays[]
end

bound(state::DagState, env::DagPacking, _) = -lower_bound(state.graph, env.capacity)

"""
All executors are one machine, which serves the least work left first. No executor has to move, no
stage has to wait for another, and each task takes the least mean time that is measured for it. Or, if
that takes longer, each job has the whole cluster to itself.
"""
function bound(state::SparkState, env::SparkScheduling, _)
    pieces = [
        Piece(job.arrival, least_work(env.jobs[job.kind]) / length(env.memories))
        for job in state.jobs
    ]
    waited = Ref(0.0)
    serve_by((_, from, to, present) -> waited[] += (to - from) * present, one -> one.left, pieces)
    alone = sum(job -> time_alone(env.jobs[job.kind], env), state.jobs)
    return -max(waited[], alone) / SECONDS_PER_REWARD
end

"By stage, the least mean time of a task."
function least_durations((; cells, samples)::SparkJob)
    mean((first, count)) = count > 0 ? sum(view(samples, first:(first + count - 1))) / count : Inf
    return [minimum(mean, eachslice(own; dims = (2, 3))) for own in eachslice(cells; dims = 4)]
end

least_work(job::SparkJob) = sum(job.graph.counts .* least_durations(job))

function time_alone(job::SparkJob, env::SparkScheduling)
    (; counts, parents), executors = job.graph, length(env.memories)
    lengths = max.(counts / executors, 1) .* least_durations(job)
    path = maximum(lengths + longest_paths(lengths, parents, eachindex(lengths)))
    return env.moving_delay + max(path, least_work(job) / executors)
end
