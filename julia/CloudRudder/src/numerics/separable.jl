# One step of a search over shares. With a diagonal curvature h, find the d that minimises
#
#     g·d + ½ Σ h_i d_i² + penalty · max_j (c_j + G_j·d),     low ≤ d ≤ high,  Σ d = 0 in each group.
#
# The dual has one multiplier per j, and they sum to the penalty. For given multipliers each group
# is solved by itself, so the time is linear in the number of shares.

struct SeparableStep
    gradient::Vector{Float64}
    curvature::Vector{Float64}
    low::Vector{Float64}
    high::Vector{Float64}
    group_ends::Vector{Int}
    levels::Vector{Float64}
    slopes::Matrix{Float64} # [share, j]
end

"The best step for these multipliers goes into `step`, and each c_j + G_j·d into `reached`."
function respond!(step, reached, problem::SeparableStep, multipliers::Vector{Float64})
    (; gradient, curvature, low, high, levels, slopes) = problem
    before = 0
    for last in problem.group_ends
        least, most, group = Inf, -Inf, (before + 1):last
        for i in group
            step[i] = gradient[i]
            for j in eachindex(multipliers)
                step[i] += multipliers[j] * slopes[i, j]
            end
            least = min(least, step[i] + curvature[i] * low[i])
            most = max(most, step[i] + curvature[i] * high[i])
        end
        moved(i, price) = clamp((price - step[i]) / curvature[i], low[i], high[i])
        for _ in 1:64
            price, total = (least + most) / 2, 0.0
            for i in group
                total += moved(i, price)
            end
            total < 0 ? (least = price) : (most = price)
        end
        for i in group
            step[i] = moved(i, most)
        end
        before = last
    end
    for j in eachindex(levels)
        reached[j] = levels[j]
        for i in eachindex(step)
            reached[j] += slopes[i, j] * step[i]
        end
    end
end

"The step and the multipliers. Weight moves from the lowest row that has any to the highest."
function solve(problem::SeparableStep, penalty::Float64)
    step, reached, multipliers = zero(problem.gradient), zero(problem.levels), zero(problem.levels)
    multipliers[1] = penalty
    for _ in 1:(20length(reached))
        respond!(step, reached, problem, multipliers)
        up, down = 1, 0
        for j in eachindex(reached)
            reached[j] > reached[up] && (up = j)
            multipliers[j] > 0 && (down == 0 || reached[j] < reached[down]) && (down = j)
        end
        reached[up] - reached[down] < 1.0e-10 && break
        low, high = multipliers[up], multipliers[up] + multipliers[down]
        both = high
        for halving in 0:50
            tried = halving == 0 ? both : (low + high) / 2
            multipliers[up], multipliers[down] = tried, both - tried
            respond!(step, reached, problem, multipliers)
            reached[up] > reached[down] ? (low = tried) : (high = tried)
            low == both && break
        end
        length(reached) == 2 && break
    end
    return step, multipliers
end
