# Bakes the agent into a Hetzner snapshot. From the repository's root, with HCLOUD_TOKEN set:
#
#   packer init cloud-init
#   packer build -var deb=dist/muster-agent_0.1.0_amd64.deb cloud-init
#
# A pool takes the newest one for its architecture with `image: muster.k3s/image=agent`.

packer {
  required_plugins {
    hcloud = {
      source  = "github.com/hetznercloud/hcloud"
      version = ">= 1.6.0"
    }
  }
}

variable "deb" {
  type        = string
  description = "The agent's package. Its name decides the architecture."
}

variable "image" {
  type    = string
  default = "ubuntu-24.04"
}

variable "location" {
  type    = string
  default = "fsn1"
}

variable "k3s_version" {
  type        = string
  default     = ""
  description = "A k3s release to bake in, such as v1.34.3+k3s1. The agent replaces it if the cluster needs another."
}

variable "k3s_mirror" {
  type    = string
  default = ""
}

source "hcloud" "agent" {
  image    = var.image
  location = var.location
  # The smallest disks, since a snapshot fits only servers with at least as large a one.
  server_type     = length(regexall("_arm64[.]deb$", var.deb)) > 0 ? "cax11" : "cx23"
  ssh_username    = "root"
  snapshot_name   = "muster-agent-{{timestamp}}"
  snapshot_labels = { "muster.k3s/image" = "agent" }
}

build {
  sources = ["source.hcloud.agent"]

  provisioner "shell" {
    inline = ["cloud-init status --wait"]
    # 2 means that it finished with warnings.
    valid_exit_codes = [0, 2]
  }

  provisioner "file" {
    source      = var.deb
    destination = "/tmp/muster-agent.deb"
  }

  provisioner "shell" {
    script           = "${path.root}/bake.sh"
    execute_command  = "{{ .Vars }} sh {{ .Path }} /tmp/muster-agent.deb"
    environment_vars = ["K3S_VERSION=${var.k3s_version}", "K3S_MIRROR=${var.k3s_mirror}"]
  }
}
