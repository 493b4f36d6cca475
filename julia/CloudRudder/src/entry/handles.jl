# Objects that Python holds by number. Python serialises its calls, so nothing here locks.

const OBJECTS = Dict{Int64, Any}()
const LAST_HANDLE = Ref{Int64}(0)

function keep(object)
    OBJECTS[LAST_HANDLE[] += 1] = object
    return LAST_HANDLE[]
end

"Forget these handles. Returns how many objects are left."
function release(_, handles)
    foreach(handle -> delete!(OBJECTS, handle), handles)
    return length(OBJECTS)
end

"A turn for [`Sliced`](@ref) work. Gives 0 until it has ended, and then 1 more than its result."
function run_slice(handle, seconds)
    sliced = OBJECTS[handle]::Sliced
    return take_turn!(sliced, only(seconds)) ? fetch(sliced.task)::Int + 1 : 0
end

"The result of sliced work in one go, for what is run to be compiled."
finished(sliced::Int) = invokelatest(run_slice, sliced, [1.0e6]) - 1

thread_count(_) = usable_threads()

function expect_length(buffer, expected)
    length(buffer) == expected ||
        throw(DimensionMismatch("a buffer holds $(length(buffer)) values, not $expected"))
    return buffer
end

"Fill the caller's buffer, which must fit exactly."
function deliver!(buffer, values)
    copyto!(expect_length(buffer, length(values)), values)
    return 0
end
