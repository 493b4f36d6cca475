# An entry point that may take long gives a handle to its `Sliced` work, and Python gives that turns.

"Gives 0 until the work has ended, and then 1 more than its result."
function run_slice(handle, seconds)
    sliced = OBJECTS[handle]::Sliced
    return take_turn!(sliced, only(seconds)) ? fetch(sliced.task)::Int + 1 : 0
end
