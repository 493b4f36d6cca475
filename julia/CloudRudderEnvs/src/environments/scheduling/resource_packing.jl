# DeepRM: jobs that hold several resources for whole steps, of which the first few are visible.
#
#     slowdown = (finish - arrival) / length
#     reward of an advance = -Σ 1 / length, over the jobs that are present during that step
#
# So minus the return is the total slowdown; or with 1 for each job, the total completion time.

"`jobs` are drawn from in the place of the published distribution, if it has any stage."
Base.@kwdef struct ResourcePacking <: Environment
    jobs::JobGraph = JobGraph(durations = Float64[], demands = zeros(2, 0))
    capacity::Vector{Float64} = fill(10, size(jobs.demands, 1))
    arrival_chance::Float64 = 0.7
    arrival_steps::Int = 50
    lookahead::Int = 20
    slots::Int = 10
    backlog::Int = 60
    by_slowdown::Bool = true
    drop_penalty::Float64 = 0
    is_image::Bool = false
    has_features::Bool = false
    horizon::Int = 20arrival_steps + 100
end

"Stage t + 1 of `jobs` arrives at time t, unless its count is 0."
mutable struct PackingState
    const jobs::JobGraph
    const timeline::Timeline
    const slots::Vector{Int}
    const backlog::Vector{Int}
    const present::Vector{Int}
    const finishes::Vector{Float64}
    const runs::Vector{Run}
    now::Int
    last_arrival::Int
    admitted::Int
    dropped::Int
    slowdown::Float64 # the totals so far
    completion::Float64
end

const LONGEST_LULL, LONGEST_JOB = 10, 15

units(capacity::Float64) = ceil(Int, capacity)
backlog_columns(env::ResourcePacking) = cld(env.backlog, env.lookahead)
image_width(env::ResourcePacking) = sum(units, env.capacity) * (env.slots + 1) +
    backlog_columns(env) +
    1

function observation_space(env::ResourcePacking)
    env.has_features && return feature_space(env)
    resources = length(env.capacity)
    env.is_image && return Box(0, 1, env.lookahead * image_width(env))
    return Box(0, 1, env.slots * (resources + 3) + resources * env.lookahead + 2)
end

action_space(env::ResourcePacking) = Discrete(env.slots + 1)

function draw_jobs!(jobs::JobGraph, env::ResourcePacking, first::Int, random::Stream)
    for job in first:env.arrival_steps
        jobs.counts[job] = uniform!(random) < env.arrival_chance
        if stage_count(env.jobs) > 0
            own = between!(random, 1, stage_count(env.jobs))
            jobs.durations[job] = env.jobs.durations[own]
            demand_of(jobs, job) .= demand_of(env.jobs, own)
            continue
        end
        jobs.durations[job] = between!(random, (uniform!(random) < 0.8 ? (1, 3) : (10, 15))...)
        dominant = between!(random, 1, length(env.capacity))
        for (resource, capacity) in enumerate(env.capacity)
            most = floor(Int, capacity)
            range = resource == dominant ? (cld(most, 2), most) : (1, cld(most, 5))
            jobs.demands[resource, job] = between!(random, range...)
        end
    end
    return jobs
end

function start(env::ResourcePacking, random::Stream)
    count = env.arrival_steps
    blank = JobGraph(durations = zeros(count), demands = zeros(length(env.capacity), count))
    jobs, timeline = draw_jobs!(blank, env, 1, random), Timeline(env.capacity)
    lists = (zeros(Int, env.slots), Int[], Int[], fill(Inf, count), sizehint!(Run[], count))
    state = PackingState(jobs, timeline, lists..., 0, 0, 0, 0, 0, 0)
    admit!(state, env)
    return state
end

function redraw_luck!(state::PackingState, env::ResourcePacking, random)
    draw_jobs!(state.jobs, env, state.now + 2, random)
end

