# The core count k of a replica, from its traffic alone. With the right k, the work s that is
# recovered for a request does not depend on the population n that it found on arrival:
#
#     cov(log(s(k) / mean + 0.1), max(n + 2 - k, 0)) = 0
#
# Too small a k discounts busy periods too much and the covariance is negative; too large a k makes
# it positive. Any rising functions would do. The logarithm cuts the error where work has a heavy
# tail, and the hinge where the replica is rarely full. A root alone proves nothing, so the recording
# is also resampled, in blocks of consecutive requests because neighbours are correlated.
#
# Slow spells break the premise: they raise both s and n, and k comes out far too low. Where there
# are any, s gives way to the part of it that the work of earlier requests does not predict.

const BLOCKS = 40
const RESAMPLES = 200
"Fewer arrivals than this at a full replica say nothing about where it fills up."
const FEWEST_CROWDED = 30
"There are slow spells if work correlates this much with that of requests so far before."
const LEAST_MEMORY, MEMORY_LAGS = 0.12, 8:16

"Sums by block of requests, for each core count of a grid."
struct SharingProfile
    occupancy::Occupancy
    grid::Vector{Float64}
    count::Vector{Float64}
    work::Matrix{Float64} # [block, cores]
    covariance::Matrix{Float64}
    slowdown::Matrix{Float64}  # the same with response times in place of work
    picks::Vector{Vector{Int}} # the blocks of each resample
    slow_spells::Bool
end

function SharingProfile(occupancy::Occupancy, classes::AbstractVector{<:Integer}, seed::Integer)
    length(classes) == length(occupancy.first_event) > 0 ||
        throw(ArgumentError("every interval needs a class"))
    order = ranking(collect(Float64, occupancy.first_event))
    memory_at(cores) = memory(log_deviations(recover_work(occupancy, cores), classes), order)
    if memory_at(Float64(occupancy.most)) > LEAST_MEMORY
        profile = SharingProfile(occupancy, classes, seed, order)
        cores = covariance_root(profile, collect(eachindex(profile.count)))
        memory_at(min(cores, occupancy.most)) > LEAST_MEMORY && return profile
    end
    return SharingProfile(occupancy, classes, seed, Int[])
end

"With the intervals' `order` of arrival, slow spells are taken out."
function SharingProfile(occupancy::Occupancy, classes, seed::Integer, order::Vector{Int})
    intervals, seen = length(classes), seen_on_arrival(occupancy)
    blocks = clamp(intervals ÷ 4, 1, BLOCKS)
    block = [cld(event * blocks, 2intervals) for event in occupancy.first_event]
    grid = core_grid(occupancy.most)

    # Classes differ in size and spread, so each is centred and scaled by itself.
    durations = log_deviations(uncrowded_work(occupancy), classes)
    variances = class_means(map(abs2, durations), classes)
    count, work = zeros(blocks), zeros(blocks, length(grid))
    covariance, slowdown, crowding = zero(work), zero(work), zero(seen)
    foreach(b -> count[b] += 1, block)
    for (column, cores) in enumerate(grid)
        recovered = recover_work(occupancy, cores)
        deviations = log_deviations(recovered, classes)
        isempty(order) || remove_predictable!(deviations, order)
        for i in eachindex(seen)
            crowding[i] = max(seen[i] + 2 - cores, 0)
        end
        usual = class_means(crowding, classes)
        for (i, b) in enumerate(block)
            leverage = (crowding[i] - usual[classes[i]]) / (sqrt(variances[classes[i]]) + 0.01)
            work[b, column] += recovered[i]
            covariance[b, column] += deviations[i] * leverage
            slowdown[b, column] += durations[i] * leverage
        end
    end
    random, occupied = Xoshiro(seed), unique(block)
    picks = [rand(random, occupied, length(occupied)) for _ in 1:RESAMPLES]
    return SharingProfile(
        occupancy,
        grid,
        count,
        work,
        covariance,
        slowdown,
        picks,
        !isempty(order),
    )
end

"The mean correlation over `MEMORY_LAGS`, less three standard errors."
function memory(deviations::Vector{Float64}, order::Vector{Int})
    products, squares = 0.0, floatmin()
    for position in (last(MEMORY_LAGS) + 1):length(order)
        own = deviations[order[position]]
        squares += own^2
        for lag in MEMORY_LAGS
            products += own * deviations[order[position - lag]]
        end
    end
    return products / (length(MEMORY_LAGS) * squares) -
        3 / sqrt(length(MEMORY_LAGS) * length(order))
end

