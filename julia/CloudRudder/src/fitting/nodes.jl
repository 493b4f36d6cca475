# The replicas of one node, replayed. A replica that is granted a part p(t) of the cores that it
# wants runs as if it was alone, on a clock that goes at p(t). So the time that it lost, the integral
# of 1 - p, is taken out of its intervals. The likelihood of a node's core count is that of
# `likelihood.jl` on those clocks, plus Σ log p at the ends. A stalled replica wants nothing.

"The intervals and the stalls of a node's replicas, as one series of events."
struct NodeOccupancy
    replicas::Vector{Workload}
    times::Vector{Float64}
    owners::Vector{Int}
    stalls::Vector{Int} # 1 where one begins, -1 where it ends, and 0 for an interval's event
end

"`owners` numbers each interval's replica from 1. An interval of class 0 is a stall."
function NodeOccupancy(starts::Vector{Float64}, stops::Vector{Float64}, classes, owners)
    rows = [Int[] for _ in 1:maximum(owners)]
    foreach(i -> classes[i] > 0 && push!(rows[owners[i]], i), eachindex(owners))
    # In the order of `Occupancy`, so that a replica's own events come in turn.
    times, count = vcat(stops, starts), length(starts)
    order = ranking(times)
    return NodeOccupancy(
        [Workload(Occupancy(starts[r], stops[r]), classes[r]; slow_spells = true) for r in rows],
        times[order],
        [owners[mod1(event, count)] for event in order],
        [classes[mod1(event, count)] > 0 ? 0 : event > count ? 1 : -1 for event in order],
    )
end

"""
By replica: the seconds `lost` in each of its gaps, and Σ log p over its ends. With a `severity`
below 1, a full node costs only that part of the speed that it would.
"""
function replay_node(node::NodeOccupancy, node_cores, severity, cores, requests)
    tenants = [
        Tenant(; replica, request, quota = Inf, period_end = Inf)
        for (replica, request) in enumerate(requests)
    ]
    host, lost = Host(node_cores, tenants), [zero(one.occupancy.gaps) for one in node.replicas]
    count = length(tenants)
    event, stalled = zeros(Int, count), zeros(Int, count)
    parts, log_parts, wanted, was_full = ones(count), zeros(count), 0.0, false
    function advance!(tenant::Tenant, now::Float64)
        r = tenant.replica
        part = stalled[r] > 0 ? 0.0 : parts[r]
        part < 1 && event[r] > 0 && (lost[r][event[r]] += (1 - part) * (now - tenant.updated))
        tenant.updated = now
    end
    for (now, r, stall) in zip(node.times, node.owners, node.stalls)
        tenant, open = tenants[r], node.replicas[r].occupancy.open
        advance!(tenant, now)
        before = get(open, event[r], 0)
        stall == 0 ? (event[r] += 1) : (stalled[r] += stall)
        present = get(open, event[r], 0)
        present < before && parts[r] < 1 && (log_parts[r] += log(parts[r]))
        wanted -= tenant.wanted
        tenant.wanted = stalled[r] > 0 ? 0.0 : min(present, cores[r])
        wanted += tenant.wanted
        is_full = wanted > node_cores + 1.0e-6
        is_full || was_full || continue
        was_full = is_full
        is_full && share_cores!(host)
        for other in tenants
            advance!(other, now)
            shortfall = is_full && other.wanted > 0 ? 1 - other.granted / other.wanted : 0.0
            parts[other.replica] = 1 - severity * shortfall
        end
    end
    return (; lost, log_parts)
end

"By replica."
function node_likelihoods(node::NodeOccupancy, node_cores, severity, cores, requests)
    (; lost, log_parts) = replay_node(node, node_cores, severity, cores, requests)
    for (r, own) in enumerate(node.replicas)
        running = map!(-, lost[r], own.occupancy.gaps, lost[r])
        log_parts[r] += log_likelihood(own, running, cores[r])
    end
    return log_parts
end

"For the intervals of each replica in turn: the seconds lost before its start and before its stop."
function lost_time(node::NodeOccupancy, node_cores, cores, requests)
    (; lost), totals = replay_node(node, node_cores, 1.0, cores, requests), Float64[]
    for ((; occupancy), by_gap) in zip(node.replicas, lost)
        before = pushfirst!(cumsum(by_gap), 0.0)
        for (first, last) in zip(occupancy.first_event, occupancy.last_event)
            push!(totals, before[first], before[last])
        end
    end
    return totals
end
