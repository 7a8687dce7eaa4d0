//! Pods, volumes and budgets in the shapes that well-known operators give them.

use k8s_openapi::api::{core::v1 as core, policy::v1::PodDisruptionBudget};
use muster_cases::{Case, kept, yaml};
use muster_model::{Binding, KeepReason::*};

fn owned_by(kind: &str) -> String {
    format!(
        "metadata: {{ownerReferences: [{{apiVersion: a/v1, kind: {kind}, name: own, uid: '1', controller: true}}]}}"
    )
}

/// One server with a small pod, for which an unmanaged node has room. Returns its name too.
fn with_pod(more: &str) -> (Case, String) {
    let mut case = Case::with_pool("");
    case.pods("web", 1, "100m", more);
    case.settle();
    case.add::<core::Node>(yaml("metadata: {name: own}, status: {allocatable: {cpu: '4', pods: '110'}}"));
    let name = case.machine_names().remove(0);
    (case, name)
}

#[test]
fn a_host_path_is_kept_for_the_pod_that_waits_to_return_to_it() {
    for (owner, selected, expected) in
        [("ReplicaSet", None, vec![HostPath]), ("ReplicaSet", Some("other"), vec![]), ("DaemonSet", None, vec![])]
    {
        let (mut case, name) = with_pod("");
        case.delete_pods("web");
        let spec = format!(
            "spec: {{nodeSelector: {{kubernetes.io/hostname: {}}}, volumes: [{{name: data, hostPath: {{path: /var/lib/rook}}}}], \
             containers: [{{name: main, resources: {{requests: {{cpu: '64'}}}}, volumeMounts: [{{name: data, mountPath: /data}}]}}]}}",
            selected.unwrap_or(&name)
        );
        case.pods("mon", 1, "1", &format!("{}, {spec}", owned_by(owner)));
        assert_eq!(kept(&case.after_idling()), expected, "{owner}, {selected:?}");
    }
}

#[test]
fn so_is_a_host_path_that_it_has_claimed() {
    let (mut case, name) = with_pod("");
    case.delete_pods("web");
    case.add::<core::PersistentVolume>(yaml("metadata: {name: data}, spec: {hostPath: {path: /srv/data}}"));
    case.add::<core::PersistentVolumeClaim>(yaml(
        "metadata: {name: data, namespace: default}, spec: {volumeName: data}, status: {phase: Bound}",
    ));
    let spec = format!(
        "spec: {{nodeSelector: {{kubernetes.io/hostname: {name}}}, volumes: [{{name: data, persistentVolumeClaim: {{claimName: data}}}}], \
         containers: [{{name: main, resources: {{requests: {{cpu: '64'}}}}, volumeMounts: [{{name: data, mountPath: /data}}]}}]}}"
    );
    case.pods("db", 1, "1", &spec);
    assert_eq!(kept(&case.after_idling()), [HostPath]);
}

#[test]
fn a_claimed_host_path_outlasts_its_nodes_death_and_its_pool() {
    let (mut case, name) = with_pod("");
    case.add::<core::PersistentVolume>(yaml("metadata: {name: data}, spec: {hostPath: {path: /srv/data}}"));
    case.add::<core::PersistentVolumeClaim>(yaml(
        "metadata: {name: data, namespace: default}, spec: {volumeName: data}, status: {phase: Bound}",
    ));
    let spec = format!(
        "spec: {{nodeName: {name}, volumes: [{{name: data, persistentVolumeClaim: {{claimName: data}}}}], \
         containers: [{{name: main, volumeMounts: [{{name: data, mountPath: /data}}]}}]}}"
    );
    case.pods("db", 1, "1", &spec);

    let mut dead = case.clone();
    dead.cluster.nodes.get_mut(&name).unwrap().ready = false;
    assert_eq!(kept(&dead.plan()), [LocalVolumes]);
    let deleted = k8s_openapi::apimachinery::pkg::apis::meta::v1::Time(case.now);
    case.cluster.pools.get_mut("workers").unwrap().metadata.deletion_timestamp = Some(deleted);
    assert_eq!(kept(&case.plan()), [LocalVolumes]);
}