"Subtract the least-squares prediction from three running means of the earlier values."
function remove_predictable!(values::Vector{Float64}, order::Vector{Int})
    earlier = Vector{Float64}[]
    for pace in (0.5, 0.15, 0.04)
        means, mean = zero(values), 0.0
        for i in order
            means[i] = mean
            mean += pace * (values[i] - mean)
        end
        foreach(other -> project_out!(means, other), earlier)
        push!(earlier, means)
    end
    foreach(means -> project_out!(values, means), earlier)
end

function project_out!(values::Vector{Float64}, direction::Vector{Float64})
    along, length_squared = 0.0, floatmin()
    for i in eachindex(values, direction)
        along += values[i] * direction[i]
        length_squared += direction[i]^2
    end
    for i in eachindex(values, direction)
        values[i] -= along / length_squared * direction[i]
    end
end

"Core counts up to the highest population seen. Work is linear between whole numbers."
function core_grid(most::Int)
    grid = [1.0]
    while last(grid) < most
        push!(
            grid,
            min(last(grid) + (last(grid) < 4 ? 0.5 : max(floor(last(grid) / 8), 1.0)), most),
        )
    end
    return grid
end

function class_means(values::Vector{Float64}, classes)
    sums, counts = zeros(maximum(classes)), zeros(maximum(classes))
    for (value, class) in zip(values, classes)
        sums[class] += value
        counts[class] += 1
    end
    return map!(/, sums, sums, counts)
end

function centred(values::Vector{Float64}, classes)
    means = class_means(values, classes)
    return [value - means[class] for (value, class) in zip(values, classes)]
end

function log_deviations(work::Vector{Float64}, classes)
    means = class_means(work, classes)
    return centred([log(s / (means[c] + 1.0e-12) + 0.1) for (s, c) in zip(work, classes)], classes)
end

function picked_sum(table::VecOrMat{Float64}, column::Int, picks::Vector{Int})
    total = 0.0
    for block in picks
        total += table[block, column]
    end
    return total
end

"The least k at which the covariance is no longer negative, or `Inf` if there is none."
function covariance_root(profile::SharingProfile, picks::Vector{Int})
    previous = 0.0
    for (column, cores) in enumerate(profile.grid)
        covariance = picked_sum(profile.covariance, column, picks)
        if covariance >= 0
            column == 1 && return cores
            return cores - (cores - profile.grid[column - 1]) * covariance / (covariance - previous)
        end
        previous = covariance
    end
    return Inf
end

"""
Whether response times grow with the population by more than three standard errors. The error is
taken at the estimated `cores`, where only noise is left: the growth itself comes in rare bursts.
"""
function slows_down(profile::SharingProfile, cores::Float64)
    (; grid, covariance, slowdown) = profile
    column, growth, squares = max(searchsortedlast(grid, cores), 1), 0.0, 0.0
    for block in axes(covariance, 1)
        growth += slowdown[block, column]
        squares += covariance[block, column]^2
    end
    return growth > 3sqrt(squares)
end

"The mean work of an interval in one resample, on this many cores."
function resampled_work(profile::SharingProfile, resample::Int, cores::Float64)
    (; grid, work, count) = profile
    picks = profile.picks[resample]
    above = min(searchsortedfirst(grid, cores), length(grid))
    total = picked_sum(work, above, picks)
    if cores < grid[above]
        # Below one core, work is proportional to the core count.
        floor, least = above == 1 ?
            (0.0, 0.0) :
            (grid[above - 1], picked_sum(work, above - 1, picks))
        total = least + (total - least) * (cores - floor) / (grid[above] - floor)
    end
    return total / picked_sum(count, 1, picks)
end

"""
    estimate_cores(occupancy, classes = ones; seed = 0) -> (; cores, low, high, known, resampled)

A replica's core count with its 90% interval. `classes` numbers each interval's stage from 1. If
`known` is false the data shows no more than that there are at least `low` cores, and `cores` is a
guess that is at most the highest population seen.
"""
function estimate_cores(occupancy::Occupancy, classes = one.(occupancy.first_event); seed = 0)
    return estimate_cores(SharingProfile(occupancy, classes, seed))
end

function estimate_cores(profile::SharingProfile)
    cores = covariance_root(profile, collect(eachindex(profile.count)))
    resampled = [covariance_root(profile, picks) for picks in profile.picks]
    ranked = resampled[ranking(resampled)]
    low = min(ranked[RESAMPLES ÷ 20], last(profile.grid))
    high = ranked[end + 1 - RESAMPLES ÷ 20]
    crowded = count(>(cores), seen_on_arrival(profile.occupancy))
    known = crowded >= FEWEST_CROWDED && slows_down(profile, cores) && high <= 2low
    return (; cores = min(cores, last(profile.grid)), low, high = known ?
        high :
        Inf, known, resampled)
end
