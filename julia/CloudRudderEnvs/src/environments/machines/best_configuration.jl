# The optimum of a host, by exhaustive search with bounds. It leaves out configurations that swap or
# that ask for more than the host has, and stops within `SEARCH_TOLERANCE` of the best throughput.
#
# A budget is an application's levels of cores, memory and disk. Its throughput is at most
#
#     min(clients / (think + R), 1 / the largest demand, threads / (held + D))
#
# where D is the sum of the demands, and R = D + (clients - 1) D² / 3(think + D) is the least response.

const SEARCH_TOLERANCE = 1.005

"The web tier's levels of memory for so many levels of threads, and the cache that the rest holds."
function memory_split(env::VmTuning, memory::Int, threads::Int)
    (; base_memory, thread_memory) = env.app
    web = max(ceil(Int, (base_memory + thread_memory * THREAD_STEP * threads) / MEMORY_STEP), 1)
    return web, min(floor(Int, memory - web - base_memory / MEMORY_STEP), top_level(env, KNOBS))
end

"What each level of keep-alive and of cache leaves to do, for these clients."
struct Works
    clients::Clients
    web::Vector{Float64}
    held::Vector{Float64}
    database::Float64
    disk::Vector{Float64}
end

function Works(env::VmTuning, clients::Clients)
    (; app), times = env, keep_alive_at.(1:KEEP_ALIVE_LEVELS)
    disk = [disk_work(app, clients, MEMORY_STEP * level) for level in 1:top_level(env, KNOBS)]
    held = [app.think * min(reuse(app, one), 1 - 1.0e-9) for one in times]
    return Works(
        clients,
        [web_work(app, clients, one) for one in times],
        held,
        database_work(app, clients),
        disk,
    )
end

@inline function most_served(
    env::VmTuning,
    works::Works,
    threads::Int,
    keep::Int,
    total::Float64,
    largest::Float64,
)
    (; count), (; think) = works.clients, env.app
    return @fastmath min(
        count / (think + total + (count - 1) * total^2 / 3(think + total)),
        inv(largest),
        THREAD_STEP * threads / (works.held[keep] + total),
    )
end

"With the cores split at will."
function budget_bound(env::VmTuning, works::Works, (cores, memory, io)::NTuple{3, Int})
    most, speed = 0.0, inv(CORE_STEP * cores)
    for threads in 1:THREAD_LEVELS
        (cache = last(memory_split(env, memory, threads))) < 1 && break
        disk = works.disk[cache] * IO_STEPS / io
        for (keep, web) in enumerate(works.web)
            both = (web + works.database) * speed
            total = both + 2speed * sqrt(web * works.database) + disk
            most = max(most, most_served(env, works, threads, keep, total, max(both, disk)))
        end
    end
    return most
end

"The throughput if it is over `least`, and the levels of the two machines and of the application."
function best_within(
    env::VmTuning,
    works::Works,
    (cores, memory, io)::NTuple{3, Int},
    least::Float64,
)
    best, levels = least, (1, 1, 1, 1, 1, 1, 1, 1, 1)
    for threads in 1:THREAD_LEVELS, keep in 1:KEEP_ALIVE_LEVELS, own in 1:(cores - 1)
        web, cache = memory_split(env, memory, threads)
        cache < 1 && continue
        demands = (
            works.web[keep] / (CORE_STEP * own),
            works.database / (CORE_STEP * (cores - own)),
            works.disk[cache] * IO_STEPS / io,
        )
        most_served(env, works, threads, keep, sum(demands), maximum(demands)) >
            SEARCH_TOLERANCE * best ||
            continue
        served = closed_throughput(
            demands,
            works.clients.count,
            THREAD_STEP * threads,
            env.app.think,
            works.held[keep],
        )
        served > best &&
            (
                (best, levels) = (
                    served,
                    (own, web, 1, cores - own, memory - web, io, threads, keep, cache),
                )
            )
    end
    return best, levels
end

"The highest throughput up to `most` at which `is_enough` is still false."
function least_needed(is_enough::F, most::Float64) where {F}
    least = 1.0e-9
    for _ in 1:12
        middle = (least + most) / 2
        is_enough(middle) ? (most = middle) : (least = middle)
    end
    return least
end

function best_levels(env::VmTuning, clients::Vector{Clients})
    cores, memory, io = host_levels(env) .- (0, 0, APPLICATIONS) # a web tier needs no disk
    works, worth = [Works(env, one) for one in clients],
        served -> true_performance(env, clients, served)
    splits = [
        ((c, m, d), (cores - c, memory - m, io - d))
        for c in 2:(cores - 2)
        for m in 2:(memory - 2)
        for d in 1:(io - 1)
    ]
    bounds = [
        ntuple(app -> max(budget_bound(env, works[app], one[app]), 1.0e-9), APPLICATIONS)
        for one in splits
    ]
    best, levels = Ref(-Inf), default_levels(env)
    for split in sortperm(map(worth, bounds); rev = true)
        (one_most, other_most), (one_budget, other_budget) = bounds[split], splits[split]
        worth(bounds[split] ./ SEARCH_TOLERANCE) > best[] || break
        pause()
        needed = least_needed(rate -> worth((rate, other_most)) > best[], one_most)
        served, one = best_within(env, works[1], one_budget, needed)
        served > needed || continue
        needed = least_needed(rate -> worth((served, rate)) > best[], other_most)
        also_served, other = best_within(env, works[2], other_budget, needed)
        also_served > needed && worth((served, also_served)) > best[] || continue
        best[], levels = worth((served, also_served)),
            [one[1:6]..., other[1:6]..., one[7:9]..., other[7:9]...]
    end
    return levels
end
