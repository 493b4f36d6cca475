# The table of C functions through which Python enters. Each has the signature
#
#     int64_t entry(int64_t handle, struct { void *data; int64_t length; } *buffers)
#
# and returns a count or handle, or less than 0 after an exception, whose message `last_error` then gives.
# A signature has one letter per buffer: f for Float64, s for Float32, i for Int64 and b for bytes,
# in upper case where Julia writes. Python reads the signatures from the table and checks its arrays by them.

const SIGNATURES = [
    :last_error => "B",
    :release => "i",
    :self_check => "",
    :thread_count => "",
    :run_slice => "f",
    :set_paths => "b",
    :load_package => "bI",
    :create_network => "bf",
    :evaluate => "ffF",
    :offered_load => "fF",
    :differentiate => "ffiF",
    :latency_survival => "fifF",
    :start_trajectory => "fi",
    :advance_trajectory => "ffF",
    :steer => "ffffFF",
    :separable_step => "fifffFF",
    :create_simulator => "iifif",
    :start_runs => "fiffffFFIBF",
    :create_log => "",
    :read_log => "F",
    :decide_counts => "ffI",
    :replay_deployment => "fffifFF",
    :replayed_pods => "I",
    :start_stretches => "ffififfffF",
    :time_slowed => "fffF",
    :fit_time => "fF",
    :create_profile => "ffii",
    :profile_cores => "FF",
    :profile_likelihood => "ifF",
    :profile_work => "fF",
    :profile_resampled_work => "fF",
    :create_workload => "ffi",
    :workload_periods => "fFF",
    :workload_quota_likelihood => "fF",
    :workload_stalls => "fF",
    :create_node => "ffii",
    :node_likelihood => "fffF",
    :node_lost_time => "fffF",
    :smoothing_from_data => "fffF",
    :smoothing_for_poisson => "fF",
    :processor_share => "fffF",
]

"Entry points that the main job does not need, and that are left out of the package image."
const FURTHER_SIGNATURES = [
    :read_reply => "B",
    :include_file => "b",
    :call_function => "b",
    :echo_extension => "b",
    :create_law => "b",
    :law_capacity => "ffF",
    :extend_network => "b",
    :describe_extensions => "",
    :replica_costs => "ffF",
    :evaluate_batch => "iffF",
    :pull_back_batch => "iffifF",
    :create_course => "ffi",
    :course_width => "",
    :describe_phases => "f",
    :follow_batch => "ifF",
    :pull_back_course => "ififFF",
    :describe_correction => "i",
    :correct_network => "iifif",
    :set_network_weights => "f",
    :has_package => "b",
    :active_project => "B",
    :open_model => "b",
    :describe_model => "",
    :forward_differentiate => "ffiF",
    :find_solver => "b",
    :solve_trajectory => "iffF",
]

const ELEMENT_TYPES = Dict('f' => Float64, 's' => Float32, 'i' => Int64, 'b' => UInt8)

struct Buffer
    data::Ptr{Cvoid}
    length::Int64
end

function borrow(::Type{T}, buffers::Ptr{Buffer}, position::Int) where {T}
    buffer = unsafe_load(buffers, position)
    return unsafe_wrap(Array, Ptr{T}(buffer.data), buffer.length)
end

guarded_name(name::Symbol) = Symbol(:guarded_, name)

"A row is a function and its label, `name:signature`. Symbols are never freed, so labels last."
function store_row!(table::Ptr{Cvoid}, row::Int, entry::Ptr{Cvoid}, label::Symbol)
    text = Ptr{Cvoid}(Base.unsafe_convert(Ptr{UInt8}, label))
    unsafe_store!(Ptr{NTuple{2, Ptr{Cvoid}}}(table), (entry, text), row)
end

"Gives a package its `fill_entry_table`. The `further` entry points compile at their first call."
function define_entries(package::Module, signatures, further)
    rows = []
    for (row, (name, letters)) in enumerate([signatures; further])
        arrays = [
            :($borrow($(ELEMENT_TYPES[lowercase(c)]), buffers, $i))
            for (i, c) in enumerate(letters)
        ]
        callee = row <= length(signatures) ? (name,) : (:invokelatest, name)
        @eval package function $(guarded_name(name))(handle::Int64, buffers::Ptr{$Buffer})::Int64
            try
                return $(Expr(:call, callee..., :handle, arrays...))::Int
            catch exception
                return $fail(exception)
            end
        end
        entry = :(@cfunction($(guarded_name(name)), Int64, (Int64, Ptr{$Buffer})))
        push!(rows, :($store_row!(table, $row, $entry, $(QuoteNode(Symbol(name, ':', letters))))))
    end
    @eval package function fill_entry_table(table::Ptr{Cvoid})
        $(rows...)
        return nothing
    end
end

function precompile_entries(package::Module, signatures)
    for (name, _) in signatures
        precompile(getglobal(package, guarded_name(name)), (Int64, Ptr{Buffer}))
    end
    precompile(package.fill_entry_table, (Ptr{Cvoid},))
end

define_entries(@__MODULE__, SIGNATURES, FURTHER_SIGNATURES)
