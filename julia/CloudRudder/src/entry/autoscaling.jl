# Entry points of autoscaling.

"The target, the least and most pods, whether `behavior` is absent, and then each direction."
function unpack_hpa(packed::Vector{Float64})
    rest = packed[5:end]
    function direction()
        window, tolerance, selection, count = (popfirst!(rest) for _ in 1:4)
        limits = StepLimit[
            StepLimit(popfirst!(rest) == 1, Int(popfirst!(rest)), popfirst!(rest))
            for _ in 1:Int(count)
        ]
        return Direction(window, tolerance, Selection(Int(selection)), limits)
    end
    behavior = Behavior(direction(), direction(), packed[4] == 1)
    return Hpa(; target = Int(packed[1]), least = Int(packed[2]), most = Int(packed[3]), behavior)
end

"One HPA's counts for `rows` of the time, the current count, the fields of a `Sample` and a floor."
function decide_counts(_, packed, rows, counts)
    hpa = unpack_hpa(packed)
    for i in eachindex(counts)
        now, current, used, measured, unready, unmeasured, floor = rows[(7i - 6):7i]
        sample = Sample(used, Int(measured), Int(unready), Int(unmeasured))
        counts[i] = decide!(hpa, now, Int(current), sample; floor = Int(floor))
    end
    return 0
end

"""
Replay a Deployment, and keep its `Scaling`. `numbers` are its fields and the power. `counts` gets
the mean and the most of the pods that exist.
"""
function replay_deployment(_, numbers, packed, rates, floors, noise, figures, counts)
    request, usable, idle, work, variation, imbalance, startup, lag, power = numbers
    one = Deployment(request, usable, idle, work, variation, imbalance, Int(startup), Int(lag))
    scaling = Scaling(one, unpack_hpa(packed), copy(floors), first(rates))
    deliver!(
        figures,
        vec(replay!(zeros(3, length(figures) ÷ 3), scaling, rates, noise, Int(power))),
    )
    deliver!(counts, [sum(scaling.exist) / length(rates), maximum(scaling.exist)])
    return keep(scaling)
end

"By tick, the pods that exist, and then those that are ready."
function replayed_pods(handle, counts)
    (; exist, ready) = OBJECTS[handle]::Scaling
    copyto!(counts, [exist; ready])
    return 0
end

"""
Sliced work that simulates stretches. `most_abandoned` is the attempts that may be abandoned.
`pods` is rows of a group and a replica, and `shares` and the handles of `replays` are by
group. A row of `stretches` is the first tick, the ticks of warm-up, the ticks in all, the seconds of
each and the seed. `query` is pairs of an entry and a level. A row of `results` gets whether the run
tipped over, the figures, and by group the mean requests present and their rate. That of a run which
ran away is left as it was.
"""
function start_stretches(
    handle,
    packed,
    most_abandoned,
    pods,
    shares,
    replays,
    stretches,
    rates,
    gaps,
    query,
    results,
)
    simulator = OBJECTS[handle]::Simulator
    setting, groups = unpack_setting(simulator.network, packed), PodGroup[]
    for (g, share) in enumerate(shares)
        replicas = Int[pods[i + 1] for i in 1:2:length(pods) if pods[i] == g]
        service = findfirst(own -> first(replicas) in own, simulator.network.services)::Int
        push!(groups, PodGroup(service, replicas, share, OBJECTS[replays[g]]::Scaling))
    end
    function run_one(number::Int)
        first, warmup, size, seconds, seed = stretches[(5number - 4):(5number)]
        stretch = Stretch(Int(first):Int(first + size - 1), Int(warmup), seconds, Int(seed))
        unless_runaway() do
            found = run_stretch(
                simulator,
                setting,
                groups,
                stretch,
                rates,
                gaps,
                only(most_abandoned),
            )
            row = stretch_row(found, groups, query)
            copyto!(results, (number - 1) * length(row) + 1, row)
        end
    end
    return keep(Sliced(() -> (each_on_threads(run_one, length(stretches) ÷ 5); 0)))
end

function stretch_row((; record, measured, means, has_tipped), groups::Vector{PodGroup}, query)
    row = Float64[has_tipped]
    for i in 1:2:length(query)
        push!(row, has_tipped ? Inf : stretch_figure(record, measured, Int(query[i]), query[i + 1]))
    end
    for column in (means.in_flight, means.rate), group in groups
        push!(row, sum(column[group.replicas]))
    end
    return row
end

"`query` is an entry, a level and the number of requests. `stretches` has a row for each replica."
function time_slowed(handle, packed, stretches, query, figures)
    simulator = OBJECTS[handle]::Simulator
    setting, sets = unpack_setting(simulator.network, packed), length(figures)
    slowed = Slowed(simulator, setting, reshape(copy(stretches), sets, :), Stream(1))
    return deliver!(figures, slowed_figures(slowed, Int(query[1]), query[2], Int(query[3])))
end
