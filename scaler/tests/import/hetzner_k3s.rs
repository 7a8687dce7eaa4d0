use serde_json::{Value, json};

use super::{assert_mentions, import, spec};

const POOL: &str = "
cluster_name: shop
worker_node_pools:
- name: burst
  instance_type: cx33
  autoscaling: {enabled: true, max_instances: 4}
";

/// The pool `burst`, its profile or null, and the notes.
fn burst(file: &str) -> (Value, Value, String) {
    let (documents, notes) = import(&["hetzner-k3s"], file).unwrap();
    let profile = documents.iter().find(|it| it["kind"] == "NodeProfile").map(|it| it["spec"].clone());
    (spec(&documents, "NodePool", "burst").clone(), profile.unwrap_or_default(), notes)
}

#[test]
fn values_stay_as_they_were_written() {
    let (pool, ..) = burst(include_str!("cases/label-values-that-look-typed.yaml"));
    let labels = json!({"builds": "yes", "release": "1.30", "rack": "007", "hcloud/node-group": "shop-burst"});
    assert_eq!(pool["node"]["labels"], labels);

    for value in ["0x1F", "1e999", "1_000", "False", "off", "2024-01-01", "123456789012345678901234567890"] {
        let more = format!("  labels: [{{key: a, value: &v {value} }}]\n  taints: [{{key: 010, value: *v}}]");
        let (pool, ..) = burst(&format!("# é\n{POOL}{more}"));
        assert_eq!(pool["node"]["labels"]["a"], value);
        assert_eq!(pool["node"]["taints"], json!([{"key": "010", "value": value, "effect": "NoSchedule"}]));
    }
}

#[test]
fn the_forms_before_version_2_keep_their_group_network_and_location() {
    let (pool, ..) = burst(include_str!("cases/v1-node-group.yaml"));
    assert_eq!(pool["node"]["labels"]["hcloud/node-group"], "burst");

    let older = "existing_network: office\nenable_public_net_ipv6: false\nlocation: hel1\nssh_port: 2222";
    let (pool, _, notes) = burst(&format!("{POOL}{older}"));
    let hetzner = json!({
        "serverTypes": ["cx33"], "locations": ["hel1"], "network": "office", "firewalls": ["shop"], "publicIPv6": false,
    });
    assert_eq!(pool["hetzner"], hetzner);
    assert_mentions(&notes, &["bare name", "listen on port 22"]);
}

#[test]
fn cluster_autoscalers_arguments_say_how_pools_shrink() {
    let (pool, ..) = burst(include_str!("cases/scale-down-arguments.yaml"));
    assert_eq!(pool["scaleDown"], json!({"idleFor": "2h", "maxAtOnce": "0"}));

    for place in ["cluster_autoscaler: {scan_interval: 2m}", "addons: {cluster_autoscaler: {scan_interval: 2m}}"] {
        let arguments = "cluster_autoscaler_args: [--scale-down-unneeded-time 0, --max-nodes-total=5]";
        let (pool, _, notes) = burst(&format!("{POOL}{place}\n{arguments}"));
        assert_eq!(pool["scaleDown"], json!({"idleFor": "0s"}));
        assert_mentions(&notes, &["scan_interval. Muster plans", "--max-nodes-total. The scaler's --max-servers"]);
    }
}

#[test]
fn commands_of_every_name_are_kept_but_for_a_reboot() {
    let (_, profile, _) = burst(include_str!("cases/post-create-commands.yaml"));
    assert_eq!(profile["beforeJoin"][1], "ip route add default via 10.0.0.1");

    let own = "  post_create_commands: [apt update, [touch, a b], sudo shutdown -r now]\npost_create_commands: [other]";
    let (_, profile, notes) = burst(&format!("{POOL}{own}"));
    assert_eq!(profile["beforeJoin"], json!(["other", "apt update", "touch 'a b'"]));
    assert_mentions(&notes, &["reboot in post_create_commands"]);
}

#[test]
fn commands_that_share_a_shell_stay_one_script() {
    for first in ["export A=1", "A=$(cat /etc/hostname)", "cd /opt"] {
        let (_, profile, _) = burst(&format!("{POOL}post_create_commands: ['{first}', echo $A]"));
        assert_eq!(profile["beforeJoin"], json!([format!("{first}\necho $A")]));
    }
    let (_, profile, _) = burst(&format!("{POOL}post_create_commands: [source /etc/os-release, echo $ID]"));
    assert_eq!(profile["beforeJoin"], json!(["bash -e -c 'source /etc/os-release\necho $ID'"]));
}

#[test]
fn commands_that_share_nothing_stay_apart_and_before_the_join() {
    let commands = json!(["A=1 apt-get update", "if true; then grep -E '(rancher|k3s)' /a; fi", "cd /opt"]);
    let (_, profile, _) = burst(&format!("{POOL}post_create_commands: {commands}"));
    assert_eq!(profile, json!({"beforeJoin": commands}));
}

#[test]
fn no_command_is_put_where_it_must_fail() {
    let private = "networking: {public_network: {ipv4: false, ipv6: false}}";
    let (_, profile, _) = burst(&format!("{POOL}{private}\npost_create_commands: [ip route add default via 10.0.0.1]"));
    assert_eq!(profile["beforeJoin"], json!(["ip route replace default via 10.0.0.1"]));

    let (_, profile, _) = burst(&format!("{POOL}post_create_commands: [touch /a, systemctl restart k3s-agent]"));
    assert_eq!(profile, json!({"beforeJoin": ["touch /a"], "afterJoin": ["systemctl restart k3s-agent"]}));
}

