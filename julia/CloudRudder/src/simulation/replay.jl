# Recorded requests for simulated ones to follow. A request that follows one makes the same calls,
# and each of its times has the same rank, from 0 to 1, among the samples of whichever replica it
# is sent to. That keeps what belongs together: a large request is large at every stage, and calls
# that exclude each other still do. A rank of NaN leaves that time to be drawn.

"""
The rank of work whose slow spells belong to the replica. Each replica steps through its own
samples, and all such stages of a visit take those of one recorded visit.
"""
const BY_REPLICA = -1.0

"One recorded call. Those of a visit are in the order of the endpoint's branches."
struct RecordedCall
    branch::Int # its position among all branches of the calling endpoint
    callee::Int # the recorded visit that served it, or 0
    rank::Float64
    lag::Float64 # how long after it could have begun it did, as in a retry's back-off
end

"Visit v has the stages and calls from `first_rank[v]` and `first_call[v]` to before those of v + 1."
struct Replay
    roots::Vector{Vector{Int}} # recorded visits, by source: the entries, then the background
    first_rank::Vector{Int}
    ranks::Vector{Float64}
    first_call::Vector{Int}
    calls::Vector{RecordedCall}
end

Replay() = Replay(Vector{Int}[], Int[], Float64[], Int[], RecordedCall[])