function admit!(state::PackingState, env::ResourcePacking)
    job = state.now + 1
    job <= env.arrival_steps && state.jobs.counts[job] == 1 || return
    slot = findfirst(iszero, state.slots)
    if isnothing(slot) && length(state.backlog) == env.backlog
        state.dropped += 1
        return
    end
    isnothing(slot) ? push!(state.backlog, job) : (state.slots[slot] = job)
    push!(state.present, job)
    arrange!(state, env)
    state.admitted, state.last_arrival = state.admitted + 1, state.now
    return
end

"The compact observation has the shortest job first, which spares a policy learning each order."
function arrange!((; slots, jobs)::PackingState, env::ResourcePacking)
    env.is_image && return
    rank(job) = (job == 0 ? Inf : jobs.durations[job], job)
    for slot in 2:length(slots)
        slots[slot] > 0 && sink!(rank, slots, slot)
    end
end

@inline function fits_now((; jobs, timeline, now)::PackingState, job::Int)
    return job > 0 && fits_until(timeline, demand_of(jobs, job), now + jobs.durations[job])
end

has_masks(::PackingState, env::ResourcePacking) = env.has_features

"With features, a job must fit now. Nor may an empty cluster wait for ever beside one that does."
function allowed(state::PackingState, env::ResourcePacking, option)
    env.has_features || return true
    option <= env.slots && return fits_now(state, state.slots[option])
    return state.now - state.last_arrival < env.lookahead ||
        last(state.timeline.times) > state.now ||
        all(iszero, state.slots)
end

function step!(state::PackingState, env::ResourcePacking, slot::Int, ::Stream)
    (; jobs), job = state, get(state.slots, slot, 0)
    now = Float64(state.now)
    begins = job > 0 ?
        earliest_fit(state.timeline, demand_of(jobs, job), jobs.durations[job], now) :
        Inf
    if job == 0 || begins + jobs.durations[job] > state.now + env.lookahead
        return advance!(state, env), state.now >= env.arrival_steps && isempty(state.present)
    end
    reserve!(state.timeline, demand_of(jobs, job), jobs.durations[job], begins)
    push!(state.runs, Run(job, begins, 1))
    state.finishes[job] = begins + jobs.durations[job]
    state.slots[slot] = isempty(state.backlog) ? 0 : popfirst!(state.backlog)
    arrange!(state, env)
    return 0.0, false
end

function advance!(state::PackingState, env::ResourcePacking)
    (; present, jobs, finishes), now = state, (state.now += 1)
    slowdown, waiting = sum(job -> inv(jobs.durations[job]), present; init = 0.0), length(present)
    state.slowdown += slowdown
    state.completion += waiting
    keep_only!(job -> finishes[job] > now, present)
    forget_before!(state.timeline, Float64(now))
    (; dropped) = state
    admit!(state, env)
    return -(env.by_slowdown ? slowdown : waiting) - env.drop_penalty * (state.dropped - dropped)
end

lull(state::PackingState) = min(state.now - state.last_arrival, LONGEST_LULL) / LONGEST_LULL

"Calls `note(steps, resource, amount)` with what is reserved in the steps ahead."
@inline function each_reservation(
    note::F,
    (; timeline, now)::PackingState,
    env::ResourcePacking,
) where {F}
    first = 1
    for stretch in 1:(length(timeline.times) - 1)
        last, free = unsafe_trunc(Int, timeline.times[stretch + 1]) - now,
            free_in(timeline, stretch)
        for (resource, capacity) in enumerate(env.capacity)
            note(first:last, resource, max(capacity - free[resource], 0.0))
        end
        first = last + 1
    end
end

function observe!(out, state::PackingState, env::ResourcePacking)
    env.has_features && return observe_features!(out, state, env)
    fill!(out, 0)
    env.is_image && return paint!(reshape(out, image_width(env), env.lookahead), state, env)
    (; jobs), (; capacity, lookahead) = state, env
    width = length(capacity) + 3
    for (slot, job) in enumerate(state.slots)
        job == 0 && continue
        before = (slot - 1) * width
        out[before + 1], out[before + 2] = jobs.durations[job] / lookahead, inv(jobs.durations[job])
        out[before + 3] = fits_now(state, job)
        for resource in eachindex(capacity)
            out[before + 3 + resource] = jobs.demands[resource, job] / capacity[resource]
        end
    end
    each_reservation(state, env) do steps, resource, amount
        before, share = env.slots * width + (resource - 1) * lookahead, amount / capacity[resource]
        foreach(step -> out[before + step] = share, steps)
    end
    out[end - 1], out[end] = length(state.backlog) / max(env.backlog, 1), lull(state)
    return
