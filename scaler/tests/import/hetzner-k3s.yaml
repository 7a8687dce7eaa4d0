hetzner_token: hush-hetzner
cluster_name: shop
k3s_version: v1.34.3+k3s1
networking:
  public_network:
    ipv4: true
    ipv6: false
  private_network:
    enabled: true
    existing_network_name: ""
  tailscale:
    auth_key: hush-tailscale
autoscaling_image: debian-12
masters_pool:
  instance_type: cx23
  instance_count: 3
additional_packages:
  - nfs-common
  - odd; name
kubelet_args:
  - max-pods=200
worker_node_pools:
  - name: db
    instance_type: ccx13
    instance_count: 2
    location: hel1
    additional_packages: []
    taints:
      - key: db
        value: only:NoExecute
  - name: burst
    instance_type: cx33
    grow_root_partition_automatically: false
    labels:
      - key: team
        value: web
    additional_post_k3s_commands:
      - register --token hush-monitoring
    autoscaling:
      enabled: true
      min_instances: 0
      max_instances: 8
