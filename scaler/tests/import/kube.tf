variable "site" {
  default = "nbg1"
}

locals {
  most = 6
}

module "kube-hetzner" {
  source       = "kube-hetzner/kube-hetzner/hcloud"
  hcloud_token = "hush-hetzner"
  cluster_name = "shop"
  cni_plugin   = "cilium"

  ssh_private_key = file("~/.ssh/id_ed25519")
  preinstall_exec = ["register --token hush-script"]
  k3s_registries  = <<-EOT
    mirrors:
      "*":
    configs:
      cache.example.com:
        auth: {username: me, password: hush-registry}
        tls: {insecure_skip_verify: true}
  EOT

  agent_nodepools = [
    {
      name        = "storage"
      server_type = "cx43"
      location    = "fsn1"
      count       = 3
      labels      = ["disk=large"]
      taints      = ["storage=true:NoSchedule"]
      swap_size   = "2G"
    },
  ]

  autoscaler_disable_ipv6 = true
  autoscaler_nodepools = [
    {
      name        = "burst-${var.site}"
      server_type = "cax21"
      location    = var.site
      min_nodes   = 0
      max_nodes   = local.most
      labels      = { "example.com/role" : "peak" }
      taints      = [{ key = "peak", value = "true", effect = "NoExecute" }]
    },
  ]
}
