cluster_name: shop
additional_packages: [nfs-common]
post_create_commands:
- ip route add default via 10.0.0.1
worker_node_pools:
- name: burst
  instance_type: cx33
  location: nbg1
  autoscaling: {enabled: true, min_instances: 0, max_instances: 4}
