//! What happens in place of the settings of hetzner-k3s that are not carried over.

use crate::import::notes::Unsupported;

pub const UNSUPPORTED: &[Unsupported] = &[
    Unsupported {
        names: "masters masters_pool schedule_workloads_on_masters datastore protect_against_deletion \
                create_load_balancer_for_the_kubernetes_api api_server_hostname kube_api_server_args \
                kube_scheduler_args kube_controller_manager_args kube_cloud_controller_manager_args \
                k3s_upgrade_concurrency manifests *_manifest_url *allowed_networks node_port_* cluster_cidr \
                service_cidr cluster_dns cluster_domain cni disable_flannel enable_encryption enable_ipsec_encryption \
                subnet private_network_subnet traefik servicelb metrics_server local_path_storage_class csi_driver \
                cloud_controller_manager system_upgrade_controller hetzner_ips_query_server_url \
                use_agent use_ssh_agent use_private_ip verify_host_key private_key_path private_ssh_key_path",
        instead: "That is about the cluster or hetzner-k3s itself, and stays as it is",
    },
    Unsupported { names: "k3s_version", instead: "New nodes take the version of the cluster's oldest server" },
    Unsupported {
        names: "public_key_path public_ssh_key_path ssh_key_path",
        instead: "Unless hetzner.sshKeys says otherwise, new servers get the key that is named after the cluster",
    },
    Unsupported {
        names: "instance_count image",
        instead: "hetzner-k3s ignores that for such a pool too. An autoscaled one has min, max and the file's \
                  autoscaling_image or image",
    },
    Unsupported {
        names: "include_instance_type_in_instance_name legacy_instance_type",
        instead: "New servers are named by hetzner.nameTemplate",
    },
    Unsupported {
        names: "grow_root_partition_automatically",
        instead: "The root partition of a new server fills its disk",
    },
    Unsupported { names: "external", instead: "Join each of those machines with `muster invite`" },
];
