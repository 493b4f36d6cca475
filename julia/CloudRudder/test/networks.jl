ms(mean) = erlang(3, mean / 1000)

function two_backends()
    frontend = [Replica("frontend"; cores = 4, smoothing = 2.3)]
    backends = [
        Replica("b1"; cores = 4, smoothing = 1.7, weight = 0.6),
        Replica("b2"; cores = 4, smoothing = 2.5, weight = 0.4),
    ]
    services = [
        Service("frontend", frontend, Compute(ms(25)), Call("backend"), Compute(ms(13))),
        Service("backend", backends, Compute("b1" => ms(182), "b2" => ms(144))),
    ]
    links = [Link("frontend", "b1", ms(2.5)), Link("frontend", "b2", ms(44))]
    return Network(services, [Arrival("frontend", 14)]; links)
end

function one_queue(work, rate; cores = 1)
    return Network([Service("s", [Replica("s"; cores)], Compute(work))], [Arrival("s", rate)])
end

random_time(random, mean) = Coxian((1 .+ 2rand(random, 2)) ./ mean, rand(random, 1))

"Four services that call later ones in every way, with the busiest replica at 80%."
function random_network(random; sequential_only = false, slots = false)
    services, links, at_once = Service[], Link[], slots ? 1 : typemax(Int)
    for s in 1:4
        replicas = [
            Replica(
                "r$s$r";
                cores = 1 + 3rand(random),
                smoothing = 1.2 + 2rand(random),
                weight = 0.2 + rand(random),
                workers = slots ? rand(random, 2:9) : Inf,
                connections = slots ? ["s4" => rand(random, 1:3), "db" => 1] : [],
                cpu_limit = slots ? 1.5 : Inf,
                node = slots && s > 2 ? "n" : "",
            )
            for r in 1:rand(random, 1:3)
        ]
        steps = Any[Compute((r.name => random_time(random, 0.05) for r in replicas)...)]
        for callee in (s + 1):4
            counts = rand(random, 3)
            call, wait = Call("s$callee"; count = counts / sum(counts)),
                Wait(random_time(random, 0.01); peer = "db")
            push!(
                steps,
                sequential_only ?
                    call :
                    rand(random, (call, Async(call), Parallel(call, wait; at_once))),
            )
            push!(links, Link(first(replicas).name, "s$callee", random_time(random, 0.002)))
        end
        push!(
            services,
            Service("s$s", replicas, steps..., Wait(random_time(random, 0.01); count = 2)),
        )
    end
    arrivals(rate) = [Arrival("s1", rate), Arrival("s2", rate / 2)]
    shared = slots ? (; dependencies = ["db" => 1], nodes = ["n" => 2.0]) : (;)
    unit = Network(services, arrivals(1.0); links, shared...)
    busiest = max(
        maximum(CloudRudder.closed_form(unit, Setting(unit)).utilization),
        maximum(CloudRudder.offered_slots(unit, Setting(unit)); init = 0),
    )
    return Network(services, arrivals(0.8 / busiest); links, shared...)
end

function central_differences(f, x; step = 1.0e-5)
    columns = map(eachindex(x)) do i
        h = step * x[i] * (eachindex(x) .== i)
        return (f(x + h) - f(x - h)) / 2h[i]
    end
    return reduce(hcat, columns)
end
