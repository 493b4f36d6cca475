# Entry points of the fit.

"Where a handle stands for a share law, 0 is none."
law_at(handle) = handle == 0 ? nothing : OBJECTS[handle]

"The rates, then the probabilities of advancing. The buffer's length sets the number of phases."
function fit_time(_, samples, result)
    time = fit_coxian(samples; phases = cld(length(result), 2))
    return deliver!(result, vcat(time.rates, time.advance))
end

function create_profile(law, starts, stops, classes, seed)
    return keep(SharingProfile(Occupancy(starts, stops, law_at(law)), classes, only(seed)))
end

"""
The estimate, its interval and whether there are slow spells, then as many resampled estimates as
fit. Returns whether it is known.
"""
function profile_cores(handle, summary, resampled)
    profile = OBJECTS[handle]::SharingProfile
    estimate = estimate_cores(profile)
    deliver!(summary, [estimate.cores, estimate.low, estimate.high, profile.slow_spells])
    deliver!(resampled, estimate.resampled[1:length(resampled)])
    return Int(estimate.known)
end

function profile_likelihood(handle, classes, cores, likelihoods)
    (; occupancy, slow_spells) = OBJECTS[handle]::SharingProfile
    expect_length(classes, length(occupancy.first_event))
    return deliver!(likelihoods, cores_likelihood(occupancy, classes, cores; slow_spells))
end

function profile_work(handle, cores, work)
    return deliver!(work, recover_work((OBJECTS[handle]::SharingProfile).occupancy, only(cores)))
end

"The mean work of an interval in the first resamples, each on its own number of cores."
function profile_resampled_work(handle, cores, work)
    profile = OBJECTS[handle]::SharingProfile
    return deliver!(work, [resampled_work(profile, i, k) for (i, k) in enumerate(cores)])
end

function create_workload(_, starts, stops, classes)
    return keep(Workload(Occupancy(starts, stops), classes; slow_spells = true))
end

"Takes the origin and the cores. `path` gets each block's time and phase; their count is returned."
function workload_periods(handle, given, figures, path)
    scan = scan_periods((OBJECTS[handle]::Workload).occupancy, given[1], given[2])
    deliver!(figures, [scan.score, scan.quota, scan.proven])
    for (block, (time, phase)) in enumerate(zip(scan.times, scan.phases))
        path[2block - 1], path[2block] = time, phase
    end
    return length(scan.times)
end

"Takes the origin, the cores, the quota and the leak."
function workload_quota_likelihood(handle, given, likelihood)
    workload, (origin, cores, quota, leak) = OBJECTS[handle]::Workload, given
    return deliver!(likelihood, quota_likelihood(workload, origin, cores, quota, leak))
end

"Takes the origin, the cores and the quota. Returns the count. `bounds` may be empty."
function workload_stalls(handle, given, bounds)
    origin, cores, quota = given
    (; stalls) = find_stalls((OBJECTS[handle]::Workload).occupancy, origin, cores, quota)
    isempty(bounds) || deliver!(bounds, stalls)
    return length(stalls) ÷ 2
end

create_node(_, starts, stops, classes, owners) = keep(NodeOccupancy(starts, stops, classes, owners))

"Takes the node's cores and the severity, and then what is by replica."
function node_likelihood(handle, given, cores, requests, likelihoods)
    node = OBJECTS[handle]::NodeOccupancy
    return deliver!(likelihoods, node_likelihoods(node, given[1], given[2], cores, requests))
end

function node_lost_time(handle, node_cores, cores, requests, lost)
    node = OBJECTS[handle]::NodeOccupancy
    return deliver!(lost, lost_time(node, only(node_cores), cores, requests))
end

function smoothing_from_data(handle, population, utilization, cores, smoothing)
    fitted(x, busy, k) = fit_smoothing(x, busy, k, law_at(handle))
    return deliver!(smoothing, map(fitted, population, utilization, cores))
end

smoothing_for_poisson(_, cores, smoothing) = deliver!(smoothing, map(poisson_smoothing, cores))

function processor_share(handle, population, cores, smoothing, share)
    averaged(x, k, z) = share_under(law_at(handle), x, k, z)
    return deliver!(share, map(averaged, population, cores, smoothing))
end

function law_capacity(handle, cores, smoothing, capacity)
    law = OBJECTS[handle]
    return deliver!(capacity, first(operating_point(law, law, 0.0, only(cores), only(smoothing))))
end
