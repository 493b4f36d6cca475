# One replica's queue. The n requests in service share k cores, each at speed min(1, k/n), or
# at what the replica's share law gives.
# `progress` is the work that a request in service all along would have received, so a request
# leaves when progress reaches its goal: the progress at its start, plus its work.
#
# Processor sharing serves everyone. The other disciplines serve ⌈k⌉ and keep the rest waiting. First come,
# first served, a request's goal is known at once: it starts at the goal of whichever core ends first.

"With more, nobody is taken to wait."
const MOST_CORES = 100_000

@kwdef mutable struct Station
    const law::Any
    const cores::Float64
    # Of each request in service, and their inverses, for n from 0 on.
    const speeds::Vector{NTuple{2, Float64}} = [(1.0, 1.0)]
    const discipline::Discipline
    const most_served::Int = discipline == SHARING || cores > MOST_CORES ?
        typemax(Int) :
        ceil(Int, cores)
    const pace::Float64 # seconds on a core for one second of work
    const goals::Agenda = Agenda()
    const waiting::Agenda = Agenda() # by work left; for FCFS, the cores by their last goal
    const is_in_order::Bool = discipline == FCFS && most_served <= MOST_CORES
    progress::Float64 = 0.0
    updated::Float64 = 0.0
    speed::Float64 = 1.0
    serving::Int = 0
    present::Int = 0 # here, or waiting for a worker
    present_seconds::Float64 = 0.0
    busy_seconds::Float64 = 0.0
    visits::Int = 0
end

function Station(replica::Replica, cores::Float64, speed::Float64, @nospecialize(law))
    station = Station(; law, cores, replica.discipline, pace = inv(speed))
    foreach(_ -> add!(station.waiting, 0.0, 0), 1:(station.is_in_order ? station.most_served : 0))
    return station
end

"The speed of each request in service, and its inverse."
@inline function speed_now!(station::Station)
    station.serving < length(station.speeds) || add_speed!(station)
    return @inbounds station.speeds[station.serving + 1]
end

@noinline function add_speed!(station::Station)
    (; law, cores, speeds) = station
    stretch = isnothing(law) ?
        max(length(speeds) * inv(cores), 1.0) :
        inv(invokelatest(exact_share, law, length(speeds), cores)::Float64)
    push!(speeds, (inv(stretch), stretch))
end

@inline function catch_up!(station::Station, now::Float64)
    elapsed = now - station.updated
    done = elapsed * station.speed
    station.progress += done
    station.busy_seconds += done * station.serving
    station.present_seconds += elapsed * station.present
    station.updated = now
end

"Set the speed for the requests now in service, and give the time at which this goal is reached."
@inline function next_departure!(station::Station, goal::Float64 = least_key(station.goals))
    station.serving = min(station.goals.size, station.most_served)
    station.speed, stretch = speed_now!(station)
    left = goal - station.progress
    return station.updated + ifelse(left > 0, left, 0.0) * stretch
end

@inline function admit!(station::Station, now, visit::Int, work::Float64)
    catch_up!(station, now)
    station.present += 1
    goal, least = station.progress + work, least_key(station.goals)
    if station.is_in_order
        free, _ = take_least!(station.waiting)
        goal = ifelse(free > station.progress, free + work, goal)
        add!(station.waiting, goal, 0)
    elseif station.goals.size >= station.most_served
        hold!(station, visit, work)
        return next_departure!(station)
    end
    add!(station.goals, goal, visit)
    return next_departure!(station, ifelse(goal < least, goal, least))
end

@noinline function hold!(station::Station, visit::Int, work::Float64)
    if station.discipline == SRPT
        goal, displaced = take_greatest!(station.goals)
        if station.progress + work < goal
            add!(station.goals, station.progress + work, visit)
            visit, work = displaced, goal - station.progress
        else
            add!(station.goals, goal, displaced)
        end
    end
    add!(station.waiting, work, visit)
end

"Take out the visit that is done."
@inline function discharge!(station::Station, now::Float64)
    catch_up!(station, now)
    station.present -= 1
    _, visit = take_least!(station.goals)
    !station.is_in_order && station.waiting.size > 0 && @noinline serve_next!(station)
    return visit
end

function serve_next!(station::Station)
    work, next = take_least!(station.waiting)
    add!(station.goals, station.progress + work, next)
end
