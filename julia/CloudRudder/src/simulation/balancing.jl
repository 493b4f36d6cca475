# The choice of a replica. A balancer first chooses a pool, and then a replica in it. What it
# remembers is a ledger: for each replica and then each pool, an account with the requests that are
# under way there and the round robin's credit. Each calling replica may have a ledger of its own.

"Accounts to choose from. Those without weight are left out."
@kwdef mutable struct Options
    const rule::Rule
    const choices::Int = 0
    const accounts::Vector{Int} = Int[]
    const weights::Vector{Float64} = Float64[]
    const cores::Vector{Float64} = Float64[]
    const extension::Any = nothing # a dispatch rule in the place of `rule`
    const candidates::Union{Candidates, Nothing} = nothing
end

mutable struct Dispatcher
    const replicas::UnitRange{Int}
    const between_pools::Options
    const pools::Vector{Options}
end

function Options(rule::Rule, choices::Int, weights::Vector{Float64}, cores, before::Int)
    options, total, even = Options(; rule, choices), sum(weights), true
    for (i, weight) in enumerate(weights)
        weight > 0 || continue
        push!(options.accounts, before + i)
        push!(options.weights, weight / total)
        push!(options.cores, cores[i])
        even &= abs(weight / total - first(options.weights)) < 1.0e-9
    end
    rule == LEAST_REQUEST && even || return options
    return Options(;
        rule = POWER_OF_D,
        choices = 2,
        options.accounts,
        options.weights,
        options.cores,
    )
end

function ruled_by(@nospecialize(extension), options::Options, speed::Vector{Float64})
    (; accounts, weights, cores) = options
    candidates = Candidates(
        zero(accounts),
        weights,
        cores,
        speed[accounts],
        zero(weights),
        Stream(0),
    )
    return Options(; rule = SHORTEST_QUEUE, accounts, weights, cores, extension, candidates)
end

function Dispatcher(
    balancer::Balancer,
    replicas::UnitRange{Int},
    setting::Setting{Float64},
    @nospecialize(extension),
)
    pools, totals, cores = Options[], Float64[], setting.cores[replicas]
    pool_of(i) = isempty(balancer.pools) ? 1 : balancer.pools[i]
    for pool in 1:length(replicas)
        weights = zeros(length(replicas))
        for (i, replica) in enumerate(replicas)
            pool_of(i) == pool && (weights[i] = setting.weights[replica])
        end
        options = Options(balancer.rule, balancer.choices, weights, cores, 0)
        push!(
            pools,
            isnothing(extension) ? options : ruled_by(extension, options, setting.speed[replicas]),
        )
        push!(totals, sum(weights))
        isempty(balancer.pools) && break
    end
    between = Options(balancer.between_pools, 2, totals, cores, length(replicas))
    return Dispatcher(replicas, between, pools)
end

struct Ledgers
    active::Vector{Int}
    credit::Vector{Float64}
end

Ledgers(accounts::Int) = Ledgers(zeros(Int, accounts), zeros(accounts))

"The replica's position in its service. The ledger's accounts follow the position `ledger`."
@inline function choose_replica!(stream, dispatcher::Dispatcher, ledgers::Ledgers, ledger::Int)
    (; replicas, between_pools, pools) = dispatcher
    length(replicas) == 1 && return 1
    pool = length(pools) == 1 ?
        1 :
        choose!(stream, between_pools, ledgers, ledger) - length(replicas)
    return choose!(stream, @inbounds(pools[pool]), ledgers, ledger)
end

@inline function choose!(stream::Stream, options::Options, ledgers::Ledgers, ledger::Int)
    (; rule, accounts, weights) = options
    length(accounts) == 1 && return @inbounds accounts[1]
    rule == RANDOM && return @inbounds accounts[pick!(stream, weights)]
    # One number per choice, whatever the rule, keeps the rest of the visit's luck the same.
    state = stream.state
    (; extension, candidates), (; active, credit) = options, ledgers
    index = if !isnothing(candidates)
        ask_rule!(stream, extension, candidates, accounts, active, credit, ledger)
    elseif rule == ROUND_ROBIN || rule == LEAST_REQUEST
        next_in_turn!(options, ledgers, ledger)
    else
        least_loaded!(stream, options, active, ledger)
    end
    stream.state = state
    bits!(stream)
    return accounts[index]
end

"Smooth weighted round robin. Least request divides each weight by the requests under way, plus 1."
@noinline function next_in_turn!(options::Options, ledgers::Ledgers, ledger::Int)
    (; active, credit) = ledgers
    best, most, total = 1, -Inf, 0.0
    for (i, account) in enumerate(options.accounts)
        weight = options.weights[i]
        options.rule == LEAST_REQUEST && (weight /= active[ledger + account] + 1)
        total += weight
        own = credit[ledger + account] += weight
        own > most && ((best, most) = (i, own))
    end
    credit[ledger + options.accounts[best]] -= total
    return best
end

@noinline function least_loaded!(stream::Stream, options::Options, active::Vector{Int}, ledger::Int)
    (; rule, accounts, weights) = options
    stream.state = bits!(stream)
    best = pick!(stream, weights)
    if rule == POWER_OF_D
        for _ in 2:options.choices
            rival = pick!(stream, weights)
            active[ledger + accounts[rival]] < active[ledger + accounts[best]] && (best = rival)
        end
        return best
    end
    # Of those with the lowest score, each is taken in proportion to its weight.
    lowest, tied = Inf, 0.0
    for (i, account) in enumerate(accounts)
        load = active[ledger + account]
        score = rule == IDLE_QUEUE ? Float64(load + 0.5 > options.cores[i]) : load / weights[i]
        score < lowest - 1.0e-9 && ((lowest, tied) = (score, 0.0))
        score < lowest + 1.0e-9 &&
            uniform!(stream) * (tied += weights[i]) < weights[i] &&
            (best = i)
    end
    return best
end
