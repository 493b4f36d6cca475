# A network at a setting as the tables that `reading.jl` reads.

"Lists each time once, with its samples after those of the one before."
struct TimeList
    numbers::IdDict{Coxian, Int}
    tables::Vector{Table}
    samples::Vector{Float64}
end

function time_number!(times::TimeList, time::Coxian)
    return get!(times.numbers, time) do
        first, last = length(times.samples) + 1, length(append!(times.samples, time.samples))
        return length(push!(times.tables, table_of(; time.rates, time.advance, first, last)))
    end
end

table_of(; fields...) = Table(String(key) => value for (key, value) in fields)

slots_table(slots::Slots; more...) = table_of(; slots.size, slots.queue, more...)
slots_tables(named::NamedSlots) = Table[slots_table(slots; peer) for (peer, slots) in named]

function with_policy(holder::Table, policy::CallPolicy)
    policy == CallPolicy() && return holder
    (; timeout, attempts, pause, cancels, optional) = policy
    return push!(holder, "policy" => table_of(; timeout, attempts, pause, cancels, optional))
end

function call_table(call::Call, ::TimeList)
    return with_policy(table_of(; peer = call.service, call.endpoint, call.counts), call.policy)
end

function call_table(wait::Wait, times::TimeList)
    delay = time_number!(times, wait.delay)
    return with_policy(table_of(; wait.peer, delay, wait.counts), wait.policy)
end

function step_table(step, service::Service, times::TimeList)
    if step isa Compute
        on(name) = time_number!(times, step.work isa Coxian ? step.work : step.work[name])
        return table_of(; work = Table(one.name => on(one.name) for one in service.replicas))
    end
    mode = step isa Parallel ? "parallel" : step isa Async ? "async" : "sequential"
    calls = Table[call_table(call, times) for call in (mode == "sequential" ? [step] : step.calls)]
    is_bounded = step isa Parallel && step.at_once < typemax(Int)
    return is_bounded ? table_of(; mode, calls, step.at_once) : table_of(; mode, calls)
end

function replica_table(replica::Replica, setting::Setting, r::Int)
    return table_of(;
        replica.name,
        cores = setting.cores[r],
        smoothing = setting.smoothing[r],
        weight = setting.weights[r],
        speed = setting.speed[r],
        discipline = DISCIPLINE_NAMES[Int(replica.discipline) + 1],
        workers = slots_table(replica.workers),
        connections = slots_tables(replica.connections),
        replica.cpu_limit,
        replica.cpu_request,
        replica.node,
    )
end

function service_table(service::Service, positions, setting::Setting, times::TimeList)
    (; rule, choices, per_caller, pools, between_pools) = service.balancer
    rule, between_pools = (RULE_NAMES[Int(one) + 1] for one in (rule, between_pools))
    steps(endpoint) = Table[step_table(step, service, times) for step in endpoint.steps]
    return table_of(;
        service.name,
        replicas = map((one, r) -> replica_table(one, setting, r), service.replicas, positions),
        endpoints = [table_of(; one.name, steps = steps(one)) for one in service.endpoints],
        balancer = table_of(; rule, choices, per_caller, pools, between_pools),
    )
end

function arrival_table(arrival::Arrival, factor::Float64)
    (; service, endpoint, rate, background, policy) = arrival
    return with_policy(
        table_of(; peer = service, endpoint, rate = factor * rate, background),
        policy,
    )
end

function network_tables(network::Network, setting::Setting{Float64})
    (; services, arrivals, links, dependencies, nodes) = network.description
    times = TimeList(IdDict(), [], [])
    return table_of(;
        services = map(
            (one, own) -> service_table(one, own, setting, times),
            services,
            network.services,
        ),
        arrivals = [arrival_table(one, setting.rate / network.rate) for one in arrivals],
        links = Table[
            table_of(; one.from, one.to, delay = time_number!(times, one.delay))
            for one in links
        ],
        dependencies = slots_tables(dependencies),
        nodes = Table[table_of(; name, cores) for (name, cores) in nodes],
        times = times.tables,
        times.samples,
    )
end
