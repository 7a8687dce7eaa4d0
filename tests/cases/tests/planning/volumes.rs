//! Data that would go with a server, and volumes that pods share.

use k8s_openapi::api::{
    core::v1 as core,
    policy::v1::PodDisruptionBudget,
    storage::v1::{CSINode, StorageClass, VolumeAttachment},
};
use muster_cases::{Case, bought, kept, waiting, yaml};
use muster_model::{KeepReason::*, WaitReason};
use muster_shared::resources::RemovalReason::{Idle, Underused};

use crate::returning::{removed, underused};

const MOUNTS: &str = "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]";
const CSI: &str = "csi: {driver: csi.hetzner.cloud, volumeHandle: '1'}";

/// A bound volume and its claim, both named `data`.
fn add_volume(case: &mut Case, spec: &str, access_mode: &str) {
    case.add::<core::PersistentVolume>(yaml(&format!("metadata: {{name: data}}, spec: {{{spec}}}")));
    case.add::<core::PersistentVolumeClaim>(yaml(&format!(
        "metadata: {{name: data, namespace: default}}, spec: {{volumeName: data, accessModes: [{access_mode}]}}"
    )));
}

fn attach(case: &mut Case) {
    let spec = "spec: {attacher: csi.hetzner.cloud, nodeName: any, source: {persistentVolumeName: data}}";
    case.add::<VolumeAttachment>(yaml(&format!("metadata: {{name: data}}, {spec}")));
}

fn affinity(requirement: &str) -> String {
    format!("nodeAffinity: {{required: {{nodeSelectorTerms: [{{matchExpressions: [{{{requirement}}}]}}]}}}}")
}

/// One server with `count` small pods that mount the volume, which an unmanaged node has room for.
fn mounted(volume: &str, access_mode: &str, count: usize, more: &str) -> Case {
    let mut case = Case::with_pool("");
    add_volume(&mut case, volume, access_mode);
    case.pods("web", count, "100m", &format!("spec: {{{MOUNTS}, {more}}}"));
    case.settle();
    let labels = "labels: {kubernetes.io/hostname: own}";
    case.add::<core::Node>(yaml(&format!(
        "metadata: {{name: own, {labels}}}, status: {{allocatable: {{cpu: '4', pods: '110'}}}}"
    )));
    case
}

#[test]
fn a_volume_that_is_a_path_on_any_node_keeps_the_node_of_its_pod() {
    let anywhere = affinity("key: example.com/unheard-of, operator: DoesNotExist");
    for volume in ["hostPath: {path: /mnt/data}".into(), format!("local: {{path: /mnt/data}}, {anywhere}")] {
        let mut case = mounted(&volume, "ReadWriteOnce", 1, "");
        assert_eq!(kept(&case.after_idling()), [HostPath], "{volume}");
        case.delete_pods("web");
        assert_eq!(removed(&case.after_idling()), [Idle], "{volume}");
    }
    assert_eq!(removed(&mounted("hostPath: {path: /run/x}", "ReadWriteOnce", 1, "").after_idling()), [Underused]);
}

#[test]
fn a_path_that_the_pod_only_reads_keeps_no_node() {
    let mut case = mounted("hostPath: {path: /mnt/data}", "ReadWriteOnce", 1, "");
    let node = case.machine_names().remove(0);
    let volumes = "volumes: [{name: data, persistentVolumeClaim: {claimName: data, readOnly: true}}]";
    case.pods("web", 1, "100m", &format!("spec: {{nodeName: {node}, {volumes}}}"));
    assert_eq!(removed(&case.after_idling()), [Underused]);
}

