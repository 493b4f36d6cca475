# Processor limits and shared nodes in the simulator.
#
# A replica with a limit of c cores may use c × PERIOD of processor in each period, and then stalls
# until the next. Where the replicas of a node want more cores than it has, each gets what it wants
# or a part in proportion to its request, whichever is less. Every change on a host therefore sets
# the speed of all of its replicas anew.

const PERIOD = 0.1

@kwdef mutable struct Tenant
    const replica::Int
    const request::Float64
    const quota::Float64 # processor seconds in a period
    period_end::Float64
    used::Float64 = 0.0
    updated::Float64 = 0.0
    wanted::Float64 = 0.0 # cores
    granted::Float64 = 0.0
    departs::Bool = false # whether its next event is a departure
end

"A node, or a replica that has only a limit."
struct Host
    cores::Float64
    tenants::Vector{Tenant}
end

"By replica: its host and its place on that, or nothing."
function find_hosts(network::Network)
    homes = Vector{Union{Tuple{Host, Tenant}, Nothing}}(nothing, length(network.replicas))
    function add_host!(cores::Float64, members::Vector{Int})
        host = Host(cores, Tenant[])
        for r in members
            (; cpu_request, cpu_limit) = network.replicas[r]
            period_end = PERIOD * mod(r * MathConstants.golden, 1) # containers are not in step
            tenant = Tenant(;
                replica = r,
                request = cpu_request,
                quota = cpu_limit * PERIOD,
                period_end,
            )
            homes[r] = (host, last(push!(host.tenants, tenant)))
        end
    end
    foreach(node -> add_host!(node.cores, node.replicas), network.nodes)
    for (r, replica) in enumerate(network.replicas)
        isnothing(homes[r]) && isfinite(replica.cpu_limit) && add_host!(Inf, [r])
    end
    return homes
end

function catch_up!(tenant::Tenant, now::Float64)
    if now >= tenant.period_end
        tenant.period_end += PERIOD * (1 + floor((now - tenant.period_end) / PERIOD))
        tenant.used, tenant.updated = 0.0, tenant.period_end - PERIOD
    end
    tenant.used += tenant.granted * (now - tenant.updated)
    tenant.updated = now
end

function share_cores!(host::Host)
    level = 0.0 # cores for each unit of request
    for _ in host.tenants
        spare, requests = host.cores, 0.0
        for (; wanted, request) in host.tenants
            wanted <= level * request ? (spare -= wanted) : (requests += request)
        end
        requests > 0 && spare / requests > level || break
        level = spare / requests
    end
    for tenant in host.tenants
        tenant.granted = min(tenant.wanted, level * tenant.request)
    end
end

"When the tenant stalls or may go on, at its present pace."
function next_turn(tenant::Tenant, now::Float64)
    (; quota, used, granted, period_end) = tenant
    isinf(quota) && return Inf
    is_stalled(tenant) && return period_end
    spent = now + (quota - used) / granted
    return spent < period_end ? spent : granted * PERIOD > quota ? period_end : Inf
end

# The margin is above the rounding of a clock that has run for years.
is_stalled(tenant::Tenant) = tenant.used > tenant.quota - 1.0e-6

@noinline function share_out!(host::Host, stations, departures::Tournament, now::Float64)
    for tenant in host.tenants
        station = stations[tenant.replica]
        catch_up!(station, now), catch_up!(tenant, now)
        tenant.wanted = is_stalled(tenant) ? 0.0 : min(station.serving, station.cores)
    end
    share_cores!(host)
    for tenant in host.tenants
        station = stations[tenant.replica]
        part = tenant.granted > 0 ? tenant.granted / tenant.wanted : 0.0
        station.speed = part * first(speed_now!(station))
        left = max(least_key(station.goals) - station.progress, 0.0)
        departure, turn = part > 0 ? now + left / station.speed : Inf, next_turn(tenant, now)
        tenant.departs = departure <= turn
        reschedule!(departures, tenant.replica, min(departure, turn))
    end
end
