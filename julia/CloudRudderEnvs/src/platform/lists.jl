# Short lists that change at every step.

overwrite!(to::Vector, from::Vector) = copyto!(resize!(to, length(from)), from)

"Move an item towards the start of a list that is sorted before it. It keeps the order of equals."
@inline function sink!(rank::F, items::Vector, place::Int = length(items)) where {F}
    item = items[place]
    own = rank(item)
    while place > 1 && own < rank(items[place - 1])
        items[place], place = items[place - 1], place - 1
    end
    items[place] = item
end

"`filter!` gives spare room back, which the next `push!` must allocate again. This keeps it."
@inline function keep_only!(is_kept::F, items::Vector) where {F}
    count = 0
    for item in items
        is_kept(item) && (items[count += 1] = item)
    end
    return resize!(items, count)
end
