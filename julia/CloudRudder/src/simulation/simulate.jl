"""
    simulate(network, setting = Setting(network); requests = 100_000, warmup, seed = 0, traffic)

Run the model request by request. It gives the `arrivals`, `latencies` and `entries` of the measured
requests and whether they `failed`; by replica the mean `in_flight`, `busy_cores` and `rate`; and by
`network.semaphores` the mean `busy_slots`. In place of the network it takes a [`Simulator`](@ref).
Runs are independent, so they may go on several threads.
"""
function simulate(
    simulator::Simulator,
    setting::Setting{Float64} = Setting(simulator.network);
    requests::Int = 100_000,
    warmup::Int = requests ÷ 20,
    seed::Int = 0,
    traffic::Traffic = Traffic(),
)
    (; arrivals, latencies, entries) = record = Record(; warmup, requests)
    means = complete!(Run(simulator, setting, traffic, record, nothing, seed))
    foreach(column -> resize!(column, means.requests), (arrivals, latencies, entries))
    (; seconds, in_flight, in_transit, busy_cores, rate, busy_slots) = means
    by_request = (; arrivals, latencies, entries, failed = record.failed[1:means.requests] .== 1)
    return (; by_request..., seconds, in_flight, in_transit, busy_cores, rate, busy_slots)
end

simulate(network::Network, setting...; options...) = simulate(
    Simulator(network),
    setting...;
    options...,
)
