//! A cluster from files, as it would be after `kubectl apply`.
//!
//! ```text
//! text ─▶ lists ─▶ document ─┬─▶ objects ─▶ replicas ─┐
//!                            └────────────────────────┴─▶ pods ─▶ admission ─▶ Cluster
//! ```

mod admission;
mod applying;
mod budgets;
pub mod document;
mod json_text;
mod large_yaml;
pub mod lists;
mod objects;
mod pods;
pub mod pool_rules;
mod replica_ranges;
mod replicas;
pub mod text;
mod typed;
mod uncounted;
mod workloads;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    batch::v1::Job,
    core::v1::Pod,
};
use muster_model::{Cluster, Kind};
use muster_providers::{cluster_api, hetzner::Catalog};

use self::{document::Document, objects::Objects, pods::Pods, replicas::ExistingPods};
use crate::table::some_of;

/// How many objects a warning names before it only counts them.
const MOST_NAMED: usize = 10;

pub struct Contents {
    pub cluster: Cluster,
    pub cluster_api: cluster_api::State,
    /// About what is left out.
    pub warnings: Vec<String>,
}

pub fn read_cluster(paths: &[PathBuf], now: Timestamp) -> Result<Contents> {
    let read = |path: &PathBuf| text::read_objects(path).with_context(|| text::name_of(path));
    let texts = paths.iter().map(read).collect::<Result<Vec<_>>>()?;
    let (mut objects, mut pod_documents, mut workloads) = (Objects::default(), Vec::new(), Vec::new());
    let mut warnings = Vec::new();
    for (file, (path, json)) in paths.iter().zip(&texts).enumerate() {
        // A command that failed before a pipe or a redirection leaves this.
        if json.split_whitespace().all(|document| document == "null") {
            warnings.push(format!("{} is empty", text::name_of(path)));
        }
        let (pods, others) = add_all_but_pods(&mut objects, json).with_context(|| text::name_of(path))?;
        pod_documents.extend(pods.into_iter().map(|document| (file, document)));
        workloads.extend(others.iter().filter_map(workload_key).map(|workload| (file, workload)));
    }
    // Of two pods with one name the later wins, and the earlier must leave neither its labels nor its claims behind.
    let mut last_places = HashMap::new();
    for (place, (_, document)) in pod_documents.iter().enumerate() {
        last_places.extend(document.namespaced_name().map(|name| (name, place)));
    }

    // Pods come last, since what they are given on admission depends on the other objects.
    let (mut pods, mut existing) = (Pods::new(&objects, now), ExistingPods::default());
    for (place, (file, document)) in pod_documents.into_iter().enumerate() {
        let path = &paths[file];
        let pod = pods.decode(&document).with_context(|| format!("{}: {}", text::name_of(path), document.title()))?;
        let is_last = last_places.get(&Pod::key(&pod.metadata)).is_none_or(|last| *last <= place);
        if is_last && applying::is_made_on_install(&pod.metadata) {
            existing.note(&pod, file, &objects.replica_sets);
            pods.add(pod)?;
        }
    }
    workloads.retain(|(file, workload)| existing.are_older_than(workload, *file));
    let adopting = replicas::add(&objects, existing, &mut pods)?;
    let Pods { mut cluster, missing_classes, .. } = pods;
    admission::apply_defaults(&mut objects, &cluster);
    budgets::fill_status(&mut objects.budgets, &cluster);

    if !workloads.is_empty() {
        let names = some_of(workloads.iter().map(|(_, (_, name))| name.as_str()), MOST_NAMED);
        warnings.push(format!(
            "an earlier file has pods of {names}, so changes to replicas or templates are not planned: \
             leave those pods out, or add the new replicas under another name"
        ));
    }
    if !adopting.is_empty() {
        let names = some_of(adopting.iter().map(String::as_str), MOST_NAMED);
        warnings
            .push(format!("pods without an owner match the selector of {names}, and are taken for all its replicas"));
    }
    if !missing_classes.is_empty() {
        let names = some_of(missing_classes.iter().map(String::as_str), MOST_NAMED);
        warnings.push(format!("new pods are planned without their {names}, which the input lacks: add it"));
    }
    if !objects.uncounted.is_empty() {
        let names = some_of(objects.uncounted.iter().map(String::as_str), MOST_NAMED);
        warnings.push(format!("the pods that {names} will make are not counted: add them as Pods or as a Deployment"));
    }
    let mut cluster_api = std::mem::take(&mut objects.cluster_api);
    cluster_api.complete_files(objects.nodes.values());
    objects.add_to(&mut cluster, now);
    Ok(Contents { cluster, cluster_api, warnings })
}

/// Its kind and `namespace/name`, if people would edit it to change its pods.
fn workload_key(document: &Document) -> Option<(String, String)> {
    let is_workload = document.is::<Deployment>() || document.is::<StatefulSet>() || document.is::<Job>();
    if is_workload { Some((document.kind.clone(), document.namespaced_name()?)) } else { None }
}

/// Returns the pods, and the others.
fn add_all_but_pods<'t>(objects: &mut Objects, json: &'t str) -> Result<(Vec<Document<'t>>, Vec<Document<'t>>)> {
    let (pods, others): (Vec<_>, Vec<_>) = lists::objects_in(json)?.into_iter().partition(Document::is::<Pod>);
    others.iter().try_for_each(|document| objects.add(document))?;
    Ok((pods, others))
}

pub fn read_catalog(path: &Path) -> Result<Catalog> {
    let read = || {
        let catalog: Catalog = serde_path_to_error::deserialize(text::read(path)?.pop().context("it is empty")?)?;
        ensure!(!catalog.server_types.is_empty(), "server_types is empty");
        Ok(catalog)
    };
    read().with_context(|| format!("{} is not a catalog with Hetzner's server_types and pricing", text::name_of(path)))
}
