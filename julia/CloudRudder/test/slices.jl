using CloudRudder: Sliced, each_on_threads, on_threads, pause, take_turn!

@testset "sliced work stops at a pause once its time is up, and only then" begin
    done = Int[]
    count_up() = sum(i -> (push!(done, i); pause(); i), 1:3)
    sliced = Sliced(count_up)
    @test isempty(done)
    @test !take_turn!(sliced, 0.0) && done == [1]
    @test take_turn!(sliced, 1.0e6) && fetch(sliced.task) == 6
    @test count_up() == 6
end

@testset "the tasks of sliced work pause together, and pass on a failure" begin
    done = Threads.Atomic{Int}(0)
    twice() = foreach(_ -> (Threads.atomic_add!(done, 1); pause()), 1:2)
    sliced, seen = Sliced(() -> on_threads(twice, 3)), Int[]
    while !take_turn!(sliced, 0.0)
        push!(seen, done[])
    end
    @test unique(seen) == [3, 6]
    failing = Sliced(() -> on_threads(() -> error("no"), 2))
    @test take_turn!(failing, 1.0e6)
    @test_throws TaskFailedException fetch(failing.task)
end

@testset "helpers of helpers pause too" begin
    done = Threads.Atomic{Int}(0)
    twice() = foreach(_ -> (Threads.atomic_add!(done, 1); pause()), 1:2)
    sliced, seen = Sliced(() -> on_threads(() -> on_threads(twice, 2), 2)), Int[]
    while !take_turn!(sliced, 0.0)
        push!(seen, done[])
    end
    @test unique(seen) == [4, 8]
end

@testset "each item is taken once" for threads in (1, 3), count in (0, 2, 50)
    calls = zeros(Int, count)
    each_on_threads(i -> calls[i] += 1, count, threads)
    @test calls == ones(Int, count)
end
