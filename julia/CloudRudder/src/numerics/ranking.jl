"A stable `sortperm`. Base's default algorithm takes seconds to compile for each element type."
ranking(values::Vector{Float64}) = sortperm(values; alg = MergeSort)
