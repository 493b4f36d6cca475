@enum Phase::UInt8 LEAVING ARRIVING INSIDE ANSWERING

"How an attempt ended for its caller. `GIVEN_UP` only carries the news that the last timed out."
@enum Outcome::UInt8 SERVED FAILED REFUSED TIMED_OUT GIVEN_UP

"One attempt at a call, from its sending to its answer. Finished ones are used again."
@kwdef mutable struct Visit
    const index::Int
    const stream::Stream = Stream(0)
    phase::Phase = LEAVING
    outcome::Outcome = SERVED
    next_unused::Int = 0
    site::Int = 0
    caller::Int = 0  # the visit that waits for this one, or 0
    origin::Int = 0  # the calling replica's position in its service
    request::Int = 0 # counts from 1 after the warm-up; 0 if it is not measured
    replica::Int = 0
    place::Int = 0   # the replica's position in its service
    account::Int = 0 # in the ledger that counts it, or 0
    at::Int = 0      # the next instruction
    repeats::Int = 0 # of the sequential call under way, or -1
    awaited::Int = 0
    recorded::Int = 0
    next_rank::Int = 0
    next_call::Int = 0
    sample::Int = 0 # its position among the replica's samples of work, or 0 until it needs one
    rank::Float64 = 0.0
    way_back::Float64 = 0.0
    number::Int = 0      # counts all visits of the run
    parent::Int = 0      # the number of the visit that made the call, or 0
    asked::Float64 = 0.0 # when the request to an entry came; NaN unless this one will answer it
    sent::Float64 = 0.0
    began::Float64 = 0.0
    ended::Float64 = 0.0
    # Only a guarded run uses the rest.
    retries::Int = 0
    deadline::Float64 = NaN
    given_up::Float64 = 0.0
    connection::Int = 0 # the semaphores of which it holds a slot, or 0
    held::Int = 0
    next_in_line::Int = 0
    held_back::Int = 0 # the first of its parallel calls that have not started
end
