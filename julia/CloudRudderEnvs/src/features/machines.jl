# `VmTuning` has a row for each application: the logarithms of its `Needs`, and then those of the
# other application on its host.

feature_shape(env::VmTuning) = (APPLICATIONS * env.hosts, 8)

function features(state::TuningState, env::VmTuning, row::Int, _)
    host, app = fldmod1(row, APPLICATIONS)
    function scaled_needs(own::Int)
        (; web, database, disk, clients) = needs_of(state.hosts[host], env, own)
        return rough_log.(
            (8web / env.cores, 8database / env.cores, disk / 2, clients / 300) .+ 0.01,
        )
    end
    return (scaled_needs(app)..., scaled_needs(APPLICATIONS + 1 - app)...)
end
