//! From a cluster without Muster to its first server, with the real `helm`.

use muster_lab::{Json, Lab, manifest};
use serde_json::json;

use crate::shell::Shell;

fn token_secret(namespace: &str) -> String {
    format!(
        "kubectl create namespace {namespace}
         printenv HCLOUD_TOKEN | kubectl -n {namespace} create secret generic hetzner --from-file=token=/dev/stdin\n"
    )
}

#[tokio::test]
async fn the_chart_needs_two_values_discovers_the_rest_and_leaves_servers_when_uninstalled() {
    let lab = Lab::options().bare().start().await;
    let (key, firewall) = lab.hetzner.with(|project| {
        let (_, key, firewall) =
            (project.add_ssh_key("laptop"), project.add_ssh_key("shop"), project.add_firewall("k3s"));
        project.server_mut("control-plane").firewalls.push(firewall);
        (key, firewall)
    });
    let (shell, install) =
        (Shell::of(&lab), "helm install pools packaging/chart -n autoscaling --set hetzner.tokenSecret=hetzner");
    shell.run(&token_secret("autoscaling")).await;
    assert!(shell.try_run(install).await.unwrap_err().contains("clusterName"));
    shell.run("kubectl label namespace autoscaling pod-security.kubernetes.io/enforce=restricted").await;
    shell.run(&format!("{install} --set clusterName=shop --set logFormat=json")).await;

    lab.scaler.set_env("MUSTER_SERVER_URL", "");
    lab.run_installed_scaler().await.unwrap();
    lab.apply(&manifest::pool("workers", "min: 1")).await;
    lab.pool_reports("workers", "NoServerAddress").await;
    // Kubernetes refuses a loopback address in an EndpointSlice, so this order cannot join.
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": {"name": "kubernetes"},
        "addressType": "IPv4", "endpoints": [{"addresses": ["10.0.1.1"]}, {"addresses": ["10.0.1.9"]}], "ports": [{"port": 6443}],
    });
    lab.fleet.before_boot(|_, _| muster_lab::fleet::Boot::Held);
    lab.apply(&slice.to_string()).await;
    let order = lab.eventually("an order", async || lab.orders().pop()).await.body;
    assert!(order["user_data"].text().contains("--server=https://10.0.1.1:6443"));
    assert!(order["user_data"].text().contains("MUSTER_SERVERS='https://10.0.1.1:6443 https://10.0.1.9:6443'"));
    assert_eq!((&order["ssh_keys"], &order["firewalls"]), (&json!([key]), &json!([{"firewall": firewall}])));
    assert_eq!(order["networks"].items().len(), 1);
    assert!(lab.scaler.log().lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()));

    lab.eventually("the scaler has reported", async || lab.get("scalerreports", "scaler").await).await;
    let line = shell.run("env -u MUSTER_AGENT_URL -u MUSTER_AGENT_SHA256 muster invite --pool workers").await;
    assert!(line.contains("/namespaces/autoscaling/services/muster:http/"), "{line}");

    let refusal = shell.try_run("muster kubeconfig").await.unwrap_err();
    assert!(refusal.contains("would take them from autoscaling/"), "{refusal}");

    shell.run("helm uninstall pools -n autoscaling").await;
    assert_eq!((lab.list("machines").await.len(), lab.list("nodepools").await.len(), lab.servers().len()), (2, 1, 1));
    shell.run(&format!("{} --set clusterName=shop --take-ownership", install.replace("pools", "again"))).await;
}

#[tokio::test]
async fn a_scaler_for_another_cluster_works_with_its_own_kubeconfig_and_nothing_more() {
    let lab = Lab::options().bare().start().await;
    let (shell, kubeconfig) = (Shell::of(&lab), lab.folder().join("shop.kubeconfig").display().to_string());
    shell.run(&token_secret("clusters")).await;
    shell.run(&format!("muster kubeconfig >'{kubeconfig}'")).await;
    shell
        .run(&format!("kubectl -n clusters create secret generic shop-kubeconfig --from-file=value='{kubeconfig}'"))
        .await;
    let install = "helm install shop packaging/chart -n clusters --set clusterName=shop \
                   --set hetzner.tokenSecret=hetzner --set kubeconfig.secret=shop-kubeconfig";
    assert!(shell.try_run(install).await.unwrap_err().contains("set agent.url"));
    shell.run(&format!("{install} --set agent.baked=true")).await;
    let kinds = shell.run("helm get manifest shop -n clusters | grep ^kind: | sort").await;
    assert_eq!(kinds, "kind: Deployment\nkind: Service\n");

    lab.run_installed_scaler().await.unwrap();
    assert!(!lab.scaler.environment().contains_key("KUBECONFIG"), "the pod has a service account token");
    lab.apply(&manifest::pool("workers", "min: 1")).await;
    lab.settled("workers", 1).await;
    let refusal = shell.try_run(&format!("kubectl --kubeconfig '{kubeconfig}' get secrets -A")).await.unwrap_err();
    assert!(refusal.contains("forbidden"), "{refusal}");
}

#[tokio::test]
async fn the_plain_manifests_install_a_scaler_that_buys() {
    let lab = Lab::options().bare().start().await;
    let shell = Shell::of(&lab);
    let install = "echo '{replicas: 2, clusterName: shop}' | packaging/render.sh plain -f - | kubectl apply -f -";
    shell.run(&(token_secret("muster-system") + install)).await;
    lab.run_installed_scaler().await.unwrap();
    lab.apply(&manifest::pool("workers", "min: 1")).await;
    lab.settled("workers", 1).await;
    assert_eq!(lab.servers()[0].labels["muster.k3s/cluster"], "shop");

    // An upgrade that forgets the name.
    lab.scaler.stop().await.unwrap();
    shell.run("packaging/render.sh plain | kubectl apply -f -").await;
    lab.eventually("the old pods have gone", async || {
        let pods = lab.list("pods?labelSelector=app.kubernetes.io/name=muster").await;
        pods.iter().all(|pod| !pod["spec"].to_string().contains("--cluster-name=shop"))
    })
    .await;
    lab.run_installed_scaler().await.unwrap();
    let warnings = async || lab.get("nodepools", "workers").await.unwrap()["status"]["warnings"].to_string();
    lab.eventually("the pool says so", async || warnings().await.contains("bought for the cluster shop")).await;
}

#[tokio::test]
async fn each_releases_alerts_are_about_its_own_scaler_and_shadow_mode_needs_a_token() {
    let lab = Lab::options().bare().start().await;
    let shell = Shell::of(&lab);
    let render = "packaging/render.sh plain --set monitoring.alerts=true,monitoring.serviceMonitor=true";
    let rules = shell.run(&format!("{render} | grep expr:")).await;
    let own = r#"{namespace="muster-system",service="muster""#;
    assert_eq!((rules.matches("muster_").count(), rules.matches(own).count()), (7, 7), "{rules}");

    let shadow = "helm template packaging/chart --kube-version 1.30.0 --set clusterAPI.namespace=prod,shadow=true";
    assert!(shell.try_run(shadow).await.unwrap_err().contains("set hetzner.tokenSecret"));
}
