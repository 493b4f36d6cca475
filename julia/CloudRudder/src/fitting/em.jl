# Maximum likelihood for a Coxian time by EM (Asmussen, Nerman and Olsson, 1996). With generator T
# and exit rates t, exp(y [T  t e₁'; 0  T]) has the blocks E = exp(yT) and H, and a sample y has
# the density f = e₁' E t. Summed over the samples,
#
#     time_i = Σ H[i,i] / f     moves_i = Σ T[i,i+1] H[i+1,i] / f     exits_i = Σ t_i E[1,i] / f
#
# and the next rates are moves_i / time_i and exits_i / time_i.
#
# Samples are spread over a grid whose spacing doubles with each octave. One block product then
# leads from a point to the next, so an iteration's cost does not depend on the number of samples.

const POINTS_PER_OCTAVE = 8
const TRIAL_ITERATIONS = 20
"Shorter samples, such as the zeros of a millisecond clock, count as this part of the mean."
const SHORTEST_SAMPLE = 1 / 256

"`weights[j]` lies at `grid_point(j)` means, and the weights sum to 1."
function spread_on_grid(samples, mean)
    weights = zeros(2POINTS_PER_OCTAVE)
    for sample in samples
        position = max(sample / (mean * SHORTEST_SAMPLE), 1.0)
        octave = max(exponent(position / POINTS_PER_OCTAVE), 0)
        position = ldexp(position, -octave) + octave * POINTS_PER_OCTAVE
        below = floor(Int, position)
        while length(weights) <= below
            push!(weights, 0.0)
        end
        # Splitting in proportion keeps the mean.
        weights[below] += (below + 1 - position) / length(samples)
        weights[below + 1] += (position - below) / length(samples)
    end
    return weights
end

function grid_point(j::Int)
    octave = max(j ÷ POINTS_PER_OCTAVE - 1, 0)
    return ldexp(SHORTEST_SAMPLE * (j - octave * POINTS_PER_OCTAVE), octave)
end

"The matrix e^log_scale [E H; 0 E]. The scale is kept apart so that far outliers do not underflow."
mutable struct BlockPair
    const E::Matrix{Float64}
    const H::Matrix{Float64}
    log_scale::Float64
end

function add_identity!(pair::BlockPair)
    for i in axes(pair.E, 1)
        pair.E[i, i] += 1
    end
    return pair
end

function divide!(pair::BlockPair, divisor::Float64)
    for i in eachindex(pair.E)
        pair.E[i] /= divisor
        pair.H[i] /= divisor
    end
    return pair
end

zero_pair(phases::Int) = BlockPair(zeros(phases, phases), zeros(phases, phases), 0.0)
identity_pair(phases::Int) = add_identity!(zero_pair(phases))

function multiply!(product::BlockPair, a::BlockPair, b::BlockPair)
    phases = axes(a.E, 1)
    largest = floatmin()
    @inbounds for j in phases, i in phases
        e = h = 0.0
        for k in phases
            e += a.E[i, k] * b.E[k, j]
            h += a.E[i, k] * b.H[k, j] + a.H[i, k] * b.E[k, j]
        end
        product.E[i, j], product.H[i, j] = e, h
        largest = max(largest, abs(e))
    end
    product.log_scale = a.log_scale + b.log_scale
    if largest < 1.0e-30
        divide!(product, largest)
        product.log_scale += log(largest)
    end
    return product
end

exit_rate(time::Coxian, i::Int) = time.rates[i] * (1 - get(time.advance, i, 0.0))

"The blocks of the exponential at the first grid point, by scaling, a Taylor series and squaring."
function first_step(time::Coxian)
    n = length(time.rates)
    halvings = max(exponent(maximum(time.rates) * SHORTEST_SAMPLE) + 5, 0)
    y = ldexp(SHORTEST_SAMPLE, -halvings)
    generator = zero_pair(n)
    for i in 1:n
        generator.H[i, 1] = y * exit_rate(time, i)
        generator.E[i, i] = -y * time.rates[i]
        i < n && (generator.E[i, i + 1] = y * time.rates[i] * time.advance[i])
    end
    total, spare = identity_pair(n), zero_pair(n)
    for order in 10:-1:1
        total, spare = multiply!(spare, generator, total), total
        add_identity!(divide!(total, Float64(order)))
    end
    for _ in 1:halvings
        total, spare = multiply!(spare, total, total), total
    end
    return total
end

"One EM iteration. Returns the better distribution and the mean log-likelihood of the given one."
function em_iteration(time::Coxian, weights::Vector{Float64})
    n = length(time.rates)
    stay, moves, exits, likelihood = zeros(n), zeros(n), zeros(n), 0.0
    step, here, spare = first_step(time), identity_pair(n), zero_pair(n)
    for (j, weight) in enumerate(weights)
        here, spare = multiply!(spare, here, step), here
        if j >= 2POINTS_PER_OCTAVE && j % POINTS_PER_OCTAVE == 0
            step, spare = multiply!(spare, step, step), step
        end
        weight > 0 || continue
        density = floatmin()
        for i in 1:n
            density += here.E[1, i] * exit_rate(time, i)
        end
        likelihood += weight * (log(density) + here.log_scale)
        for i in 1:n
            stay[i] += weight * here.H[i, i] / density
            exits[i] += weight * exit_rate(time, i) * here.E[1, i] / density
            i < n || continue
            moves[i] += weight * time.rates[i] * time.advance[i] * here.H[i + 1, i] / density
        end
    end
    # A phase that nothing reaches any more keeps its rate.
    rates = [stay[i] > 1.0e-100 ? (moves[i] + exits[i]) / stay[i] : time.rates[i] for i in 1:n]
    advance = [moves[i] / max(moves[i] + exits[i], floatmin()) for i in 1:(n - 1)]
    return Coxian(rates, advance), likelihood
end

function run_em(time::Coxian, weights::Vector{Float64}, iterations::Int)
    best = -Inf
    for _ in 1:iterations
        time, likelihood = em_iteration(time, weights)
        likelihood - best < 1.0e-5 && return time, likelihood
        best = likelihood
    end
    return time, best
end

with_mean(time::Coxian, mean) = Coxian(time.rates * (mean_time(time) / mean), time.advance)

"""
    fit_coxian(samples; phases = 3, iterations = 200)

The most likely Coxian distribution of the times `samples`. Its mean is theirs, exactly.
"""
function fit_coxian(samples::AbstractVector; phases::Int = 3, iterations::Int = 200)
    all(sample -> 0 <= sample < Inf, samples) && any(>(0), samples) ||
        throw(ArgumentError("samples must be finite times, and not all 0"))
    mean = sum(samples) / length(samples)
    weights = spread_on_grid(samples, mean)
    # The likelihood has local maxima, so start both from a narrow shape and from a wide one.
    narrow = Coxian(fill(Float64(phases), phases), fill(0.99, phases - 1))
    wide = Coxian([3.0 / 4.0^i for i in 0:(phases - 1)], [0.9 / 9.0^i for i in 0:(phases - 2)])
    from_narrow, narrow_likelihood = run_em(narrow, weights, TRIAL_ITERATIONS)
    from_wide, wide_likelihood = run_em(wide, weights, TRIAL_ITERATIONS)
    better = narrow_likelihood >= wide_likelihood ? from_narrow : from_wide
    return with_mean(first(run_em(better, weights, iterations)), mean)
end