#[test]
fn a_volume_keeps_the_oldest_node_that_it_selects_by_any_label_even_without_a_pod() {
    for (kind, key, value, expected) in [
        ("local", "disk", "db", vec![LocalVolumes]),
        ("hostPath", "disk", "db", vec![LocalVolumes]),
        ("local", "kubernetes.io/hostname", "alias", vec![LocalVolumes]),
        ("local", "disk", "other", Vec::new()),
        ("local", "muster.k3s/pool", "workers", vec![LocalVolumes]),
    ] {
        let mut case = Case::with_pool("min: 2");
        case.settle();
        case.pool("workers", "");
        let node = case.cluster.nodes.values_mut().next().unwrap();
        let labels = [("disk".into(), "db".into()), ("kubernetes.io/hostname".into(), "alias".into())];
        std::sync::Arc::make_mut(&mut node.labels).extend(labels);
        let selects = affinity(&format!("key: {key}, operator: In, values: [{value}]"));
        add_volume(&mut case, &format!("{kind}: {{path: /mnt/data}}, {selects}"), "ReadWriteOnce");
        assert_eq!(kept(&case.after_idling()), expected, "{kind}, {key}={value}");
    }
}

#[test]
fn a_volume_keeps_every_dead_node_that_it_selects() {
    let mut case = Case::with_pool("min: 2");
    case.settle();
    let selects = affinity("key: muster.k3s/pool, operator: In, values: [workers]");
    add_volume(&mut case, &format!("local: {{path: /mnt/data}}, {selects}"), "ReadWriteOnce");
    case.cluster.nodes.values_mut().last().unwrap().ready = false;
    case.pool("workers", "max: 1");
    assert_eq!(kept(&case.plan()), [LocalVolumes; 2]);
}

#[test]
fn a_volume_that_is_never_made_is_named_with_the_node_that_it_keeps() {
    let mut case = Case::with_pool("min: 1");
    case.settle();
    let node = case.machine_names().remove(0);
    case.add::<StorageClass>(yaml(
        "metadata: {name: late}, provisioner: csi.hetzner.cloud, volumeBindingMode: WaitForFirstConsumer",
    ));
    case.add::<core::PersistentVolumeClaim>(yaml(&format!(
        "metadata: {{name: data, namespace: default, annotations: {{volume.kubernetes.io/selected-node: {node}}}}}, \
         spec: {{storageClassName: late}}"
    )));
    case.pods("db", 1, "1", &format!("metadata: {{creationTimestamp: '{}'}}, spec: {{{MOUNTS}}}", case.now));
    assert!(waiting(&case.plan()).is_empty());
    case.wait(15);
    let plan = case.plan();
    assert_eq!((waiting(&plan), bought(&plan)), (vec![WaitReason::VolumeNotReady], vec![]));
    assert!(plan.unplaceable[0].why.detail.contains(&node));
}

#[test]
fn an_expendable_pod_keeps_its_node_only_for_its_data() {
    for (volumes, expected) in [("[{name: data, hostPath: {path: /mnt/data}}]", vec![HostPath]), ("[]", Vec::new())] {
        let mut case = underused(&format!("spec: {{volumes: {volumes}}}"));
        case.cluster.pods.values_mut().for_each(|pod| pod.priority = -100);
        assert_eq!(kept(&case.after_idling()), expected);
    }
}

#[test]
fn pods_that_share_a_volume_for_one_node_are_not_parted() {
    let mut case = mounted(CSI, "ReadWriteOnce", 2, "");
    attach(&mut case);
    let plan = case.after_idling();
    assert_eq!(kept(&plan), [PodsDoNotFit]);
    assert!(plan.keep[0].why.detail.contains("uses default/data too"), "{}", plan.keep[0].why.detail);

    let term = "topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}";
    let together =
        format!("affinity: {{podAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{{{term}}}]}}}}");
    for (access_mode, count, more, is_attached) in [
        ("ReadWriteOnce", 1, "", true),
        ("ReadWriteOnce", 2, "", false),
        ("ReadWriteMany", 2, "", true),
        ("ReadWriteOnce", 2, &together, true),
    ] {
        let mut case = mounted(CSI, access_mode, count, more);
        if is_attached {
            attach(&mut case);
        }
        assert_eq!(removed(&case.after_idling()), [Underused], "{access_mode}, {count}, {more}");
    }
}

