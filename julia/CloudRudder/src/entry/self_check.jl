"""
Do what a badly embedded Julia crashes or hangs on: allocate on every thread, collect garbage and
wait on the event loop. Returns the number of threads.
"""
function self_check(_)
    churn() = sum(length(string(i)) + length(zeros(i % 1000)) for i in 1:20_000)
    threads = usable_threads()
    tasks = [Threads.@spawn(churn()) for _ in 2:threads]
    GC.gc(false)
    expected = churn()
    all(task -> fetch(task) == expected, tasks) || error("threads disagree on a sum")
    sleep(0.001)
    return threads
end
