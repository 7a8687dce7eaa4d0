//! k3s's ServiceLB: a DaemonSet for each LoadBalancer Service, whose nodes' addresses become the Service's.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};

use super::{addresses, repeat};
use crate::api::{Api, Watch};
use crate::json::Json;

const SERVICE: &str = "svccontroller.k3s.cattle.io/svcname";

pub async fn run(admin: Api) {
    let services = Watch::start(&admin, "services");
    let (nodes, pods) = (Watch::start(&admin, "nodes"), Watch::start(&admin, &format!("pods?labelSelector={SERVICE}")));
    repeat(async move || {
        for service in services.objects().into_iter().filter(|service| service["spec"]["type"] == "LoadBalancer") {
            let mut own = pods.objects();
            own.retain(|pod| pod.label(SERVICE) == Some(service.name()));
            if own.is_empty() {
                admin.apply(&daemon_set(service.name())).await?;
            }
            let serving = own.iter().filter(|pod| pod.is_ready()).filter_map(|pod| nodes.get(pod.node()));
            publish(&admin, &service, &serving.collect::<Vec<_>>()).await?;
        }
        Ok(())
    })
    .await;
}

/// Once one node has an ExternalIP, no InternalIP is published.
async fn publish(admin: &Api, service: &Value, nodes: &[Value]) -> Result<()> {
    let all = |kind| nodes.iter().flat_map(|node| addresses(node, kind)).collect::<BTreeSet<_>>();
    let mut published = all("ExternalIP");
    if published.is_empty() {
        published = all("InternalIP");
    }
    let families = service["spec"]["ipFamilies"].items();
    published.retain(|ip| families.contains(&json!(if ip.contains(':') { "IPv6" } else { "IPv4" })));
    let shown = service["status"]["loadBalancer"]["ingress"].items().iter().map(|entry| entry["ip"].text());
    if shown.collect::<BTreeSet<_>>() != published {
        let ingress: Vec<_> = published.iter().map(|ip| json!({"ip": ip})).collect();
        admin
            .patch("services/status", &service.key(), &json!({"status": {"loadBalancer": {"ingress": ingress}}}))
            .await?;
    }
    Ok(())
}

fn daemon_set(service: &str) -> Value {
    let tolerations = json!([
        {"key": "node-role.kubernetes.io/control-plane", "operator": "Exists", "effect": "NoSchedule"},
        {"key": "CriticalAddonsOnly", "operator": "Exists"},
    ]);
    let pod = json!({"tolerations": tolerations, "containers": [{"name": "lb", "image": "rancher/klipper-lb"}]});
    let template = json!({"metadata": {"labels": {SERVICE: service}}, "spec": pod});
    json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet",
        "metadata": {"name": format!("svclb-{service}"), "namespace": "kube-system"},
        "spec": {"selector": {"matchLabels": {SERVICE: service}}, "template": template},
    })
}
