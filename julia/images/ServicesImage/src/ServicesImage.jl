module ServicesImage

using CloudRudderEnvs
using CloudRudderEnvs: compile_sample

compile_sample(Autoscaling())
compile_sample(LoadBalancing())
compile_sample(LoadBalancing(by_call = true))

end
