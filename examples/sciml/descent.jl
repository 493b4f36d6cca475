# The cost of chapter 8 of the thesis, and its gradient by the balancer's logits. The populations are
# those 5 s after an empty start, and the limit counts for more the nearer the present p95 is to it:
#
#     J = Σ price x + C exp(μ (p95 now - limit)) p95
using CloudRudder, ForwardDiff, OrdinaryDiffEq

const HORIZON, PENALTY, STEEPNESS = 5.0, 5.0, 10.0

softmax(logits) = exp.(logits) / sum(exp, logits)

"The first replica is the frontend, which has no choice and no price."
function cost_and_p95(network, rate, logits, prices)
    setting = Setting(network; rate, weights = [1; softmax(logits)])
    problem = ODEProblem(network, setting, (0, HORIZON))
    x = last(solve(problem, Rodas5P(); abstol = 1.0e-9, reltol = 1.0e-8, save_everystep = false).u)
    (; replica) = CloudRudder.equations(network, setting)
    in_flight = [sum(x[replica .== r]) for r in eachindex(network.replicas)]
    p95 = latency_quantile(Latency(network, setting, in_flight), 0.95)
    return [sum(prices .* in_flight[2:end]), p95]
end

function cost_gradient(network, rate, logits, prices, limit)
    figures(w) = cost_and_p95(network, rate, w, prices)
    cost, p95 = figures(logits)
    slopes = ForwardDiff.jacobian(figures, Vector(logits))
    return cost, p95, slopes' * [1, PENALTY * exp(STEEPNESS * (p95 - limit))]
end
