# A large batch does not fit in a core's cache, and a step that follows pointers through its state
# waits for one miss after another. So a batch lists the cache lines that each copy's step will touch,
# and asks for the next copy's all at once. Julia never moves an object, and asking for one that has
# been freed does no harm, so a list may be out of date.

const LINE = UInt(64)
const STEPS_PER_LISTING = 32
const FEWEST_COPIES = 128 # fewer stay in the cache, and would only pay for the asking

"Cache lines. It never grows, so that one thread may read it while another lists it again."
mutable struct Footprint
    const lines::Memory{UInt}
    count::Int
end

Footprint(room::Int) = Footprint(fill!(Memory{UInt}(undef, room), 0), 0)

"Call [`touch!`](@ref) on what most steps read or write. It changes nothing but the speed."
list_touched!(::Footprint, state, ::Environment) = nothing

"One for each copy, with room for its state to grow; or none where they would be of no use."
function footprints_for(state, env::Environment, count::Int)
    sample = Footprint(0)
    count >= FEWEST_COPIES && list_touched!(sample, state, env)
    return [Footprint(2sample.count) for _ in 1:(sample.count > 0 ? count : 0)]
end

# fatou-ignore discouraged-function: nothing is read through it
address_of(object) = pointer_from_objref(object)

function touch!(footprint::Footprint, start::Ptr, bytes::Int)
    (; lines), line = footprint, UInt(start) & ~(LINE - 1)
    while line < UInt(start) + bytes
        count = footprint.count
        if !(0 < count <= length(lines) && lines[count] == line)
            count < length(lines) && (lines[count + 1] = line)
            footprint.count = count + 1
        end
        line += LINE
    end
end

"An object without those that it points to, or a vector and its first `count` items."
@inline function touch!(footprint::Footprint, object::T) where {T}
    if ismutabletype(T)
        touch!(footprint, address_of(object), Core.sizeof(object))
    elseif !isbitstype(T)
        touch_fields!(footprint, object)
    end
    return
end

function touch!(footprint::Footprint, items::Union{Vector, Memory}, count::Int = length(items))
    touch!(footprint, address_of(items), sizeof(Int))
    touch!(footprint, pointer(items), count * Base.elsize(items))
end

@generated function touch_fields!(footprint::Footprint, object)
    concrete = filter(i -> isconcretetype(fieldtype(object, i)), 1:fieldcount(object))
    return Expr(:block, (:(touch!(footprint, getfield(object, $i))) for i in concrete)..., nothing)
end

@inline function prefetch((; lines, count)::Footprint)
    for k in 1:min(count, length(lines))
        line = Ptr{UInt8}(@inbounds lines[k])
        ccall("llvm.prefetch.p0", llvmcall, Cvoid, (Ptr{UInt8}, Int32, Int32, Int32), line, 0, 3, 1)
    end
end
