# A processor limit, from a replica's traffic alone. With n(t) intervals open on k cores, the use of
# a period up to t is
#
#     u(t) = ∫ min(n, k) dt     from the period's start,
#
# and nothing ends once u has passed the quota. That holds only for periods that are cut where the
# container's own are. So for each quota the phases are compared: a busy moment speaks for those at
# which nothing ended beyond the quota, the more so the fewer they are. Clocks drift and containers
# restart, so the phase is followed from block to block (Viterbi).

const PERIOD_PHASES, QUOTAS = 50, 64
"Of the periods that use up their quota, this part may seem to go on, through work in no span."
const LATE_ENDS = 0.1
"The log-likelihood of a phase at random, by how many phases have a late end, from none."
const BY_CHANCE = [log(1 - (1 - LATE_ENDS) * late / PERIOD_PHASES) for late in 0:PERIOD_PHASES]
const FEWEST_PERIODS_PER_BLOCK, MOST_PHASE_BLOCKS = 200, 200
"What it costs in log-likelihood that the phase of the next block is one further, or any other."
const DRIFT_COST, JUMP_COST = 3.0, 15.0

"""
Calls `take(uses, time)` for each period that is not idle, with the use up to the last end for each
phase of it. `origin` is the time of the first event.
"""
function foreach_period(take, occupancy::Occupancy, origin::Float64, cores::Float64)
    (; gaps, open) = occupancy
    step, skipped = PERIOD / PERIOD_PHASES, PERIOD * (floor(origin / PERIOD) - 1)
    now, used, used_at_end, steps = origin - skipped, 0.0, 0.0, 0
    used_before, uses = zeros(PERIOD_PHASES), zeros(PERIOD_PHASES)
    for event in eachindex(gaps)
        open[event] < get(open, event - 1, 0) && (used_at_end = used)
        gap, rate = event < length(gaps) ? gaps[event] : 2PERIOD, min(open[event], cores)
        idle = rate == 0 ? PERIOD * max(floor(gap / PERIOD) - 2, 0) : 0.0
        while (time = step * steps) < now + gap - idle
            phase = mod1(steps += 1, PERIOD_PHASES)
            uses[phase] = used_at_end - used_before[phase]
            used_before[phase] = used + rate * max(time - now, 0.0)
            phase == PERIOD_PHASES && take(uses, time + skipped)
        end
        now, used, skipped = now + gap - idle, used + rate * gap, skipped + idle
    end
end

"Quotas are spaced as squares up to all that the cores can do, so that small ones are told apart."
quota_at(level::Int, cores::Float64) = cores * PERIOD * (level / QUOTAS)^2

@kwdef struct PhaseScan
    cores::Float64
    # Of the block under way:
    times::Vector{Float64} = Float64[]
    late::Matrix{Int} = zeros(Int, PERIOD_PHASES, QUOTAS) # by the highest quota that an end passed
    passed::Vector{Int} = zeros(Int, QUOTAS)              # the same for one period, over its phases
    usual::Vector{Float64} = zeros(QUOTAS)
    highest::Vector{Float64} = zeros(PERIOD_PHASES)
    # Of the blocks so far:
    scores::Matrix{Float64} = zeros(PERIOD_PHASES, QUOTAS) # of the best path that ends there
    sources::Vector{Matrix{Int8}} = Matrix{Int8}[]         # that path's phase in the block before
    middles::Vector{Float64} = Float64[]
    proven::Vector{Float64} = Float64[]
end

function add_period!(scan::PhaseScan, uses::Vector{Float64}, time::Float64)
    (; passed, highest), scale, top = scan, QUOTAS^2 / (scan.cores * PERIOD), 0
    push!(scan.times, time)
    for (phase, use) in enumerate(uses)
        use * scale >= 1 || continue
        level = min(unsafe_trunc(Int, sqrt(use * scale)), QUOTAS)
        scan.late[phase, level] += 1
        passed[level] += 1
        use > highest[phase] && (highest[phase] = use)
        top = max(top, level)
    end
    late = 0
    for level in top:-1:1
        late, passed[level] = late + passed[level], 0
        scan.usual[level] += BY_CHANCE[late + 1]
    end
