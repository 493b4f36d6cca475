module PackingImage

using CloudRudderEnvs
using CloudRudderEnvs: compile_sample, compile_schedule

compile_sample(ResourcePacking())
compile_sample(DagPacking(tasks = 3))
compile_schedule(DagPacking(jobs = [JobGraph(durations = [1.0], demands = ones(2, 1))]))

end
