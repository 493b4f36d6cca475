# A web tier and a database with closed-loop clients. Times are seconds, and memory megabytes.
#
# A request takes a thread, visits three processor-sharing stations, and then keeps the thread while
# the connection is kept alive. Mean-value analysis gives the throughput x(n) with n threads taken.
# The clients that hold or want a thread are then a birth-death chain with the deaths x(min(n, threads)).
# That is exact while no one waits for a thread.

"The demands are those of one core, or of the whole disk."
Base.@kwdef struct Application
    think::Float64 = 7
    web_demand::Float64 = 0.01
    database_demand::Float64 = 0.015
    disk_demand::Float64 = 0.03
    cache_scale::Float64 = 512
    thread_memory::Float64 = 4
    base_memory::Float64 = 256
    sla::Float64 = 1
end

"`mix` multiplies the three demands."
struct Clients
    count::Int
    mix::NTuple{3, Float64}
end

"`cores` and `memory` are the web tier's and the database's, and `io` is the database's share."
struct Tiers
    cores::NTuple{2, Float64}
    memory::NTuple{2, Float64}
    io::Float64
    threads::Int
    keep_alive::Float64
    cache::Float64
end

const MOST_SAVED, LONGEST_KEEP_ALIVE, SWAP_PENALTY = 0.3, 21, 10

memory_use(app::Application, own::Tiers) = app.base_memory .+
    (app.thread_memory * own.threads, own.cache)
swapping(app::Application, own::Tiers) = max.(memory_use(app, own) ./ own.memory .- 1, 0.0)

"The chance that a client's next request finds its connection alive."
reuse(app::Application, keep_alive::Real) = 1 - exp(-keep_alive / app.think)
web_work(app::Application, clients::Clients, keep_alive::Real) = app.web_demand *
    clients.mix[1] *
    (1 - MOST_SAVED * min(reuse(app, keep_alive) / reuse(app, LONGEST_KEEP_ALIVE), 1))
database_work(app::Application, clients::Clients) = app.database_demand * clients.mix[2]
disk_work(app::Application, clients::Clients, cache::Real) = app.disk_demand *
    clients.mix[3] *
    exp(-cache / app.cache_scale)

function station_demands(app::Application, clients::Clients, own::Tiers)
    web, database = 1 .+ SWAP_PENALTY .* swapping(app, own)
    return (
        web * web_work(app, clients, own.keep_alive) / own.cores[1],
        database * database_work(app, clients) / own.cores[2],
        database * disk_work(app, clients, own.cache) / own.io,
    )
end

"A thread is `held` for that part of the think time."
function closed_throughput(
    demands::NTuple{3, Float64},
    clients::Int,
    threads::Int,
    think::Float64,
    held::Float64,
)
    queues, pace, weight, total, served = (0.0, 0.0, 0.0), 0.0, 1.0, 1.0, 0.0
    outside = inv(think - held)
    for n in 1:clients
        if n <= threads
            times = demands .* (1 .+ queues)
            pace = (held + sum(times)) / n
            queues = times .* inv(pace)
        end
        births = weight * (clients - n + 1) * outside
        weight, served = births * pace, served + births
        total += weight
        total > 1.0e200 && ((weight, total, served) = (weight, total, served) .* 1.0e-200)
    end
    return served / total
end

function throughput(app::Application, clients::Clients, own::Tiers)
    held = app.think * min(reuse(app, own.keep_alive), 1 - 1.0e-9)
    return closed_throughput(
        station_demands(app, clients, own),
        clients.count,
        own.threads,
        app.think,
        held,
    )
end

response_time(app::Application, clients::Clients, served::Float64) = max(
    clients.count / served - app.think,
    0.0,
)
sla_yield(app::Application, response::Float64) = response <= app.sla ?
    1.0 :
    exp(1 - response / app.sla)
