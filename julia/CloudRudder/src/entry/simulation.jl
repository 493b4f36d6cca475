# Entry points of the simulator.

"A simulator, and the spans of its latest run that logged any."
struct Session
    simulator::Simulator
    spans::Vector{Float64}
end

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
    return keep(Session(Simulator(network, replay), Float64[]))
end

"""
One run for each seed and row of `settings`, on several threads if allowed. `plan` is the warm-up,
the duration, whether to use threads, whether to log the first run's spans, the attempts that may be
abandoned, and the clients and their thinking time. Each run fills its row of the last five buffers;
that of `means` holds its `Averages`. Returns how many values the spans have, or 1 if a run was
given up as a `Runaway`.
"""
function simulate_runs(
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
    (; simulator, spans) = OBJECTS[handle]::Session
    runs, traffic = length(seeds), Traffic(times, rates, gaps, Int(plan[6]), plan[7])
    width, requests = length(settings) ÷ runs, length(latencies) ÷ runs
    taken, runaway = Threads.Atomic{Int}(0), Threads.Atomic{Int}(0)
    empty!(spans)
    function work()
        while (before = Threads.atomic_add!(taken, 1)) < runs
            row = (before * width + 1):((before + 1) * width)
            setting = unpack_setting(simulator.network, settings[row])
            record = Record(;
                warmup = Int(plan[1]),
                duration = plan[2],
                requests,
                arrivals,
                latencies,
                entries,
                failed,
                most_abandoned = plan[5],
                before = before * requests,
            )
            log = before == 0 && plan[4] == 1 ? spans : nothing
            try
                run = Run(simulator, setting, traffic, record, log, seeds[before + 1])
                store_averages!(means, before, complete!(run))
            catch exception
                exception isa Runaway || rethrow()
                runaway[], taken[] = 1, runs
            end
        end
    end
    plan[3] == 1 && runs > 1 ? on_threads(work, min(runs, Threads.nthreads(:default))) : work()
    return runaway[] == 1 ? 1 : length(spans)
end

"Without Julia's signal handlers, the first collection on several threads would crash."
thread_count(_) = Base.JLOptions().handle_signals == 1 ? Threads.nthreads(:default) : 1

"Run `work` this many times at once. All have ended when it returns or throws."
function on_threads(work::F, count::Int) where {F}
    # They write into the caller's buffers, so none may outlive a failure of another.
    @sync for _ in 1:count
        Threads.@spawn work()
    end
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

function take_spans(handle, result)
    (; spans) = OBJECTS[handle]::Session
    deliver!(result, spans)
    sizehint!(empty!(spans), 0)
    return 0
end
