cluster_name: shop
k3s_version: v1.29.1+k3s2
public_ssh_key_path: key.pub
private_ssh_key_path: key
worker_node_pools:
- name: burst
  instance_type: cx33
  instance_count: 1
  location: nbg1
  autoscaling: {enabled: true, min_instances: 0, max_instances: 4}
