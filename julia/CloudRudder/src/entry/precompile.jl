# Compile every entry point into the package image, so that a run compiles nothing. Reading a
# description dispatches at run time, which only running one discovers.

const SAMPLE_DESCRIPTION = """
links = [{ from = "a1", to = "b", delay = { rates = [1.0e3, 2e3], advance = [0.5] } }]
arrivals = [{ service = "a", endpoint = "", rate = 1.0, background = false }]

[[services]]
name = "a"
replicas = [
    "a1",
]

[[services.endpoints]]
name = ""

[[services.endpoints.steps]]
[services.endpoints.steps.work.a1]
rates = [10.0]
advance = []

[[services.endpoints.steps]]
mode = "sequential"
calls = [{ service = "b", endpoint = "", counts = [0.0, 1.0] }]

[[services.endpoints.steps]]
mode = "sequential"
calls = [{ counts = [1.0], delay = { rates = [1.0], advance = [] } }]

[[services.endpoints.steps]]
mode = "parallel"
calls = [{ service = "b", endpoint = "", counts = [0.0, 1.0] }]

[[services.endpoints.steps]]
mode = "async"
calls = [{ counts = [1.0], delay = { rates = [1.0], advance = [] } }]

[[services]]
name = "b"
replicas = ["b1"]
endpoints = [{ name = "", steps = [{ work = { b1 = { rates = [10.0], advance = [] } } }] }]
"""

if Base.generating_output()
    for (name, _) in SIGNATURES
        precompile(getglobal(@__MODULE__, guarded_name(name)), (Int64, Ptr{Buffer}))
    end
    precompile(fill_entry_table, (Ptr{Cvoid},))
    for text in (SAMPLE_DESCRIPTION, replace(SAMPLE_DESCRIPTION, r"links = .*" => "links = []"))
        handle = create_network(0, Vector{UInt8}(text))
        release(0, [handle])
    end
    self_check(0, [1])
end
