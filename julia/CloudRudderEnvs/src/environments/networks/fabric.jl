# A leaf-spine fabric that carries fluid flows. Sizes are bytes, and times seconds.
#
# Each link serves the queues in strict priority, and is max-min fair within one. A link is a
# bottleneck if none of its flows is held lower elsewhere; all of those are settled in one round.

"Each rack's `spines` links together carry its hosts' rate over `oversubscription`."
Base.@kwdef struct Fabric
    hosts::Int = 32
    racks::Int = 4
    spines::Int = 2
    rate::Float64 = 1.25e8
    oversubscription::Float64 = 1
end

mutable struct Flow
    const source::Int
    const target::Int
    const size::Float64
    const arrival::Float64
    spine::Int
    links::NTuple{4, Int}
    sent::Float64
    mark::Float64 # the bytes at which it next drops a queue or ends
    queue::Int
    limit::Float64
    rate::Float64
    is_steered::Bool
end

rack_of(fabric::Fabric, host::Int) = (host - 1) * fabric.racks ÷ fabric.hosts

"The last link stands in for those that a flow within a rack does not need."
link_count(fabric::Fabric) = 2fabric.hosts + 2fabric.racks * fabric.spines + 1

function route(fabric::Fabric, source::Int, target::Int, spine::Int)
    (; hosts, racks, spines), from, to = fabric, rack_of(fabric, source), rack_of(fabric, target)
    from == to && return (source, hosts + target, link_count(fabric), link_count(fabric))
    return (
        source,
        hosts + target,
        2hosts + from * spines + spine,
        2hosts + (racks + to) * spines + spine,
    )
end

"The links' capacities, and room to share them out in."
struct Links
    capacities::Vector{Float64}
    free::Vector{Float64}
    shares::Vector{Float64}
    least::Vector{Float64}
    users::Vector{Int}
    unsettled::Vector{Flow}
end

function Links(fabric::Fabric)
    (; hosts, racks, spines, rate, oversubscription) = fabric
    upwards = rate * hosts / (racks * spines * oversubscription)
    capacities = [fill(rate, 2hosts); fill(upwards, 2racks * spines); Inf]
    return Links(
        capacities,
        (zero(capacities) for _ in 1:3)...,
        zeros(Int, link_count(fabric)),
        Flow[],
    )
end

@inline least_of(values, (a, b, c, d)::NTuple{4, Int}) = @inbounds @fastmath min(
    min(values[a], values[b]),
    min(values[c], values[d]),
)

@inline function occupy!((; free, capacities)::Links, flow::Flow)
    @inbounds for link in flow.links
        left = free[link] - flow.rate
        free[link] = ifelse(left < 1.0e-9capacities[link], 0.0, left)
    end
end

"Give the `unsettled` flows max-min fair rates, out of what is `free`."
function share_fairly!(links::Links)
    (; free, shares, least, users, unsettled) = links
    @inbounds while !isempty(unsettled)
        for link in eachindex(free)
            least[link] = shares[link] = free[link] / max(users[link], 1)
        end
        for flow in unsettled
            share = least_of(shares, flow.links)
            rate = flow.rate = ifelse(flow.limit < share, flow.limit, share)
            foreach(
                link -> (@inbounds least[link] = ifelse(rate < least[link], rate, least[link])),
                flow.links,
            )
        end
        kept = 0
        for flow in unsettled
            is_held = reduce(|, map(link -> (@inbounds least[link] == shares[link]), flow.links))
            if is_held | (flow.rate == flow.limit)
                occupy!(links, flow)
                foreach(link -> (@inbounds users[link] -= 1), flow.links)
            else
                unsettled[kept += 1] = flow
            end
        end
        resize!(unsettled, kept)
    end
end

"The rates of flows in queue 0 go by least remaining size, and those of the others by their queue."
function allocate!(links::Links, flows::Vector{Flow})
    (; free, unsettled, users), in_use = links, 0
    copyto!(free, links.capacities)
    for flow in flows
        in_use |= 1 << flow.queue
        flow.queue == 0 && sink!(one -> one.size - one.sent, push!(unsettled, flow))
    end
    for flow in unsettled
        flow.rate = least_of(free, flow.links)
        occupy!(links, flow)
    end
    empty!(unsettled)
    for queue in 1:(63 - leading_zeros(in_use))
        isodd(in_use >> queue) || continue
        for flow in flows
            flow.queue == queue || continue
            push!(unsettled, flow)
            foreach(link -> (@inbounds users[link] += 1), flow.links)
        end
        share_fairly!(links)
    end
end