#[test]
fn an_autoscaled_pool_keeps_the_packages_for_all_pools() {
    let (_, profile, _) = burst(&format!("{POOL}  additional_packages: [htop]\nadditional_packages: [nfs-common]"));
    assert!(profile["beforeJoin"][0].as_str().unwrap().ends_with("-- nfs-common htop"), "{profile}");
}

#[test]
fn a_command_with_a_mounts_password_is_left_out() {
    let commands = "post_create_commands: ['mount -t cifs -o user=u1,pass=Xy7 //box/backup /mnt']";
    let (_, profile, notes) = burst(&format!("{POOL}additional_packages: [cifs-utils]\n{commands}"));
    assert!(!format!("{profile}{notes:?}").contains("Xy7"));
}

#[test]
fn reservations_go_to_the_pool_and_other_kubelet_arguments_to_the_profile() {
    let arguments = "kubelet_args:
- kube-reserved=cpu=1,memory=4Gi
- --kube-reserved=cpu=100m,memory=1Gi,ephemeral-storage=1Gi
- system-reserved=cpu=0.25,memory=512Mi
- eviction-hard=memory.available<512Mi,nodefs.available<10%
- authentication-token-webhook=true
- cloud-provider=external
- node-labels=a=b";
    let (pool, profile, notes) = burst(&format!("{POOL}{arguments}"));
    assert_eq!(pool["node"]["reserved"], json!({"cpu": "350m", "memory": "2Gi"}));
    assert_eq!(pool["node"]["labels"]["a"], "b");
    let kept = ["authentication-token-webhook=true", "eviction-hard=nodefs.available<10%"];
    assert_eq!(profile, json!({"k3sConfig": {"kubelet-arg+": kept}}));
    assert_mentions(&notes, &["ephemeral-storage", "no longer evicted", "cloud-provider"]);
}

#[test]
fn registries_are_kept_without_their_logins() {
    let (_, profile, _) = burst(&format!("{POOL}embedded_registry_mirror: {{enabled: true}}"));
    assert_eq!(profile, json!({"registries": {"mirrors": {"*": {}}}}));

    let addon = "addons:
  embedded_registry_mirror:
    enabled: false
    private_registry_config: |
      mirrors:
        docker.io: {endpoint: ['https://cache.example.com']}
        quay.io: {endpoint: ['https://me:hush@cache.example.com']}
      configs:
        cache.example.com: {auth: {password: hush}}";
    let (_, profile, notes) = burst(&format!("{POOL}{addon}"));
    assert_eq!(profile["registries"], json!({"mirrors": {"docker.io": {"endpoint": ["https://cache.example.com"]}}}));
    assert_mentions(&notes, &["mirrors.quay.io", "cache.example.com.auth", "authFrom"]);
}

#[test]
fn no_default_takes_the_place_of_a_value_that_cannot_be_used() {
    for (more, cause) in [
        ("  location: ''", "locations is empty"),
        ("  location: ${SITE}", "placeholder"),
        ("  include_cluster_name_as_prefix: ''", "include_cluster_name_as_prefix is empty"),
        ("  labels: [{key: a, valeu: b}]", "labels[0].valeu is unknown"),
        ("kubelet_args: [kube-reserved=memory=1GB]", "kube-reserved has an amount"),
        ("cluster_autoscaler_args: [--scale-down-unneeded-time=]", "--scale-down-unneeded-time is empty"),
        ("cluster_autoscaler_args: --scale-down-enabled=false", "cluster_autoscaler_args is not a list"),
    ] {
        assert_mentions(&import(&["hetzner-k3s"], &format!("{POOL}{more}")).unwrap_err(), &[cause]);
    }
}

#[test]
fn a_kubelet_argument_stays_only_with_the_command_that_writes_its_file() {
    let file = format!("{POOL}kubelet_args: [config=/etc/own.yaml, root-dir=/data]\nadditional_pre_k3s_commands:");
    let kept = |commands: &str| burst(&format!("{file} [{commands}]")).1["k3sConfig"]["kubelet-arg+"].take();
    assert_eq!(kept("touch /etc/own.yaml"), json!(["config=/etc/own.yaml", "root-dir=/data"]));
    assert_eq!(kept("touch /etc/own.yaml, tailscale up --authkey=hush"), json!(["root-dir=/data"]));
}

#[test]
fn no_package_is_installed_with_apt_on_a_system_that_has_none() {
    let (_, profile, notes) = burst(&format!("{POOL}image: rocky-9\nadditional_packages: [nfs-utils]"));
    assert_eq!(profile, Value::Null);
    assert_mentions(&notes, &["the packages of pool burst"]);
}

#[test]
fn a_registries_file_that_commands_write_is_not_hidden_by_the_default() {
    let commands = "additional_post_k3s_commands: [cp own.yaml /etc/rancher/k3s/registries.yaml]";
    let (_, profile, _) = burst(&format!("{POOL}embedded_registry_mirror: {{enabled: true}}\n{commands}"));
    assert_eq!(profile, json!({"afterJoin": ["cp own.yaml /etc/rancher/k3s/registries.yaml"]}));
}

#[test]
fn an_autoscaled_pool_keeps_the_commands_for_all_pools_beside_its_own() {
    let (_, profile, _) = burst(&format!(
        "{POOL}  additional_pre_k3s_commands: [echo own, echo all]\nadditional_pre_k3s_commands: [echo all]"
    ));
    assert_eq!(profile["beforeJoin"], json!(["echo all", "echo own", "echo all"]));
}

#[test]
fn external_machines_keep_the_label_that_hides_them_from_the_installers_delete() {
    let (documents, _) = import(&["hetzner-k3s"], &format!("{POOL}- {{name: home, instance_type: external}}")).unwrap();
    assert_eq!(spec(&documents, "NodePool", "home")["node"]["labels"], json!({"hetzner-k3s.io/external": "true"}));
}
