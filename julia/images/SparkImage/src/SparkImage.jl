module SparkImage

using CloudRudderEnvs
using CloudRudderEnvs: compile_sample, query

compile_sample(SparkScheduling(jobs = [query(1, 2)], batch = 2); also = [:GraphPolicy])

end
