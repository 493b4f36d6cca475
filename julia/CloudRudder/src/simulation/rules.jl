# A user's dispatch rule in the simulator.

"What a [`DispatchRule`](@ref) chooses between: the replicas of one pool that have any weight."
mutable struct Candidates
    const in_flight::Vector{Int}
    const weights::Vector{Float64}
    const cores::Vector{Float64}
    const speed::Vector{Float64}
    const memory::Vector{Float64}
    const random::Stream
end

function checked_dispatch(rule, candidates::Candidates)::Int
    choice, count = dispatch(rule, candidates), length(candidates.weights)
    choice isa Integer && 1 <= choice <= count ||
        blame(rule, "chose $(repr(choice)). It must give a whole number from 1 to $count.")
    return choice
end

"`active` and `credit` are a ledger's, at the positions `ledger .+ accounts`."
@noinline function ask_rule!(
    stream::Stream,
    @nospecialize(rule),
    candidates::Candidates,
    accounts,
    active,
    credit,
    ledger::Int,
)
    candidates.random.state = bits!(stream)
    for (i, account) in enumerate(accounts)
        candidates.in_flight[i], candidates.memory[i] = active[ledger + account],
            credit[ledger + account]
    end
    choice = invokelatest(checked_dispatch, rule, candidates)::Int
    for (i, account) in enumerate(accounts)
        credit[ledger + account] = candidates.memory[i]
    end
    return choice
end
