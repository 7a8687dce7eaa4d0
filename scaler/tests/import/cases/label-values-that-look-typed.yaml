cluster_name: shop
worker_node_pools:
- name: burst
  instance_type: cx33
  location: nbg1
  autoscaling: {enabled: true, min_instances: 0, max_instances: 4}
  labels:
  - {key: builds, value: yes}
  - {key: release, value: 1.30}
  - {key: rack, value: 007}