#[test]
fn a_node_that_longhorn_guards_stays_before_and_after_its_instance_manager_is_back() {
    let (mut case, name) = with_pod("");
    let labels = format!("{{longhorn.io/component: instance-manager, longhorn.io/node: {name}}}");
    case.add::<PodDisruptionBudget>(yaml(&format!(
        "metadata: {{name: guard, namespace: default}}, spec: {{minAvailable: 1, selector: {{matchLabels: {labels}}}}}, \
         status: {{disruptionsAllowed: 0, currentHealthy: 1, desiredHealthy: 1, expectedPods: 1}}"
    )));
    assert_eq!(kept(&case.clone().after_idling()), [LocalVolumes]);

    let owner = owned_by("InstanceManager").replace("metadata: {", &format!("metadata: {{labels: {labels}, "));
    case.pods("manager", 1, "10m", &format!("{owner}, spec: {{nodeName: {name}}}"));
    let why = case.after_idling().keep.remove(0).why;
    assert_eq!(why.reason, DisruptionBudget);
    assert!(why.detail.contains("autoscaler-enabled") && !why.detail.contains("minAvailable"), "{}", why.detail);
}

#[test]
fn a_local_volume_that_is_only_waiting_to_be_deleted_keeps_no_server() {
    for (policy, expected) in [("Delete", vec![]), ("Retain", vec![LocalVolumes])] {
        let (mut case, name) = with_pod("");
        let term = format!("{{matchExpressions: [{{key: kubernetes.io/hostname, operator: In, values: [{name}]}}]}}");
        case.add::<core::PersistentVolume>(yaml(&format!(
            "metadata: {{name: work}}, status: {{phase: Released}}, \
             spec: {{persistentVolumeReclaimPolicy: {policy}, nodeAffinity: {{required: {{nodeSelectorTerms: [{term}]}}}}}}"
        )));
        assert_eq!(kept(&case.after_idling()), expected, "{policy}");
    }
}

#[test]
fn a_runner_is_left_to_finish_and_its_listener_is_moved() {
    for (owner, expected) in [("EphemeralRunner", vec![RunningJob]), ("AutoscalingListener", vec![])] {
        let (mut case, _) = with_pod(&format!("{}, spec: {{restartPolicy: Never}}", owned_by(owner)));
        assert_eq!(kept(&case.after_idling()), expected, "{owner}");
    }
}

#[test]
fn a_job_that_cannot_start_is_not_said_to_be_finishing() {
    for (list, reason, words) in [
        ("containerStatuses", "ImagePullBackOff", "image cannot be pulled"),
        ("initContainerStatuses", "CreateContainerConfigError", "a Secret is missing"),
        ("containerStatuses", "ContainerCreating", "left to finish"),
    ] {
        let status = format!("status: {{{list}: [{{name: main, state: {{waiting: {{reason: {reason}}}}}}}]}}");
        let plan = with_pod(&format!("{}, {status}", owned_by("Job"))).0.after_idling();
        assert_eq!(kept(&plan), [RunningJob]);
        assert!(plan.keep[0].why.detail.contains(words), "{}", plan.keep[0].why.detail);
    }
}

#[test]
fn a_server_is_bought_ahead_only_for_work_that_is_sure_to_be_started_again() {
    for (owner, servers) in [("Job", 1), ("TaskRun", 0)] {
        let (mut case, name) = with_pod(&format!("{}, spec: {{restartPolicy: Never}}", owned_by(owner)));
        case.cluster.nodes.remove("own");
        assert!(case.cluster.pods.values().all(|pod| matches!(pod.binding, Binding::Bound(_))));
        let deleted = k8s_openapi::apimachinery::pkg::apis::meta::v1::Time(case.now);
        case.cluster.machines.get_mut(&name).unwrap().metadata.deletion_timestamp = Some(deleted);
        assert_eq!(case.plan().create.len(), servers, "{owner}");
    }
}

#[test]
fn the_budget_of_a_cloudnativepg_primary_is_met_by_a_switchover() {
    let (mut case, _) = with_pod("metadata: {labels: {cnpg.io/instanceRole: primary}}");
    case.add::<PodDisruptionBudget>(yaml(
        "metadata: {name: db-primary, namespace: default}, \
         spec: {minAvailable: 1, selector: {matchLabels: {cnpg.io/instanceRole: primary}}}, \
         status: {disruptionsAllowed: 0, currentHealthy: 1, desiredHealthy: 1, expectedPods: 1}",
    ));
    let detail = case.after_idling().keep.remove(0).why.detail;
    assert!(detail.contains("kubectl cnpg promote") && !detail.contains("replicas"), "{detail}");
}
