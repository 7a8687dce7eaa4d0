cluster_name: shop
cluster_autoscaler_args: [--scale-down-enabled=false, --scale-down-unneeded-time=2h]
worker_node_pools:
- name: burst
  instance_type: cx33
  location: nbg1
  autoscaling: {enabled: true, min_instances: 0, max_instances: 4}
