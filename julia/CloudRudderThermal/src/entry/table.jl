# The entry points, in the notation of CloudRudder's `entry/table.jl`.

const SIGNATURES = [
    :create_hall => "bFFFFFFFFFFF",
    :create_own_hall => "bfffffffffff",
    :describe_hall => "",
    :advance_hall => "F",
    :read_fields => "S",
    :read_populations => "S",
    :write_populations => "s",
    :solve_reference_flow => "b",
    :create_lattice => "b",
    :advance_lattice => "i",
]

CloudRudder.define_entries(@__MODULE__, [], SIGNATURES)
