module PowerImage

using CloudRudderEnvs
using CloudRudderEnvs: compile_sample

compile_sample(ClusterPower(must_fit = false))
# Its other baselines need other settings, or seconds of training.
compile_sample(DevicePower(by_events = true); only = [:timeout])

end
