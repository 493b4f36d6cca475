# The stationary point where a term or a correction leaves no closed form. Newton's method starts
# from the point without them. Where it fails, the equations are integrated for a while and it tries
# again, so that it finds the point that the system itself would reach.

"The Jacobian is dense."
const MOST_SETTLED_STATES = 3000
const SETTLING_ROUNDS, STEPS_PER_ROUND = 4, 300

"The state at the stationary point and `true`, or the last state reached and `false`."
function settle(network::Network, setting::Setting{T}, order::Latency) where {T}
    timeless(one::Setting) = FluidSystem(
        network,
        one,
        Phases(network, one, order);
        is_timeless = true,
    )
    packed = primals(pack(setting))
    plain = timeless(unpack_setting(network, packed))
    dual = timeless(unpack_setting(network, collect(Dual{LANES}, packed)))
    x = empty_state(network, plain.phases)
    length(x) <= MOST_SETTLED_STATES ||
        throw(ExtensionError(
            "The model has $(length(x)) states, but Newton's method is limited to $MOST_SETTLED_STATES. Follow a trajectory instead.",
        ))
    unextended = closed_form(network, plain.setting).in_flight
    all(isfinite, unextended) &&
        copyto!(x, resting_phases(network, plain.phases, plain.setting, unextended))
    stepper = Stepper(x, 1.0e-3)
    for _ in 1:SETTLING_ROUNDS
        found = rest_point(y -> slope(eltype(y) == Float64 ? plain : dual, y), x)
        if !isnothing(found)
            root, factors = found
            T == Float64 && return root, true
            return differentiated_root(root, factors, slope(timeless(setting), collect(T, root))),
                true
        end
        advance!(x, stepper, plain, 0.0, FAR_AWAY, STEPS_PER_ROUND)
    end
    return collect(T, x), false
end

slope(system::FluidSystem, x::Vector, t = 0.0) = (dx = zero(x); slope!(dx, system, x, t); dx)

function settled_point(network::Network, setting::Setting{T}) where {T}
    offered = closed_form(network, setting)
    is_learned = isempty(network.extensions.terms)
    # A network has seen no overload, and would give a plausible number for it.
    is_learned && !is_stable(offered) && return offered
    # The equations know no slots, so no term can relieve those.
    any(>=(1), offered_slots(network, setting)) && return offered
    order = call_order(network, setting)
    x, is_settled = settle(network, setting, order)
    point = populations(network, Phases(network, setting, order), setting, x)
    (; in_flight, utilization) = point
    for r in eachindex(in_flight)
        is_learned && continue
        law = law_of(network, setting, r)
        work = in_flight[r] * share_under(law, in_flight[r], setting.cores[r], setting.smoothing[r])
        utilization[r] = work / first(capacity_and_population(network, setting, r))
    end
    is_settled && return point
    is_full = [x > 50 * max(k, 1) for (x, k) in zip(in_flight, setting.cores)]
    for r in eachindex(in_flight)
        utilization[r] = is_full[r] ? max(offered.utilization[r], one(T)) : offered.utilization[r]
        (is_full[r] || !any(is_full)) && (in_flight[r] = Inf)
    end
    fill!(point.states, Inf)
    return point
end
