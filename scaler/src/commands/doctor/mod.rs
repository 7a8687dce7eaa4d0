mod cluster_api;
mod finding;
mod nodes;
mod pools;
mod ranges;
mod rights;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::{core::v1::Node, networking::v1::ServiceCIDR};
use kube::{Api, api::ListParams};
use muster_model::counted;
use muster_providers::hetzner::{self, Access, Cause, Hetzner};
use muster_shared::{errors::describe, keys};
use serde_json::json;

use self::{
    finding::{Check, Finding, Severity},
    ranges::Ranges,
};
use super::{
    autoscalers,
    console::{self, Format, Palette},
    leader::Leader,
    live::{Live, uses_only_cluster_api},
};
use crate::{connection::Connection, flags::SettingsFlags};

const NEW_TOKEN: &str = "set HCLOUD_TOKEN to the scaler's token: a Read & Write one of the cluster's Hetzner project";
const AS_ADMIN: &str = "run this again as a cluster admin";

#[derive(clap::Args)]
pub struct Args {
    /// How to print the findings
    #[arg(short, long, value_enum, default_value_t = Format::Table, ignore_case = true)]
    output: Format,
    /// The scaler's namespace [default: the one that it has reported, or muster-system]
    #[arg(long, env = "MUSTER_NAMESPACE")]
    namespace: Option<String>,
    /// The scaler's service account
    #[arg(long, default_value = "muster", value_name = "NAME")]
    service_account: String,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    hetzner: Access,
    #[command(flatten)]
    settings: SettingsFlags,
}

pub async fn run(args: Args) -> Result<()> {
    // A token that cannot even be read is no fault of the cluster's.
    args.hetzner.connect()?;
    let findings = match Live::open(&args.connection, &args.hetzner, &args.settings).await {
        Ok(live) => examine(&live, &args).await,
        Err(error) => {
            vec![Check::Cluster.problem(describe(&error), "give a working --kubeconfig, and install Muster there")]
        }
    };
    console::print(&match args.output {
        Format::Table => findings.iter().map(|it| it.render(Palette::of_stdout())).collect::<Vec<_>>().join("\n"),
        Format::Json => serde_json::to_string_pretty(&json!({"findings": findings}))?,
    })?;
    let problems = findings.iter().filter(|finding| finding.severity == Severity::Problem).count();
    ensure!(problems == 0, "found {}", counted(problems, "problem"));
    Ok(())
}

/// At least one finding for every check, in their order.
async fn examine(live: &Live, args: &Args) -> Vec<Finding> {
    let unreadable = live.cluster.unreadable.iter().map(|((kind, name), cause)| {
        Check::Cluster.problem(format!("{kind} {name} cannot be read: {cause}"), format!("kubectl edit {kind} {name}"))
    });
    let mut findings: Vec<_> = unreadable.collect();
    let leader = &live.scaler.leader;
    findings.push(match leader {
        Leader::Leading { .. } => Finding { detail: leader.describe(), ..Check::Scaler.passed() },
        Leader::Absent { .. } => {
            Check::Scaler.problem(leader.describe(), "see the Deployment muster and its log, or install it")
        }
        Leader::Shadow { .. } => {
            Check::Scaler.warning(leader.describe(), "set the chart's shadow to false when it is to act")
        }
        Leader::Unknown { .. } => Check::Scaler.skipped(leader.describe(), AS_ADMIN),
    });
    if matches!(leader, Leader::Shadow { .. }) {
        let not_yet = [Check::Rbac, Check::Autoscalers];
        findings.extend(
            not_yet.map(|check| check.skipped("it does not matter in shadow mode", "run this again afterwards")),
        );
    } else {
        findings.extend(check_rights_and_rivals(live, args).await);
    }
    findings.extend(nodes::check(&live.snapshot(Timestamp::now())));
    findings.extend(cluster_api::check(live).await);
    let mut checks = Check::OF_CLUSTER.to_vec();
    if !uses_only_cluster_api(&live.cluster) {
        findings.extend(check_hetzner(live).await);
        checks.extend([Check::Token].into_iter().chain(Check::OF_PROJECT));
    }
    for check in checks {
        if findings.iter().all(|finding| finding.check != check) {
            findings.push(check.passed());
        }
    }
    findings.sort_by_key(|finding| finding.check);
    findings
}

async fn check_hetzner(live: &Live) -> Vec<Finding> {
    let of_project = match (&live.hetzner, live.staleness()) {
        (None, _) => Err(Check::Token.problem("there is no Hetzner token", NEW_TOKEN)),
        (_, Some(cause)) => Err(Check::Token.problem(cause, NEW_TOKEN)),
        (Some(hetzner), None) => examine_project(live, hetzner)
            .await
            .map_err(|error| Check::Token.problem(describe(&error), "run this again once that is resolved")),
    };
    of_project.unwrap_or_else(|cause| {
        let skipped = Check::OF_PROJECT.map(|check| check.skipped("Hetzner cannot be read", "see Token"));
        skipped.into_iter().chain([cause]).collect()
    })
}

async fn check_rights_and_rivals(live: &Live, args: &Args) -> Vec<Finding> {
    let namespace = args.namespace.as_deref().or(live.scaler.namespace.as_deref()).unwrap_or(rights::SHIPPED_NAMESPACE);
    let rights = rights::check(&live.client, namespace, &args.service_account).await;
    let mut findings = rights.unwrap_or_else(|error| vec![Check::Rbac.skipped(describe(&error), AS_ADMIN)]);
    match autoscalers::deployments(&live.client).await {
        Ok(all) => findings.extend(autoscalers::running(&all).map(|rival| {
            Check::Autoscalers.problem(format!("{}, and buys for the same pods", rival.describe()), rival.how_to_stop())
        })),
        Err(error) => findings.push(Check::Autoscalers.skipped(describe(&error), AS_ADMIN)),
    }
    findings
}

async fn examine_project(live: &Live, hetzner: &hetzner::Client) -> Result<Vec<Finding>> {
    let servers = Api::<Node>::all(live.client.clone()).list(&ListParams::default().labels(keys::CONTROL_PLANE)).await;
    let servers = servers.context("cannot list the k3s servers' Nodes")?.items;
    // Kubernetes has these from 1.33 on.
    let service_ranges = Api::<ServiceCIDR>::all(live.client.clone()).list(&ListParams::default()).await;
    let ranges = Ranges::of(&servers, &service_ranges.map(|list| list.items).unwrap_or_default());
    let snapshot = live.snapshot(Timestamp::now());
    let checkup = muster_planner::checkup(&snapshot, &muster_lifecycle::observe(&snapshot));
    let mut findings = pools::check(live, &checkup, &ranges);

    match hetzner.try_writing().await {
        Err(fault) if fault.cause == Cause::Token && matches!(live.scaler.leader, Leader::Shadow { .. }) => {
            findings.push(Check::Token.warning("the token can only read, which is enough in shadow mode", NEW_TOKEN))
        }
        Err(fault) if fault.cause == Cause::Token => {
            findings.push(Check::Token.problem("the token can only read", NEW_TOKEN))
        }
        other => other.context("cannot try the token")?,
    }
    let server_id = |node: &Node| keys::cloud_server(node.spec.as_ref()?.provider_id.as_ref()?);
    if let Some(id) = servers.iter().find_map(server_id)
        && hetzner.server(id).await?.is_none()
    {
        let detail = format!("the token's project does not have the server {id}, which runs the control plane");
        findings.push(Check::Token.problem(detail, NEW_TOKEN));
    }
    Ok(findings)
}
