"""What cAdvisor and kube-state-metrics say of containers, pods, workloads and nodes.

The keys name the facts in a collected folder, so they must never change.
"""

from cloudrudder.metrics.queries import Constant, Query, Rate, Setting

_POD = ("namespace", "pod")
_CONTAINER = (*_POD, "pod_name", "container", "container_name")
_IN_A_POD = ('pod!=""', 'pod_name!=""')
_RESOURCE, _CPU_OR_MEMORY = (*_POD, "container", "resource"), ('resource=~"cpu|memory"',)
_OWNER = ("owner_kind", "owner_name")
_HPA, _AUTOSCALER = "kube_horizontalpodautoscaler", ("namespace", "horizontalpodautoscaler")
_NODE = ("node", "instance")

QUERIES: dict[str, Query] = {
    "cpu": Rate("container_cpu_usage_seconds_total", _CONTAINER, _IN_A_POD),
    "periods": Rate("container_cpu_cfs_periods_total", _CONTAINER, _IN_A_POD),
    "throttled": Rate("container_cpu_cfs_throttled_periods_total", _CONTAINER, _IN_A_POD),
    "memory": Query("container_memory_working_set_bytes", _CONTAINER, _IN_A_POD),
    "quota": Setting("container_spec_cpu_quota", _CONTAINER, _IN_A_POD),
    "quota period": Constant("container_spec_cpu_period", _CONTAINER, _IN_A_POD),
    "requests": Setting("kube_pod_container_resource_requests", _RESOURCE, _CPU_OR_MEMORY),
    "limits": Setting("kube_pod_container_resource_limits", _RESOURCE, _CPU_OR_MEMORY),
    # Native sidecars are init containers.
    "init requests": Setting(
        "kube_pod_init_container_resource_requests", _RESOURCE, _CPU_OR_MEMORY
    ),
    "init limits": Setting("kube_pod_init_container_resource_limits", _RESOURCE, _CPU_OR_MEMORY),
    "pod": Constant(
        "kube_pod_info", (*_POD, "node", "pod_ip", "created_by_kind", "created_by_name")
    ),
    "pod owner": Constant("kube_pod_owner", (*_POD, *_OWNER)),
    "replicaset owner": Constant("kube_replicaset_owner", ("namespace", "replicaset", *_OWNER)),
    "created": Constant("kube_pod_created", _POD),
    "ready time": Constant("kube_pod_status_ready_time", _POD),
    "deployment replicas": Query(
        "kube_deployment_status_replicas_ready", ("namespace", "deployment")
    ),
    "statefulset replicas": Query(
        "kube_statefulset_status_replicas_ready", ("namespace", "statefulset")
    ),
    "hpa": Constant(f"{_HPA}_info", (*_AUTOSCALER, "scaletargetref_name")),
    "hpa min": Query(f"{_HPA}_spec_min_replicas", _AUTOSCALER),
    "hpa max": Query(f"{_HPA}_spec_max_replicas", _AUTOSCALER),
    "hpa target": Query(
        f"{_HPA}_spec_target_metric", (*_AUTOSCALER, "metric_name", "metric_target_type")
    ),
    "node cores": Constant("kube_node_status_allocatable", ("node",), ('resource="cpu"',), ""),
    "machine cores": Constant("machine_cpu_cores", _NODE, namespace=""),
    "node cpu": Rate("container_cpu_usage_seconds_total", _NODE, ('id="/"',), ""),
}
