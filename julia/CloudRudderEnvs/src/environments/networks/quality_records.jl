# What the views of `SessionRouting` have shown so far, by memory, CDN and group. A short memory with few
# views leans on the next longer one.

const QUALITY_DISCOUNTS, USUAL_QUALITY, LEANING = (0.4, 0.8, 0.95), 0.7, 0.5

struct QualityRecords
    sums::Array{Float64, 3}
    counts::Array{Float64, 3}
    lags::Array{Float64, 3} # of the mean behind the group's best
    sizes::Vector{Float64}  # the logarithm of each group's views in a round
    firsts::Vector{Int}     # each group's first view among those that wait
end

function QualityRecords(cdns::Int, groups::Int)
    tables = (zeros(length(QUALITY_DISCOUNTS), cdns, groups) for _ in 1:3)
    return QualityRecords(tables..., zeros(groups), zeros(Int, groups))
end

function note_round!(records::QualityRecords, state)
    (; sums, counts, lags, sizes, firsts), longest = records, length(QUALITY_DISCOUNTS)
    sums .*= QUALITY_DISCOUNTS
    counts .*= QUALITY_DISCOUNTS
    for (group, cdn, quality) in zip(state.served.groups, state.chosen, state.qualities)
        for memory in 1:longest
            sums[memory, cdn, group] += quality
            counts[memory, cdn, group] += 1
        end
    end
    for group in eachindex(sizes)
        for cdn in axes(sums, 2), memory in longest:-1:1
            prior = memory == longest ? USUAL_QUALITY : lags[memory + 1, cdn, group]
            lags[memory, cdn, group] = (sums[memory, cdn, group] + LEANING * prior) /
                (counts[memory, cdn, group] + LEANING)
        end
        for memory in 1:longest
            best = maximum(cdn -> lags[memory, cdn, group], axes(sums, 2))
            foreach(cdn -> lags[memory, cdn, group] -= best, axes(sums, 2))
        end
        views = sum(cdn -> counts[longest, cdn, group], axes(sums, 2))
        sizes[group] = rough_log(0.1 + views * (1 - last(QUALITY_DISCOUNTS))) / 2
    end
    foreach(view -> firsts[state.waiting.groups[view]] = view, reverse(eachindex(state.chosen)))
end
