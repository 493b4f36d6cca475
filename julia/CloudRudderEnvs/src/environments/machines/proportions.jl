# What an application of `VmTuning` needs, as worked out from its last reading, and a rule that goes by it.

"The cores of each tier and the disks without a cache that would serve all of its `clients` at once."
struct Needs
    web::Float64
    database::Float64
    disk::Float64
    clients::Float64
end

function needs_of((; levels, reading)::Host, env::VmTuning, app::Int)
    own, web, database = tiers_of(env, levels, app), 2app - 1, 2app
    whole(resource, machine) = reading.use[resource, machine] /
        (reading.throughputs[app] * (1 + SWAP_PENALTY * reading.use[SWAP, machine]))
    return Needs(
        whole(CPU, web) * own.cores[1],
        whole(CPU, database) * own.cores[2],
        whole(DISK, database) * own.io * exp(own.cache / env.app.cache_scale),
        reading.clients[app],
    )
end

"""
Cores and the disk go by a power of the need. A web tier has so many `threads` for each client, and just
the memory for them. The caches share the rest, by a power of the need for the disk.
"""
Base.@kwdef struct Proportions <: HostManager
    exponent::Float64 = 0.8
    cache_exponent::Float64 = 0.2
    threads::Float64 = 0.5
    keep_alive::Float64 = 1
end

function manage!(rule::Proportions, host::Host, env::VmTuning, _)
    needs, (cores, memory, io) = [needs_of(host, env, app) for app in 1:APPLICATIONS],
        host_levels(env)
    shares(amounts, exponent) = amounts.^exponent / sum(amounts.^exponent)
    levels = ones(Int, KNOBS)
    work = [tier == 1 ? one.web : one.database for one in needs for tier in 1:2]
    levels[CPU:3:MACHINE_KNOBS] = round.(Int, cores * shares(work, rule.exponent))
    threads = [
        clamp(ceil(Int, rule.threads * one.clients / THREAD_STEP), 1, THREAD_LEVELS)
        for one in needs
    ]
    webs = [first(memory_split(env, memory, own)) for own in threads]
    spare = memory - sum(webs)
    first_part = round(Int, spare * first(shares([one.disk for one in needs], rule.cache_exponent)))
    databases = [first_part, spare - first_part]
    caches = [
        last(memory_split(env, webs[app] + databases[app], threads[app]))
        for app in 1:APPLICATIONS
    ]
    misses = [one.disk for one in needs] .* exp.(-MEMORY_STEP * caches / env.app.cache_scale)
    disks = round.(Int, (io - APPLICATIONS) * shares(misses, rule.exponent))
    for app in 1:APPLICATIONS
        levels[machine_knob(2app - 1, RAM)], levels[machine_knob(2app, RAM)] = webs[app],
            databases[app]
        levels[machine_knob(2app, DISK)] = disks[app]
        own = (threads[app], round(Int, (rule.keep_alive + 1) / 2), caches[app])
        levels[MACHINE_KNOBS + 3(app - 1) .+ (1:3)] .= own
    end
    return clamp.(levels, 1, top_level.(Ref(env), 1:KNOBS))
end
