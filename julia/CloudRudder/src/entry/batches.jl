# Entry points of the model as a torch function. A batch has a row for each setting, and `plan` is
# the number of rows, whether to use threads, and for derivatives whether to use forward mode.

row_of(table::Vector, row::Int, rows::Int) = (
    n = length(table) ÷ rows;
    view(table, (row - 1) * n .+ (1:n))
)

function each_row(work, plan::Vector{Int})
    each_on_threads(plan[1], plan[2] == 1 ? usable_threads() : 1) do row
        work(row, table -> row_of(table, row, plan[1]))
    end
    return 0
end

"The gradient of `weights ⋅ f(x)`, which leaves out what is infinite."
function forward_gradient(f::F, x::Vector{Float64}, wrt::Vector{Int}, weights) where {F}
    values, slopes = jacobian(f, x; wrt)
    gradient = zero(x)
    for (j, position) in enumerate(wrt), (i, weight) in enumerate(weights)
        isfinite(values[i]) && !iszero(weight) && (gradient[position] += weight * slopes[i, j])
    end
    return gradient
end

function reverse_gradient(f, x::Vector{Float64}, wrt::Vector{Int}, weights)
    finite(values) = [isfinite(value) ? weight : 0.0 for (value, weight) in zip(values, weights)]
    return pullback((values, back) -> back(finite(values)), f, x, wrt)
end

function evaluate_batch(handle, plan, settings, query, values)
    network = OBJECTS[handle]::Network
    return each_row(plan) do _, own
        deliver!(
            own(values),
            answers(network, unpack_setting(network, collect(own(settings))), query),
        )
    end
end

"The gradient of `weights` times the answers, by the positions `wrt` of each setting."
function pull_back_batch(handle, plan, settings, query, wrt, weights, slopes)
    network = OBJECTS[handle]::Network
    ask(x) = answers(network, unpack_setting(network, x), query)
    return each_row(plan) do _, own
        mode = plan[3] == 1 ? forward_gradient : reverse_gradient
        deliver!(own(slopes), invokelatest(mode, ask, collect(own(settings)), wrt, own(weights)))
    end
end

"`options` are the fields of a `Course` between its times and its readout."
function create_course(handle, times, options, readout)
    network = OBJECTS[handle]::Network
    return keep(Course(
        network,
        copy(times),
        options[1] == 1,
        options[2],
        Int(options[3]),
        Int(options[4]),
        options[5] == 1,
        copy(readout),
    ))
end

"Replies with the empty state, and for each phase its replica or 0 and the time that a request spends in it."
function describe_phases(handle, packed)
    network = OBJECTS[handle]::Network
    phases = Phases(network, unpack_setting(network, packed))
    return keep(encode(Any[
        empty_state(network, phases),
        phases.queue,
        phases.throughput ./ phases.rate,
    ]))
end

course_width(handle) = output_count(OBJECTS[handle]::Course)

function follow_batch(handle, plan, settings, outputs)
    course = OBJECTS[handle]::Course
    return each_row(
        (_, own) -> deliver!(own(outputs), follow_course(course, collect(own(settings)))),
        plan,
    )
end

"As `pull_back_batch`. Unless `by_weight` is empty, it gets the gradient by the network's weights."
function pull_back_course(handle, plan, settings, wrt, weights, slopes, by_weight)
    course = OBJECTS[handle]::Course
    return each_row(plan) do _, own
        x, seeds = collect(own(settings)), collect(own(weights))
        if plan[3] == 1
            follow(packed) = follow_course(course, packed)
            return deliver!(own(slopes), invokelatest(forward_gradient, follow, x, wrt, seeds))
        end
        with_tape() do tape
            deliver!(own(slopes), invokelatest(course_adjoint, tape, course, x, wrt, seeds))
            isempty(by_weight) && return
            foreach(one -> deliver!(own(by_weight), one), values(tape.by_weight))
        end
    end
end
