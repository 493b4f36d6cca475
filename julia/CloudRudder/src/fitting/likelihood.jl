# The likelihood of a core count k under exact processor sharing, whatever the shape of the work:
#
#     log L(k) = Σ log f(s_i(k)) + Σ log min(1, k / n_i)
#
# where n_i is the population that request i leaves behind, itself included, and f is a kernel
# estimate of each class's density. Where the premise holds, its peak is about twice as precise
# as the root in `cores.jl`. On a server that slows down gradually it is far too low.

const BINS_PER_DEVIATION, DEVIATIONS, KERNEL_BINS = 20, 6, 3
const KERNEL = [exp(-(step / KERNEL_BINS)^2 / 2) for step in (-4KERNEL_BINS):(4KERNEL_BINS)]

"A replica's intervals, with what their likelihood needs besides."
struct Workload
    occupancy::Occupancy
    classes::Vector{Int}
    offsets::Vector{Float64} # by class; so that the zeros of a coarse clock do not decide
    order::Vector{Int}       # of arrival, if f is to be of what earlier work does not predict
end

function Workload(occupancy::Occupancy, classes; slow_spells::Bool)
    length(classes) == length(occupancy.first_event) > 0 ||
        throw(ArgumentError("every interval needs a class"))
    work, order = uncrowded_work(occupancy), Int[]
    if slow_spells
        order = ranking(collect(Float64, occupancy.first_event))
        memory(log_deviations(work, classes), order) > 0 || empty!(order)
    end
    return Workload(occupancy, copy(classes), 0.01class_means(work, classes), order)
end

function cores_likelihood(
    occupancy::Occupancy,
    classes,
    cores::Vector{Float64};
    slow_spells = false,
)
    workload, values = Workload(occupancy, classes; slow_spells), zero(cores)
    each_on_threads(length(cores)) do i
        values[i] = log_likelihood(workload, occupancy.gaps, cores[i])
    end
    return values
end

"Where the replica ran for so long in each of the `gaps` between its events."
function log_likelihood(workload::Workload, gaps::Vector{Float64}, cores::Float64)
    (; occupancy, classes, offsets, order), total = workload, 0.0
    logs, log_speeds = recover_work(occupancy, cores, gaps), map(log, speeds(occupancy, cores))
    for (i, event) in enumerate(occupancy.last_event)
        logs[i] = log(logs[i] + offsets[classes[i]] + 1.0e-12)
        total += log_speeds[max(get(occupancy.open, event - 1, 0), 1)] - logs[i]
    end
    deviations = centred(logs, classes)
    isempty(order) || remove_predictable!(deviations, order)
    return total + kernel_likelihood(deviations, classes)
end

"Σ log f of values that are centred within each class, up to a constant."
function kernel_likelihood(values::Vector{Float64}, classes)
    scales, total = class_means(map(abs2, values), classes), 0.0
    reach, middle = length(KERNEL) ÷ 2, BINS_PER_DEVIATION * DEVIATIONS
    counts = zeros(2(middle + reach + 1), length(scales))
    bins_per_unit = map(scale -> BINS_PER_DEVIATION / sqrt(scale + 1.0e-12), scales)
    for (value, class) in zip(values, classes)
        place = clamp(value * bins_per_unit[class], -middle, middle)
        bin = floor(Int, place)
        counts[middle + reach + 1 + bin, class] += 1 - (place - bin)
        counts[middle + reach + 2 + bin, class] += place - bin
    end
    for class in eachindex(scales), bin in (reach + 1):(size(counts, 1) - reach)
        counts[bin, class] > 0 || continue
        density = 4.0
        for step in -reach:reach
            density += counts[bin + step, class] * KERNEL[reach + 1 + step]
        end
        total += counts[bin, class] * (log(density) - log(scales[class] + 1.0e-12) / 2)
    end
    return total
end
