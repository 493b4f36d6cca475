# One replica's queue. The n requests in service share k cores, each at speed min(1, k/n), or
# at what the replica's share law gives.
# `progress` is the work that a request in service all along would have received, so a request
# leaves when progress reaches its goal: the progress at its start, plus its work.
#
# Processor sharing serves everyone. The other disciplines serve ⌈k⌉ and keep the rest waiting.

@kwdef mutable struct Station
    const law::Any
    const cores::Float64
    const per_core::Float64 = inv(cores)
    # By its law, and their inverses, for n from 0 on.
    const speeds::Vector{NTuple{2, Float64}} = [(1.0, 1.0)]
    const discipline::Discipline
    const most_served::Int = discipline == SHARING || cores > 1.0e9 ?
        typemax(Int) :
        ceil(Int, cores)
    const pace::Float64          # seconds on a core for one second of work
    const served::Heap = Heap()  # by goal
    const waiting::Heap = Heap() # by arrival time for FCFS, else by work left
    progress::Float64 = 0.0
    updated::Float64 = 0.0
    speed::Float64 = 1.0
    present::Int = 0 # in either heap, or waiting for a worker
    present_seconds::Float64 = 0.0
    busy_seconds::Float64 = 0.0
    visits::Int = 0
end

function Station(replica::Replica, cores::Float64, speed::Float64, @nospecialize(law))
    return Station(; law, cores, replica.discipline, pace = inv(speed))
end

"The speed of each request in service, and its inverse."
@inline function speed_now!(station::Station)
    n = station.served.size
    if isnothing(station.law)
        stretch = max(n * station.per_core, 1.0)
        return inv(stretch), stretch
    end
    n < length(station.speeds) || add_speed!(station)
    return @inbounds station.speeds[n + 1]
end

@noinline function add_speed!(station::Station)
    (; law, cores, speeds) = station
    stretch = inv(invokelatest(exact_share, law, length(speeds), cores)::Float64)
    push!(speeds, (inv(stretch), stretch))
end

@inline function catch_up!(station::Station, now::Float64)
    elapsed = now - station.updated
    done = elapsed * station.speed
    station.progress += done
    station.busy_seconds += done * station.served.size
    station.present_seconds += elapsed * station.present
    station.updated = now
end

"Set the speed for the requests now in service, and give the time at which the next one leaves."
@inline function next_departure!(station::Station)
    station.speed, stretch = speed_now!(station)
    left = least_key(station.served) - station.progress
    return station.updated + ifelse(left > 0, left, 0.0) * stretch
end

"`work_left` is by visit, and holds the work of those that wait."
@inline function admit!(station::Station, now, visit::Int, work::Float64, work_left)
    catch_up!(station, now)
    station.present += 1
    if station.served.size < station.most_served
        add!(station.served, station.progress + work, visit)
    else
        hold!(station, visit, work, work_left)
    end
    return next_departure!(station)
end

@noinline function hold!(station::Station, visit::Int, work::Float64, work_left::Vector{Float64})
    if station.discipline == SRPT
        items, longest = station.served.items, 1
        for i in 2:station.served.size
            items[i][1] >= items[longest][1] && (longest = i)
        end
        goal, displaced = items[longest]
        if station.progress + work < goal
            # The last of the largest keys is a leaf, so a smaller one there can only move up.
            lift!(items, longest, station.progress + work, visit)
            visit, work = displaced, goal - station.progress
        end
    end
    work_left[visit] = work
    add!(station.waiting, station.discipline == FCFS ? station.updated : work, visit)
end

"Take out the visit that is done."
@inline function discharge!(station::Station, now::Float64, work_left::Vector{Float64})
    catch_up!(station, now)
    station.present -= 1
    _, visit = take_least!(station.served)
    if station.waiting.size > 0
        _, next = take_least!(station.waiting)
        add!(station.served, station.progress + work_left[next], next)
    end
    return visit
end
