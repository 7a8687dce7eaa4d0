module "kube-hetzner" {
  source = "kube-hetzner/kube-hetzner/hcloud"
  agent_nodepools = [{
    name        = "db"
    server_type = "cx33"
    location    = "nbg1"
    labels      = []
    taints      = []
    nodes = {
      "1" = { location = "hel1", labels = ["shard=a"] }
      "2" = { labels = ["shard=b"] }
    }
  }]
}
