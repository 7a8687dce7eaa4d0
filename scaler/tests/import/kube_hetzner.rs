use serde_json::{Value, json};

use super::{assert_mentions, import, spec};

/// A module with these arguments, whose two pools `burst` and `fixed` both have the fields in `own`.
fn module(arguments: &str, own: &str) -> String {
    let both = format!("server_type = \"cx33\"\nlocation = \"nbg1\"\n{own}");
    format!(
        "module \"k\" {{
           autoscaler_nodepools = [{{\nname = \"burst\"\nmin_nodes = 0\nmax_nodes = 5\n{both}\n}}]
           agent_nodepools = [{{\nname = \"fixed\"\ncount = 2\n{both}\n}}]
           {arguments}
         }}"
    )
}

fn bought(arguments: &str, own: &str) -> (Vec<Value>, String) {
    import(&["kube-hetzner", "--buy-static"], &module(arguments, own)).unwrap()
}

#[test]
fn a_placeholder_pool_is_skipped_with_a_note() {
    let (documents, notes) = import(&["kube-hetzner"], include_str!("cases/empty-placeholder-pool.tf")).unwrap();
    assert_eq!((documents.len(), &spec(&documents, "NodePool", "burst")["max"]), (1, &json!(5)));
    assert_mentions(&notes, &["skipped a placeholder", "agent_nodepools[0]"]);
}

#[test]
fn named_nodes_become_members() {
    let file = include_str!("cases/per-node-settings.tf");
    let (documents, _) = import(&["kube-hetzner", "--buy-static"], file).unwrap();
    let members = json!([
        {"name": "db-1", "location": "hel1", "labels": {"shard": "a"}}, {"name": "db-2", "labels": {"shard": "b"}},
    ]);
    let pool = spec(&documents, "NodePool", "db");
    assert_eq!([&pool["members"], &pool["min"], &pool["max"]], [&members, &json!(2), &json!(2)]);

    let (_, notes) = import(&["kube-hetzner"], file).unwrap();
    assert_mentions(&notes, &["nodes.1", "muster invite"]);
}

#[test]
fn a_reservation_reaches_the_pool_and_no_profile() {
    let (documents, _) = import(&["kube-hetzner"], include_str!("cases/kubelet-reservations.tf")).unwrap();
    assert_eq!(documents.len(), 1);
    assert_eq!(documents[0]["spec"]["node"]["reserved"], json!({"cpu": "400m", "memory": "2Gi"}));
}

#[test]
fn reservations_override_each_other_as_in_the_modules_version() {
    let own = r#"kubelet_args = ["kube-reserved=memory=1Gi"]"#;
    let list = r#"["kube-reserved=memory=2Gi"]"#;
    for (arguments, own, burst, fixed) in [
        (String::new(), "", "600Mi", "600Mi"),
        (String::new(), "kubelet_args = []", "0", "0"),
        (format!("global_kubelet_args = {list}"), own, "1Gi", "1Gi"),
        (format!("k3s_global_kubelet_args = {list}"), own, "2Gi", "2Gi"),
        (format!("k3s_global_kubelet_args = {list}\nversion = \"2.15.3\""), own, "1Gi", "1Gi"),
        (format!("agent_kubelet_args = {list}"), "", "600Mi", "2348Mi"),
        (format!("k3s_autoscaler_kubelet_args = {list}"), "", "2348Mi", "600Mi"),
        (r#"k3s_exec_agent_args = "--kubelet-arg kube-reserved=memory=3Gi""#.into(), own, "3Gi", "3Gi"),
        (r#"kubelet_config = "systemReserved: {memory: 1Gi}""#.into(), own, "2Gi", "2Gi"),
    ] {
        let (documents, _) = bought(&arguments, own);
        let memory = |name| &spec(&documents, "NodePool", name)["node"]["reserved"]["memory"];
        assert_eq!([memory("burst"), memory("fixed")], [burst, fixed], "{arguments} {own}");
        assert_eq!(documents.len(), 2, "{documents:?}");
    }
}

#[test]
fn networks_firewalls_and_addresses_are_read_under_both_versions_names() {
    for arguments in ["existing_network = { id = 7 }", "existing_network_id = [7]"] {
        let (documents, _) = bought(&format!("{arguments}\nextra_firewall_ids = [9]"), "network_id = 0");
        let hetzner = &spec(&documents, "NodePool", "burst")["hetzner"];
        assert_eq!([&hetzner["network"], &hetzner["firewalls"]], [&json!("7"), &json!(["k3s", "9"])]);
    }
    let (documents, _) = bought(r#"nat_router = { server_type = "cax21", location = var.site }"#, "network_id = 8");
    for name in ["burst", "fixed"] {
        let hetzner = &spec(&documents, "NodePool", name)["hetzner"];
        let found = ["publicIPv4", "publicIPv6", "firewalls", "network"].map(|field| hetzner[field].clone());
        assert_eq!(json!(found), json!([false, false, [], "8"]));
    }
}

#[test]
fn the_set_up_of_nodes_goes_into_the_profile() {
    let arguments = r#"
        enable_longhorn           = true
        preinstall_exec           = ["sysctl -w a=1"]
        postinstall_exec          = ["transactional-update -n pkg install x"]
        agent_nodes_custom_config = { kube-proxy-arg = "metrics-bind-address=0.0.0.0", token = "hush" }
        agent_exec_args           = "--node-label tier=1 --protect-kernel-defaults"
        kubelet_config            = "kind: KubeletConfiguration\nmaxPods: 200\nserializeImagePulls: false"
        embedded_registry_mirror  = { enabled = true, registries = ["ghcr.io"] }
        registries_config         = <<-EOT
          mirrors:
            docker.io: {endpoint: ["https://cache.example.com"]}
          configs:
            cache.example.com:
              auth:
                password: ${var.login}
        EOT"#;
    let own = r#"extra_runcmd = ["first"]
                 extra_write_files = [{ path = "/etc/a", content = "Yg==", encoding = "b64", permissions = "0600" }]"#;
    let (documents, notes) = bought(arguments, own);
    assert!(notes.contains("deletes the ingress load balancer") && notes.contains("Longhorn's values"), "{notes}");
    let config = "/etc/rancher/k3s/kubelet-config.yaml";
    let profile = json!({
        "beforeJoin": [
            "first",
            "apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y -- open-iscsi nfs-common cryptsetup",
            "systemctl enable --now iscsid",
            "systemctl disable --now multipathd.socket multipathd || true",
            "sysctl -w a=1",
        ],
        "files": [
            {"path": config, "content": "kind: KubeletConfiguration\nserializeImagePulls: false\n"},
            {"path": "/etc/a", "content": "b", "mode": "0600"},
        ],
        "k3sConfig": {
            "kube-proxy-arg+": ["metrics-bind-address=0.0.0.0"],
            "kubelet-arg+": ["max-pods=200", format!("config={config}")],
            "protect-kernel-defaults": true,
        },
        "registries": {"mirrors": {"docker.io": {"endpoint": ["https://cache.example.com"]}, "ghcr.io": {}}},
    });
    assert_eq!(*spec(&documents, "NodeProfile", "fixed"), profile);
    assert_eq!(spec(&documents, "NodePool", "fixed")["node"]["labels"], json!({"tier": "1"}));
    assert_mentions(
        &notes,
        &["postinstall_exec. They use programs or folders of another", "custom_config.token", "com.auth"],
    );
}

#[test]
fn scale_down_is_off_where_its_arguments_say_so_or_cannot_be_read() {
    for arguments in [r#"["--scale-down-enabled=false"]"#, "var.arguments"] {
        let (documents, _) = bought(&format!("cluster_autoscaler_extra_args = {arguments}"), "");
        assert_eq!(spec(&documents, "NodePool", "burst")["scaleDown"], json!({"maxAtOnce": "0"}));
    }
}

#[test]
fn what_only_terraform_knows_is_named_and_gets_none_of_the_modules_defaults() {
    let (documents, notes) = bought("existing_network = { id = hcloud_network.own.id }", "kubelet_args = var.own");
    let pool = spec(&documents, "NodePool", "burst");
    assert!(pool["hetzner"]["network"].is_null() && pool["node"]["reserved"].is_null(), "{pool}");
    assert_mentions(&notes, &["existing_network.id is worked out", "default network", "[0].kubelet_args is worked"]);

    for (arguments, own, cause) in [
        ("nat_router = var.router", "", "nat_router is worked out"),
        ("cluster_name = var.name", "", "cluster_name is worked out"),
        ("kubernetes_distribution = \"rke2\"", "", "is not k3s"),
        ("existing_network_id = 7", "", "existing_network_id is not a list"),
        ("", "labels = { a = var.b }", "labels.a is worked out"),
    ] {
        assert_mentions(&import(&["kube-hetzner"], &module(arguments, own)).unwrap_err(), &[cause]);
    }
}

#[test]
fn a_static_pool_may_have_the_name_of_an_autoscaled_one() {
    let (documents, _) = import(&["kube-hetzner"], &module("", "").replace("fixed", "burst")).unwrap();
    assert!(spec(&documents, "NodePool", "burst-static")["hetzner"].is_null());
}

#[test]
fn the_taints_for_all_autoscaled_pools_count_only_where_they_reach_the_nodes() {
    for (version, count) in [("2.8.0", 1), ("2.18.4", 0)] {
        let (documents, notes) =
            bought(&format!("version = \"{version}\"\nautoscaler_taints = [\"a=b:NoExecute\"]"), "");
        let taints = spec(&documents, "NodePool", "burst")["node"]["taints"].as_array().map_or(0, Vec::len);
        assert_eq!((taints, notes.contains("do not reach the nodes")), (count, count == 0), "{version}");
    }
}

#[test]
fn a_mistake_in_a_reservation_that_the_default_overrides_is_no_error() {
    let (documents, _) = bought("global_kubelet_args = [\"system-reserved=cpu=memory=200Mi\"]", "");
    assert_eq!(spec(&documents, "NodePool", "burst")["node"]["reserved"], json!({"cpu": "300m", "memory": "600Mi"}));
}

#[test]
fn what_works_only_on_its_own_image_is_left_out() {
    let arguments = r#"k3s_exec_agent_args = "--flannel-iface=eth1"
        preinstall_exec = ["cp ca.crt /etc/pki/trust/anchors/"]
        global_kubelet_args = ["image-credential-provider-config=/etc/providers.yaml", "image-credential-provider-bin-dir=/bin"]"#;
    let (documents, notes) = bought(arguments, "");
    assert!(documents.iter().all(|it| it["kind"] == "NodePool"), "{documents:?}");
    assert_mentions(&notes, &["flannel-iface", "preinstall_exec", "image-credential-provider-config"]);
}

#[test]
fn a_subnet_that_goes_with_the_modules_pool_is_named() {
    let (_, notes) = bought("", r#"subnet_ip_range = "10.100.0.0/16""#);
    assert!(notes.contains("the subnet 10.100.0.0/16, which must outlast"), "{notes}");
}