end

function end_block!(scan::PhaseScan)
    (; scores, times), sources = scan, zeros(Int8, PERIOD_PHASES, QUOTAS)
    before, late = zeros(PERIOD_PHASES), zeros(Int, PERIOD_PHASES)
    for level in QUOTAS:-1:1
        leader = argmax(copyto!(before, view(scores, :, level)))
        for phase in 1:PERIOD_PHASES
            best, source = before[leader] - JUMP_COST, leader
            for shift in (-1, 1, 0)
                other = mod1(phase + shift, PERIOD_PHASES)
                score = before[other] - DRIFT_COST * abs(shift)
                score >= best && ((best, source) = (score, other))
            end
            late[phase] += scan.late[phase, level]
            scores[phase, level] = best + late[phase] * log(LATE_ENDS) - scan.usual[level]
            sources[phase, level] = source
        end
    end
    push!(scan.sources, sources)
    push!(scan.middles, times[cld(end, 2)])
    push!(scan.proven, minimum(scan.highest))
    empty!(times), fill!(scan.late, 0), fill!(scan.usual, 0), fill!(scan.highest, 0)
    return nothing
end

"""
The `quota` and the `phases` at `times` that look most like a limit's, with their `score`. Whatever
the phase, some period was seen to use `proven` seconds.
"""
function scan_periods(occupancy::Occupancy, origin::Float64, cores::Float64)
    seconds = 4PERIOD
    for (gap, open) in zip(occupancy.gaps, occupancy.open)
        seconds += open > 0 ? gap : min(gap, 3PERIOD)
    end
    scan = PhaseScan(; cores)
    block = max(ceil(Int, seconds / PERIOD / MOST_PHASE_BLOCKS), FEWEST_PERIODS_PER_BLOCK)
    foreach_period(occupancy, origin, cores) do uses, time
        length(scan.times) == block && end_block!(scan)
        add_period!(scan, uses, time)
    end
    end_block!(scan)
    level, phase = fldmod1(argmax(vec(scan.scores)), PERIOD_PHASES)
    score, phases = scan.scores[phase, level], zero(scan.middles)
    for block in length(phases):-1:1
        phases[block] = (phase - 1) * PERIOD / PERIOD_PHASES
        phase = Int(scan.sources[block][phase, level])
    end
    quota, proven = quota_at(level, cores), maximum(scan.proven)
    return (; score, quota, proven, times = scan.middles, phases)
end

"""
What a `quota` makes of the intervals, if periods begin at the multiples of `PERIOD`: the seconds
`stalled` in each gap, how many intervals ended in a stall (`late`), and the start and stop of each
of the `stalls` in turn.
"""
function find_stalls(occupancy::Occupancy, origin::Float64, cores::Float64, quota::Float64)
    (; gaps, open) = occupancy
    stalled, stalls, late = zero(gaps), Float64[], 0
    period, now, used = floor(origin / PERIOD), origin, 0.0
    for event in eachindex(gaps)
        late += used > quota && open[event] < open[event - 1]
        next, rate = now + gaps[event], min(open[event], cores)
        while true
            period_end = (period + 1) * PERIOD
            stop = min(next, period_end)
            before, used = used, used + rate * (stop - now)
            if used > quota
                since = before > quota ? now : now + (quota - before) / rate
                before > quota || push!(stalls, since, period_end)
                stalled[event] += stop - since
            end
            now = stop
            next < period_end && break
            period, used = max(period + 1, rate == 0 ? floor(next / PERIOD) : -Inf), 0.0
        end
    end
    return (; stalled, late, stalls)
end

"Where requests go on at `leak` times their speed in a stall."
function quota_likelihood(workload::Workload, origin, cores, quota, leak)
    (; stalled, late) = find_stalls(workload.occupancy, origin, cores, quota)
    (; gaps) = workload.occupancy
    running = map!((gap, lost) -> gap - (1 - leak) * lost, stalled, gaps, stalled)
    return log_likelihood(workload, running, cores) + late * log(leak)
end
