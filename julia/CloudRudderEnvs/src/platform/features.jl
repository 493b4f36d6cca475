# With `has_features`, an environment is observed as a table: a row for each option or like part, of
# numbers around -1 to 1. One small network can then serve every row, at any size of the system. A row
# holds only what a monitor could measure. The folder `features` has each system's.

"The rows of the table, and the numbers in each."
function feature_shape end

"`features(state, env, row, common)` gives a row as a tuple."
function features end

"What is worked out once for all rows."
common_features(state, ::Environment) = nothing

"Observations are not held to their ranges, but a space needs bounds."
const FARTHEST = 1000.0

feature_space(env::Environment) = Box(-FARTHEST, FARTHEST, prod(feature_shape(env)))

function observe_features!(out, state, env::Environment)
    (rows, count), common = feature_shape(env), common_features(state, env)
    checkbounds(out, rows * count)
    for row in 1:rows
        own = map(Float32, @inline features(state, env, row, common))::NTuple{count, Float32}
        for k in 1:count
            @inbounds out[(row - 1) * count + k] = clamp(own[k], -1.0f3, 1.0f3)
        end
    end
end

"A logarithm for features, which need speed more than the last digits."
@inline rough_log(x::Real) = @fastmath log(Float32(x))
