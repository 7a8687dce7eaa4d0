module "kube-hetzner" {
  source               = "kube-hetzner/kube-hetzner/hcloud"
  agent_nodepools      = [{ name = "", server_type = "cx23", location = "", labels = [], taints = [], count = 0 }]
  autoscaler_nodepools = [{ name = "burst", server_type = "cx33", location = "nbg1", min_nodes = 0, max_nodes = 5 }]
}