#[test]
fn no_server_is_bought_for_a_pod_whose_volume_another_node_has_until_its_user_stops() {
    let mut case = mounted(CSI, "ReadWriteOnce", 1, "");
    attach(&mut case);
    case.pods("second", 1, "6", &format!("spec: {{{MOUNTS}}}"));
    let plan = case.plan();
    assert_eq!((bought(&plan).len(), waiting(&plan)), (0, vec![WaitReason::VolumeNotReady]));

    case.cluster.pods.get_mut("default/web-0").unwrap().stops_by = Some(case.now);
    assert_eq!(bought(&case.plan()), ["cx43"]);
}

#[test]
fn no_server_is_bought_for_a_claim_that_names_a_volume_and_is_not_bound_to_it() {
    let mut case = Case::with_pool("");
    add_volume(&mut case, CSI, "ReadWriteOnce");
    case.pods("web", 1, "1", &format!("spec: {{{MOUNTS}}}"));
    for (phase, servers) in [("Pending", 0), ("Bound", 1)] {
        case.add::<core::PersistentVolumeClaim>(yaml(&format!(
            "metadata: {{name: data, namespace: default}}, spec: {{volumeName: data}}, status: {{phase: {phase}}}"
        )));
        assert_eq!(bought(&case.plan()).len(), servers, "{phase}");
    }
}

#[test]
fn a_pod_is_not_moved_to_a_node_that_lacks_the_driver_of_its_volume() {
    const LONGHORN: &str = "{name: driver.longhorn.io, nodeID: any}";
    for (of_own, expected) in [("", vec![PodsDoNotFit]), (LONGHORN, Vec::new())] {
        let mut case = mounted("csi: {driver: driver.longhorn.io, volumeHandle: '1'}", "ReadWriteOnce", 1, "");
        for (node, drivers) in [(case.machine_names().remove(0), LONGHORN), ("own".into(), of_own)] {
            case.add::<CSINode>(yaml(&format!("metadata: {{name: {node}}}, spec: {{drivers: [{drivers}]}}")));
        }
        assert_eq!(kept(&case.after_idling()), expected);

        // A pod that waits is the scheduler's to place, which does not look for the driver.
        case.delete_pods("web");
        case.pods("web", 1, "3", &format!("spec: {{{MOUNTS}}}"));
        assert_eq!(bought(&case.plan()), [""; 0]);
    }
}

#[test]
fn a_new_server_has_room_for_longhorns_instance_manager_where_that_would_run() {
    for (selector, expected) in [("", "cx33"), ("storage: longhorn", "cx23")] {
        let mut case = Case::with_pool("");
        case.add::<core::Node>(yaml("metadata: {name: own}, status: {allocatable: {cpu: '1', pods: '110'}}"));
        let owner = "{apiVersion: longhorn.io/v1beta2, kind: InstanceManager, name: own, uid: '1', controller: true}";
        let spec = format!("spec: {{nodeName: own, nodeSelector: {{{selector}}}}}");
        case.pods("manager", 1, "120m", &format!("metadata: {{ownerReferences: [{owner}]}}, {spec}"));
        case.pods("web", 1, "1800m", "");
        assert_eq!(bought(&case.plan()), [expected]);
    }
}

#[test]
fn replicas_that_must_share_a_node_are_moved_only_if_their_budget_lets_all_go_at_once() {
    let term = "topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}";
    let together =
        format!("affinity: {{podAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{{{term}}}]}}}}");
    for (more, allowed, expected) in
        [(together.as_str(), 1, vec![DisruptionBudget]), (&together, 2, Vec::new()), ("", 1, Vec::new())]
    {
        let mut case = mounted(CSI, "ReadWriteMany", 2, more);
        case.add::<PodDisruptionBudget>(yaml(&format!(
            "metadata: {{name: web, namespace: default}}, spec: {{selector: {{matchLabels: {{app: web}}}}}}, \
             status: {{disruptionsAllowed: {allowed}, currentHealthy: 2, desiredHealthy: 0, expectedPods: 2}}"
        )));
        assert_eq!(kept(&case.after_idling()), expected, "{more}, {allowed}");
    }
}
