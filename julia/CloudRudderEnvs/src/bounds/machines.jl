"The optimum for each step's clients, with no lag in its memory and no noise."
function bound(state::TuningState, env::VmTuning, random::Stream)
    rules, values, total = [Optimum() for _ in state.hosts], zeros(KNOBS * env.hosts), 0.0
    for _ in 1:env.horizon
        for (rule, host) in zip(rules, state.hosts)
            levels = manage!(rule, host, env, random)
            served = ntuple(APPLICATIONS) do app
                throughput(env.app, host.clients[app], tiers_of(env, levels, app))
            end
            total += SEARCH_TOLERANCE * true_performance(env, host.clients, served) / env.hosts
        end
        step!(state, env, values, random)
    end
    return total
end
