# Jobs on servers, for both data centres. Each adds the same load for the same time.

"In watts and seconds. One arrives in a step with the `chance`."
Base.@kwdef struct ServerJobs
    load::Float64 = 20
    duration::Int = 400
    chance::Float64 = 1
    idle_load::Float64 = 50
    max_load::Float64 = 400
end

mutable struct Placements
    const servers::Vector{Int32} # of the job that began in each of the last steps, or 0
    const counts::Vector{Int32}  # of jobs on each server
    position::Int
    is_waiting::Bool
    arrived::Int
    dropped::Int
end

function Placements(jobs::ServerJobs, servers::Int, random::Stream)
    is_waiting = uniform!(random) < jobs.chance
    return Placements(zeros(Int32, jobs.duration), zeros(Int32, servers), 1, is_waiting, 0, 0)
end

function least_loaded((; counts)::Placements)
    fewest = typemax(Int32)
    @simd for count in counts
        fewest = min(fewest, count)
    end
    return findfirst(==(fewest), counts)::Int
end

"Put any waiting job on the server, and then end the oldest. Gives whether a job was dropped."
function place!(
    own::Placements,
    loads::Vector{Float64},
    jobs::ServerJobs,
    server::Int,
    random::Stream,
)
    is_placed = own.is_waiting && loads[server] + jobs.load <= jobs.max_load
    is_dropped, ending = own.is_waiting && !is_placed, own.servers[own.position]
    is_placed && (loads[server] = jobs.idle_load + jobs.load * (own.counts[server] += 1))
    ending > 0 && (loads[ending] = jobs.idle_load + jobs.load * (own.counts[ending] -= 1))
    own.servers[own.position] = is_placed * server
    own.position = mod1(own.position + 1, jobs.duration)
    own.arrived += own.is_waiting
    own.dropped += is_dropped
    own.is_waiting = uniform!(random) < jobs.chance
    return is_dropped
end

"The mean load of a server, where few jobs are dropped."
function mean_load(jobs::ServerJobs, servers::Int)
    return min(jobs.idle_load + jobs.load * jobs.duration * jobs.chance / servers, jobs.max_load)
end

# Observations and actions are on a scale on which a range's ends are -1 and 1.

const OUTLET_RANGE, SUPPLY_RANGE = (15.0, 85.0), (18.0, 27.0)

@inline centred(x, (low, high)) = clamp((x - low) * (2 / (high - low)) - 1, -FARTHEST, FARTHEST)
@inline stretched(x, (low, high)) = low + (x + 1) / 2 * (high - low)
@inline as_action(x, range) = clamp(centred(x, range), -1, 1)

"Writes every outlet temperature and then every load."
function observe_servers!(out, (; outlet, load)::Servers, jobs::ServerJobs)
    count = length(load)
    @inbounds @simd ivdep for i in 1:count
        out[i] = centred(outlet[i], OUTLET_RANGE)
        out[count + i] = centred(load[i], (jobs.idle_load, jobs.max_load))
    end
end

"From blue at 18 °C through amber to red, which is at the `limit` and over."
function heat_colour(temperature, limit)
    temperature > limit && return RED
    part = clamp((temperature - 18) / max(limit - 18, 1), 0, 1)
    channels = round.(Int, (0x00, 0x72, 0xb2) .* (1 - part) .+ (0xe6, 0x9f, 0x00) .* part)
    return "#" * join(string.(channels; base = 16, pad = 2))
end
