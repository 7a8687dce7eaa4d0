module "kube-hetzner" {
  source = "kube-hetzner/kube-hetzner/hcloud"
  autoscaler_nodepools = [{
    name         = "burst"
    server_type  = "cx33"
    location     = "nbg1"
    min_nodes    = 0
    max_nodes    = 5
    kubelet_args = ["kube-reserved=cpu=400m,memory=2Gi"]
  }]
}
