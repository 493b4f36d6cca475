# Entry points of the simulator.

"`roots` and `calls` are rows, of a source and a visit and of the fields of a `RecordedCall`."
function create_simulator(handle, roots, first_rank, ranks, first_call, calls)
    network, by_source, recorded = OBJECTS[handle]::Network, Vector{Int}[], RecordedCall[]
    for _ in 1:(length(network.entries) + length(network.background))
        push!(by_source, Int[])
    end
    for i in 1:2:length(roots)
        push!(by_source[roots[i]], roots[i + 1])
    end
    for i in 1:4:length(calls)
        push!(recorded, RecordedCall(Int(calls[i]), Int(calls[i + 1]), calls[i + 2], calls[i + 3]))
    end
    replay = Replay(by_source, copy(first_rank), copy(ranks), copy(first_call), recorded)
    return keep(Simulator(network, replay))
end

"""
Sliced work: a run for each seed and row of `settings`. `plan` is the warm-up, the duration,
the attempts that may be abandoned, the clients and their thinking time, and the handle of a log for
the first run's spans, or 0. Each run fills its row of the last five buffers; that of `means` holds
its `Averages`. The result is 1 if a run ran away.
"""
function start_runs(
    handle,
    settings,
    seeds,
    plan,
    times,
    rates,
    gaps,
    arrivals,
    latencies,
    entries,
    failed,
    means,
)
    simulator, traffic = OBJECTS[handle]::Simulator,
        Traffic(times, rates, gaps, Int(plan[4]), plan[5])
    width, requests = length(settings) ÷ length(seeds), length(latencies) ÷ length(seeds)
    log = plan[6] == 0 ? Float64[] : OBJECTS[Int(plan[6])]::Vector{Float64}
    has_run_away = Threads.Atomic{Bool}(false)
    function run_one(number::Int)
        has_run_away[] && return
        setting = unpack_setting(simulator.network, settings[(number - 1) * width .+ (1:width)])
        record = Record(;
            warmup = Int(plan[1]),
            duration = plan[2],
            requests,
            arrivals,
            latencies,
            entries,
            failed,
            most_abandoned = plan[3],
            before = (number - 1) * requests,
        )
        spans = number == 1 && plan[6] > 0 ? log : nothing
        result = unless_runaway(
            () -> complete!(Run(simulator, setting, traffic, record, spans, seeds[number])),
        )
        isnothing(result) ? (has_run_away[] = true) : store_averages!(means, number - 1, result)
        return
    end
    return keep(Sliced(() -> (each_on_threads(run_one, length(seeds)); Int(has_run_away[]))))
end

function store_averages!(means::Vector{Float64}, before::Int, result::Averages)
    (; requests, seconds, in_transit, timeouts, has_tipped) = result
    (; in_flight, busy_cores, rate, busy_slots, waiting, growth, critical) = result
    row = Float64[requests, seconds, in_transit, timeouts, has_tipped]
    for column in (in_flight, busy_cores, rate, busy_slots, waiting, growth, critical)
        append!(row, column)
    end
    copyto!(means, before * length(row) + 1, row, 1, length(row))
end

create_log(_) = keep(Float64[])

"Copy the log, if it fits exactly. Returns how many values it has."
function read_log(handle, result)
    log = OBJECTS[handle]::Vector{Float64}
    length(result) == length(log) && deliver!(result, log)
    return length(log)
end
