//! What happens in place of the settings of kube-hetzner that are not carried over. The first match counts.

use crate::import::notes::Unsupported;

pub const UNSUPPORTED: &[Unsupported] = &[
    Unsupported {
        names: "swap_size zram_size",
        instead: "New servers have no swap, and no label that says so, unless a NodeProfile sets it up",
    },
    Unsupported {
        names: "longhorn_volume_size longhorn_mount_path attached_volumes",
        instead: "New servers have their own disk alone: Muster attaches no volume",
    },
    Unsupported {
        names: "floating_ip* primary_ip*",
        instead: "New servers get no floating IP, and their public addresses go when they do",
    },
    Unsupported { names: "backups", instead: "New servers have no backups" },
    Unsupported { names: "annotations", instead: "Muster sets no annotation on a Node" },
    Unsupported {
        names: "placement_group placement_group_index placement_group_compat_idx",
        instead: "A static pool that buys gets placement groups of its own",
    },
    Unsupported {
        names: "os *_snapshot_id *selinux opensuse_microos_mirror_link extra_packages_to_install enabled_architectures",
        instead: "New servers have the scaler's default image, with no other package unless a NodeProfile installs it",
    },
    Unsupported {
        names: "initial_k3s_channel install_k3s_version k3s_channel k3s_version k3s_artifact_sha256",
        instead: "New nodes take the version of the cluster's oldest server",
    },
    Unsupported { names: "automatically_upgrade_os", instead: "New servers update themselves as their image does" },
    Unsupported {
        names: "ssh_public_key public_key ssh_additional_public_keys additional_public_keys ssh_hcloud_key_label \
                ssh_authorized_keys_exclusive ssh_max_auth_tries",
        instead: "Unless hetzner.sshKeys says otherwise, new servers get the key that is named after the cluster",
    },
    Unsupported { names: "dns_servers", instead: "New servers use Hetzner's resolvers" },
    Unsupported {
        names: "additional_k3s_environment additional_kubernetes_install_environment",
        instead: "k3s starts without those variables. If they name a proxy, set it up in a NodeProfile",
    },
    Unsupported {
        names: "node_transport_mode tailscale_* multinetwork_* enable_experimental_cilium_public_overlay \
                join_endpoint_type extra_network_ids",
        instead: "New nodes join over the pool's one network. docs/profiles.md says how to give them a VPN",
    },
    Unsupported {
        names: "extra_robot_nodes",
        instead: "Those stay with Terraform, or can be joined with `muster invite`",
    },
    Unsupported { names: "base_domain append_random_suffix", instead: "New servers are named by hetzner.nameTemplate" },
    Unsupported { names: "keep_disk*", instead: "Muster never changes a server's type" },
    Unsupported {
        names: "cluster_autoscaler_server_creation_timeout",
        instead: "A server has until the scaler's --join-deadline, which is 15 minutes by default",
    },
    Unsupported {
        names: "control_plane* *control_plane *control_plane_lb *control_plane_load_balancer k3s_control_plane_* \
                k3s_exec_server_args kube_apiserver_args authentication_config k3s_audit_* audit_* etcd_* *_token \
                enable_secrets_encryption additional_tls_sans kubernetes_api_port network_* *_cidr subnet_* \
                cluster_dns_ipv4 nat_router_* optional_bastion_host use_private_nat_router_bastion vswitch_* \
                expose_routes_to_vswitch *robot_ccm robot_* load_balancer_* lb_hostname \
                enable_load_balancer_monitoring \
                enable_klipper_metal_lb use_klipper_lb ingress_* traefik_* nginx_* haproxy_* enable_nginx \
                enable_traefik gateway_api_version cilium_* calico_* flannel_backend *_kube_proxy *_network_policy \
                enable_wireguard enable_cni_wireguard_encryption firewall_* extra_firewall_rules myipv4_ref \
                restrict_outbound_traffic block_icmp_ping_in allow_inbound_icmp hetzner_* *_hetzner_csi longhorn_* \
                csi_driver_smb_* enable_local_storage *cert_manager cert_manager_* *rancher rancher_* *metrics_server \
                metrics_server_enabled *kured kured_* kubernetes_config_updates_use_kured_sentinel system_upgrade_* \
                *upgrade_controller *upgrade_controller_version cluster_autoscaler_* extra_kustomize_* kustomize_* \
                user_kustomizations create_* export_values kubeconfig_server_address enable_delete_protection \
                address_for_connectivity_test node_connection_overrides private_key rke2_* depends_on count for_each",
        instead: "That is about the cluster or Terraform itself, and stays as it is",
    },
];
