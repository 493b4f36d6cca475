# The temperature outdoors, second by second: recorded, or made up as
#
#     mean + swing cos(2π (t - 15 h)/24 h) + drift
#
# where the drift is a Gaussian process with the given deviation, which forgets in two days.

const HOUR, DAY = 3600, 86_400

"A recording has rising `times` from 0, and goes round. A `start` below 0 is drawn for each episode."
Base.@kwdef struct Weather
    mean::Float64 = 19
    swing::Float64 = 4
    deviation::Float64 = 2.5
    times::Vector{Float64} = Float64[]
    temperatures::Vector{Float64} = Float64[]
    start::Float64 = -1
end

"The recording, or the drift, is linear between two moments."
mutable struct Outdoors
    time::Float64
    from::Tuple{Float64, Float64} # a time and a value
    to::Tuple{Float64, Float64}
    temperature::Float64
end

is_recorded(weather::Weather) = !isempty(weather.times)
period(weather::Weather) = is_recorded(weather) ? last(weather.times) + HOUR : Float64(DAY)

function Outdoors(weather::Weather, random::Stream)
    drawn = floor(uniform!(random) * period(weather))
    time = weather.start < 0 ? drawn : weather.start
    now = (time, weather.deviation * randn(random))
    return pass!(Outdoors(time, now, now, 0), weather, 0, random)
end

function pass!(outdoors::Outdoors, weather::Weather, seconds::Real, random::Stream)
    time = outdoors.time += seconds
    while time >= first(outdoors.to)
        outdoors.from, outdoors.to = next_stretch(outdoors, weather, random)
    end
    (began, before), (ends, after) = outdoors.from, outdoors.to
    daily = is_recorded(weather) ?
        0.0 :
        weather.mean + weather.swing * cospi(2(time - 15HOUR) / DAY)
    outdoors.temperature = daily + before + (time - began) / (ends - began) * (after - before)
    return outdoors
end

function next_stretch(outdoors::Outdoors, weather::Weather, random::Stream)
    if !is_recorded(weather)
        (time, drift), kept = outdoors.to, exp(-HOUR / 2DAY)
        news = weather.deviation * sqrt(1 - kept^2) * randn(random)
        return outdoors.to, (time + HOUR, kept * drift + news)
    end
    (; times, temperatures), within = weather, mod(outdoors.time, period(weather))
    row, lap = searchsortedlast(times, within), outdoors.time - within
    next = (lap + get(times, row + 1, period(weather)), temperatures[mod1(row + 1, end)])
    return (lap + times[row], temperatures[row]), next
end

"Evenly spaced quantiles of what episodes of so many seconds meet."
function typical_temperatures(weather::Weather, seconds::Int, count::Int)
    random, met = Stream(0), Float64[]
    for _ in 1:400
        outdoors, stride = Outdoors(weather, random), min(seconds, 365DAY) / 48
        append!(met, pass!(outdoors, weather, stride, random).temperature for _ in 1:48)
    end
    return sort!(met)[round.(Int, ((1:count) .- 0.5) / count * length(met))]
end
