# Stretches of a replayed load in the simulator, with pods that come and go.

"Pods that scale together: their replicas in the order in which they start, and their traffic."
struct PodGroup
    service::Int
    replicas::Vector{Int}
    share::Float64
    replayed::Scaling
end

"""
Ticks of a replay, of which the first `warmup` are not measured. With `seconds` for each that are
fewer than the HPA's period, pods come and go as they did in the replay. Otherwise each HPA acts on
what its simulated pods use.
"""
struct Stretch
    ticks::UnitRange{Int}
    warmup::Int
    seconds::Float64
    seed::Int
end

"A pod that goes still answers the requests that it has."
function run_stretch(
    simulator::Simulator,
    given::Setting{Float64},
    groups::Vector{PodGroup},
    (; ticks, warmup, seconds, seed)::Stretch,
    all_rates::Vector{Float64},
    gaps::Vector{Float64},
    most_abandoned::Float64,
)
    setting, rates = unpack_setting(simulator.network, pack(given)), all_rates[ticks]
    record = Record(; requests = ceil(Int, 2seconds * sum(rates) + 1000), most_abandoned)
    traffic = Traffic(; times = collect(seconds .* (eachindex(rates) .- 1)), rates, gaps)
    run = Run(simulator, setting, traffic, record, nothing, seed)
    scalings = [resumed(one.replayed, ticks, length(one.replicas)) for one in groups]
    ready, busy, began, unmeasured = zeros(Int, length(groups)), zeros(length(groups)), 0.0, 0
    for (step, tick) in enumerate(ticks)
        now = seconds * (step - 1)
        step == warmup + 1 && ((began, unmeasured) = (start_measuring!(run, now), run.requests))
        for (g, (group, (scaling, skipped))) in enumerate(zip(groups, scalings))
            count = seconds < HPA_PERIOD ?
                group.replayed.ready[tick] :
                scale!(scaling, tick - skipped)
            count = min(count, length(group.replicas))
            count == ready[g] || send_to_first!(run, setting, group, count)
            ready[g], busy[g] = count, busy_seconds(run, group, count, now)
        end
        run_until!(run, record.requests, now + seconds)
        for (g, (scaling, skipped)) in enumerate(scalings)
            used = busy_seconds(run, groups[g], ready[g], now + seconds) - busy[g]
            note_use!(scaling, tick - skipped, used / (seconds * ready[g]))
        end
    end
    means, measured = averages(run, began, seconds * length(ticks)), (unmeasured + 1):run.requests
    # The last requests must meet later ones too, or they would be too fast.
    run_until!(run, record.requests, seconds * (length(ticks) + 0.25))
    stop_arrivals!(run)
    run_until!(run, 0, Inf)
    return (; record, measured, means, run.has_tipped)
end

function send_to_first!(run::Run, setting::Setting{Float64}, group::PodGroup, count::Int)
    for (place, replica) in enumerate(group.replicas)
        setting.weights[replica] = place <= count ? group.share / count : 0.0
    end
    reweigh!(run, group.service, setting)
end

function busy_seconds(run::Run, group::PodGroup, count::Int, now::Float64)
    return sum(place -> busy_seconds(run.stations[group.replicas[place]], now), 1:count)
end

"""
A figure of the measured requests to `entry`, or to all for 0: the percentile at `level` with the
failed ones last, or their mean for a level of 0.
"""
function stretch_figure(record::Record, measured::UnitRange{Int}, entry::Int, level::Float64)
    times, failed = Float64[], 0
    for row in measured
        entry == 0 || record.entries[row] == entry || continue
        record.failed[row] == 1 ? (failed += 1) : push!(times, record.latencies[row])
    end
    (count = length(times) + failed) == 0 && return NaN
    level == 0 && return isempty(times) ? Inf : sum(times) / length(times)
    rank = ceil(Int, level * count - 1.0e-9)
    return rank > length(times) ? Inf : partialsort!(times, rank)
end
