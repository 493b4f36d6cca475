# The heuristics that Decima is compared with. All but `tetris` keep executors with the job that they
# are at, while it has work for them and is `overdraft` times its share or less.
#
#     share of a job = executors × work^exponent / Σ work^exponent,  over the jobs with work to give

"""
`order` is how a job is chosen: `:oldest`, `:shortest`, `:neediest` against its share, or `:packing`
by its best stage. With an `exponent` of NaN, both it and `overdraft` are tuned.
"""
Base.@kwdef struct Sharing
    order::Symbol
    has_shares::Bool = true
    exponent::Float64 = 0
    overdraft::Float64 = Inf
    stage_order::Symbol = :first
    merits::Vector{Vector{Float64}} = Vector{Float64}[] # of each stage, by kind of job
    weights::Vector{Float64} = Float64[]                # of each kind
end

total_work(graph::JobGraph) = sum(
    stage -> graph.counts[stage] * graph.durations[stage],
    1:stage_count(graph),
)

function stage_merits(order::Symbol, graph::JobGraph, env::SparkScheduling)
    stages = 1:stage_count(graph)
    if order == :graphene
        share = cld(length(env.memories), clamp(env.batch, 1, 5))
        return -graphene_starts(graph, [share, share * maximum(env.memories)])
    end
    order == :critical_path || return -Float64.(stages)
    works = graph.counts .* graph.durations
    return works + longest_paths(works, graph.children, reverse(stages))
end

function prepared(rule::Sharing, env::SparkScheduling)
    isempty(rule.merits) || return rule
    merits = [stage_merits(rule.stage_order, job.graph, env) for job in env.jobs]
    works = [total_work(job.graph) for job in env.jobs]
    function variant(exponent, overdraft)
        weights = rule.order == :shortest ? works : works.^exponent
        return Sharing(
            rule.order,
            rule.has_shares,
            exponent,
            overdraft,
            rule.stage_order,
            merits,
            weights,
        )
    end
    isnan(rule.exponent) || return variant(rule.exponent, rule.overdraft)
    best(rules) = argmin(one -> tuning_cost(one, env), rules)
    coarse = best([variant(exponent, overdraft) for exponent in -2:2 for overdraft in (1, 2, Inf)])
    return best([
        variant(coarse.exponent + by, coarse.overdraft)
        for by in -0.6:0.2:0.6
        if abs(coarse.exponent + by) <= 2
    ])
end

const TUNING_JOBS = 400

"On episodes of its own, which no evaluation has."
function tuning_cost(rule::Sharing, env::SparkScheduling)
    random, total = Stream(0x7475_6e65), 0.0
    for _ in 1:cld(TUNING_JOBS, env.batch + env.streamed)
        pause()
        state = start(env, random)
        while !is_done(state) && state.decisions < env.horizon
            step!(state, env, rule(state, env, random), random)
        end
        total += state.waited
    end
    return total
end

"Gives the row of the job's best stage or 0, and its merit. A stage that can start at once goes first."
function best_stage(rule::Sharing, state::SparkState, env::SparkScheduling, job::JobRun)
    memory, row, most = offered_memory(state, env), 0, (false, -Inf, -Inf)
    for number in stages_of(env, job)
        stage = state.stages[number]
        is_schedulable(stage, memory) || continue
        packs = rule.order == :packing || rule.stage_order == :graphene
        merit = (
            stage.blockers == 0,
            packs ? memory_class(env, stage) : 0.0,
            rule.merits[job.kind][number - job.before],
        )
        merit > most && ((row, most) = (stage.row, merit))
    end
    return row, most
end

"The least memory that an executor for this stage has."
memory_class(env::SparkScheduling, stage::StageRun) = env.memories[searchsortedfirst(
    env.memories,
    stage.memory,
)]

function (rule::Sharing)(state::SparkState, env::SparkScheduling, _)
    (; jobs, stages, shown), executors, source = state, length(env.memories), offering_job(state)
    in_sight = Iterators.takewhile(<=(stages[last(shown)].job), state.present)
    has_work(job) = any(stage -> !stages[stage].is_covered, stages_of(env, job))
    total = sum(job -> has_work(jobs[job]) * rule.weights[jobs[job].kind], in_sight)
    action, most = (env.rows + 1, executors), (-Inf, -Inf, -Inf)
    for number in in_sight
        job, weight = jobs[number], rule.weights[jobs[number].kind]
        row, (is_ready, class, _) = best_stage(rule, state, env, job)
        row == 0 && continue
        share = rule.has_shares ? ceil(executors * weight / total / SLACK) : Float64(executors)
        stays = number == source &&
            rule.order in (:oldest, :neediest) &&
            job.held < rule.overdraft * share
        limit = stays ? rule.overdraft * share : share
        merit = if rule.order == :packing
            (Float64(is_ready), class, Float64(number == source))
        elseif rule.order == :shortest
            (-weight, 0.0, 0.0)
        elseif rule.order == :oldest
            (stays ? 1.0 : job.held < share || state.agenda.size == 0 ? 0.0 : -Inf, 0.0, 0.0)
        else
            (Float64(stays), job.held < share ? class : -1.0, share / (job.held + 1))
        end
        merit[1] > -Inf && merit > most || continue
        action, most = (row, Int(clamp(ceil(limit), job.held + 1, executors))), merit
    end
    return action
end

function baselines(env::SparkScheduling)
    env.has_features && return (;) # they choose stages
    return (
        fair = Sharing(order = :oldest),
        fifo = Sharing(order = :oldest, has_shares = false),
        weighted_fair = Sharing(order = :neediest, exponent = NaN, stage_order = :critical_path),
        sjf_cp = Sharing(order = :shortest, has_shares = false, stage_order = :critical_path),
        tetris = Sharing(order = :packing, has_shares = false),
        graphene = Sharing(order = :neediest, exponent = NaN, stage_order = :graphene),
        marginal_gain = MarginalGain(),
    )
end
