//! Which addresses a new node gets, and when nothing is bought.

use k8s_openapi::api::core::v1::Node;
use muster_cases::{Case, merge, yaml};
use muster_model::PoolStep;
use muster_providers::hetzner::Lookup;
use muster_shared::{
    resources::{CloudController, NodeProfile},
    values::NameOrId,
};
use serde_json::{Value, json};

const PUBLIC: &str = "203.0.113.2";
const PRIVATE: &str = "10.0.1.2";

/// A pool with a `min` of 1, in the network 10.0.1.0/24 unless `hetzner` says otherwise.
fn case(hetzner: &str) -> Case {
    let mut case = Case::with_pool(&format!("min: 1, hetzner: {{{hetzner}}}"));
    case.hetzner.defaults.network = Some(NameOrId("net".into()));
    case.go_live();
    let lookups = &mut case.hetzner.project.as_mut().unwrap().lookups;
    if let Some(answer) = lookups.get_mut(&Lookup::Network(NameOrId("net".into()))) {
        answer.found.as_mut().unwrap().subnets = vec!["10.0.1.0/24".into()];
    }
    case
}

fn add_server(case: &mut Case, name: &str, internal: &str, flannel: Option<&str>, more: &str) {
    let mut node = json!({
        "metadata": {
            "name": name, "labels": {"node-role.kubernetes.io/control-plane": "true"},
            "annotations": {"k3s.io/node-args": r#"["server"]"#},
        },
        "spec": {"providerID": format!("k3s://{name}")},
        "status": {"addresses": [{"type": "InternalIP", "address": internal}]},
    });
    if let Some(address) = flannel {
        node["metadata"]["annotations"]["flannel.alpha.coreos.com/public-ip"] = json!(address);
    }
    merge(&mut node, yaml(more));
    case.add::<Node>(node);
}

fn addresses(case: &Case) -> Value {
    json!(case.plan().create[0].spec.addresses)
}

/// The reason and message of the pool's `Ready` condition.
fn refusal(case: &Case) -> String {
    let plan = case.plan();
    assert_eq!(plan.create, []);
    let PoolStep::Report(status) = &plan.pool_steps["workers"] else { panic!("the pool gets no status") };
    format!("{}: {}", status.conditions[0].reason, status.conditions[0].message)
}

#[test]
fn node_ip_and_flannel_each_follow_the_server() {
    for (internal, flannel, expected) in [
        (PUBLIC, PUBLIC, "nodeIP: Public, flannelInterface: Public, externalIP: false"),
        (PRIVATE, PUBLIC, "nodeIP: Private, flannelInterface: Public, externalIP: false"),
        (PRIVATE, PRIVATE, "nodeIP: Private, flannelInterface: Private, externalIP: false"),
    ] {
        let mut case = case("");
        add_server(&mut case, "one", internal, Some(flannel), "");
        assert_eq!(addresses(&case), yaml(expected));
    }
}

#[test]
fn servers_that_disagree_or_show_nothing_stop_purchases_until_the_pool_says() {
    let mut silent = case("");
    add_server(&mut silent, "one", PRIVATE, None, "");
    assert!(refusal(&silent).contains("hetzner.addresses.flannelInterface"));

    let two_servers = |hetzner| {
        let mut case = case(hetzner);
        add_server(&mut case, "one", PRIVATE, Some(PRIVATE), "");
        add_server(&mut case, "two", "10.0.1.3", Some(PUBLIC), "");
        case
    };
    assert!(refusal(&two_servers("")).starts_with("AddressesUnclear"));
    assert_eq!(addresses(&two_servers("addresses: {flannelInterface: Public}"))["flannelInterface"], "Public");
}

#[test]
fn a_pool_whose_servers_would_lack_the_address_buys_nothing() {
    for (hetzner, address, setting) in [
        ("publicIPv4: false, image: '7'", PUBLIC, "hetzner.publicIPv4"),
        ("network: ''", PRIVATE, "hetzner.network"),
        ("", "100.64.0.2", "vpn-auth-file"),
    ] {
        let mut case = case(hetzner);
        add_server(&mut case, "one", address, Some(address), "");
        let refusal = refusal(&case);
        assert!(refusal.starts_with("NoPodNetwork") && refusal.contains(setting), "{refusal}");
    }
}

#[test]
fn a_pool_without_a_network_joins_a_public_overlay_and_a_profile_may_choose_a_vpn() {
    let mut overlay = case("network: ''");
    add_server(&mut overlay, "one", PRIVATE, Some(PUBLIC), "");
    assert_eq!(addresses(&overlay)["nodeIP"], "Public");

    let mut vpn = case("");
    add_server(&mut vpn, "one", "100.64.0.2", Some("100.64.0.2"), "");
    vpn.add::<NodeProfile>(yaml("metadata: {name: default}, spec: {k3sConfig: {vpn-auth-file: /etc/vpn}}"));
    assert_eq!(addresses(&vpn), Value::Null);
}

#[test]
fn without_a_servers_node_the_other_workers_are_followed() {
    let mut case = case("");
    add_server(&mut case, "one", PUBLIC, Some(PUBLIC), "");
    case.cluster.nodes.get_mut("one").unwrap().labels = Default::default();
    assert_eq!(addresses(&case)["flannelInterface"], "Public");
}

#[test]
fn a_provider_id_alone_proves_no_cloud_controller_and_a_doubt_stops_purchases() {
    let disabled = r#"annotations: {k3s.io/node-args: '["server", "--disable-cloud-controller"]'}"#;
    let controller_of = |more: &str| {
        let mut case = case("");
        add_server(&mut case, "one", PRIVATE, Some(PRIVATE), &format!("spec: {{providerID: 'hcloud://1'}}, {more}"));
        case.plan().create[0].spec.cloud_controller.unwrap()
    };
    assert_eq!(controller_of(""), CloudController::Embedded);
    assert_eq!(controller_of(&format!("metadata: {{{disabled}}}")), CloudController::None);
    let labelled = format!("metadata: {{{disabled}, labels: {{node.kubernetes.io/instance-type: cx23}}}}");
    assert_eq!(controller_of(&labelled), CloudController::Hetzner);

    let mut case = case("");
    let waiting = "spec: {taints: [{key: node.cloudprovider.kubernetes.io/uninitialized, effect: NoSchedule}]}";
    add_server(&mut case, "one", PRIVATE, Some(PRIVATE), waiting);
    assert!(refusal(&case).contains("--cloud-controller"));
    case.settings.cloud_controller = Some(CloudController::Hetzner);
    assert_eq!(case.plan().create.len(), 1);
}
