module VideoImage

using CloudRudderEnvs
using CloudRudderEnvs: RateCurve, compile_sample

compile_sample(VideoStreaming(traces = [RateCurve([0, 1], [0, 1.0e5])]))
compile_sample(SessionRouting())

end