end

"The image is by column and step. A part of a unit is a shade."
function paint!(image, state::PackingState, env::ResourcePacking)
    function block!(steps, resource::Int, amount::Float64, slot::Int = 0)
        before = (env.slots + 1) * sum(units, view(env.capacity, 1:(resource - 1)); init = 0)
        before += slot * units(env.capacity[resource])
        whole = round(amount; digits = 4)
        foreach(unit -> image[before + unit, steps] .= min(whole - unit + 1, 1), 1:units(whole))
    end
    each_reservation(block!, state, env)
    (; durations, demands) = state.jobs
    for (slot, job) in enumerate(state.slots), resource in eachindex(env.capacity)
        job > 0 && block!(1:Int(durations[job]), resource, demands[resource, job], slot)
    end
    columns = backlog_columns(env)
    for place in eachindex(state.backlog)
        image[end - 1 - columns + mod1(place, columns), cld(place, columns)] = 1
    end
    image[end, :] .= lull(state)
    return
end

costs(state::PackingState, ::ResourcePacking) = (; state.dropped)

function metrics(state::PackingState, ::ResourcePacking)
    jobs = max(state.admitted, 1)
    return (;
        slowdown = state.slowdown / jobs,
        completion_time = state.completion / jobs,
        jobs = state.admitted,
        dropped = state.dropped,
        unfinished = length(state.present),
    )
end

details(state::PackingState, ::ResourcePacking) = run_details(state.jobs, state.runs)

"""
Of the jobs that fit now, the best by `packing` parts of alignment and the rest of shortness. It holds
those over `long` steps until no job has come for `quiet` steps, or `crowd` of the slots are taken.
"""
Base.@kwdef struct Packer
    packing::Float64
    quiet::Int = 0
    long::Float64 = 5
    crowd::Int = typemax(Int)
end

function (rule::Packer)(state::PackingState, env::ResourcePacking, _)
    (; jobs, slots), free = state, free_in(state.timeline, 1)
    merits(job) = alignment(demand_of(jobs, job), free, env.capacity), inv(jobs.durations[job])
    tops, best, most = (eps(), eps()), env.slots + 1, (-Inf, 0)
    holds = state.now - state.last_arrival < rule.quiet && count(>(0), slots) < rule.crowd
    may_start(job) = fits_now(state, job) && !(holds && jobs.durations[job] > rule.long)
    for job in slots
        may_start(job) && (tops = max.(tops, merits(job)))
    end
    for (slot, job) in enumerate(slots)
        may_start(job) || continue
        score = (sum((rule.packing, 1 - rule.packing) .* merits(job) ./ tops), -job)
        score > most && ((best, most) = (slot, score))
    end
    return best
end

function baselines(::ResourcePacking)
    return (
        sjf = Packer(packing = 0),
        packer = Packer(packing = 1),
        tetris = Packer(packing = 0.5),
        patient_sjf = Packer(packing = 0, quiet = 4),
        patient_packer = Packer(packing = 0.3, quiet = 4, crowd = 9),
    )
end

function draw!(picture::Picture, state::PackingState, env::ResourcePacking)
    span = max(env.arrival_steps, state.now + env.lookahead)
    draw_runs!(picture, state.jobs, state.runs, env.capacity, state.now, span)
    waiting = state.admitted - length(state.runs)
    slowdown = tenths(metrics(state, env).slowdown)
    text!(picture, 0.5, 0.92, "time $(state.now): $waiting waiting, mean slowdown $slowdown")
end
