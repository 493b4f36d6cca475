module SparkImage

using CloudRudderEnvs
using CloudRudderEnvs: compile_gradients, compile_sample, query

let env = SparkScheduling(jobs = [query(1, 2)], batch = 2)
    compile_sample(env; also = [:GraphPolicy])
    compile_gradients(env)
end

end
