//! Finds the objects in a file's documents, with lists taken apart.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::document::Document;

/// Three times the pods that Kubernetes supports in one cluster.
pub const MOST_OBJECTS: usize = 500_000;
const DEEPEST: usize = 16;

/// The fields that tell an object from a list.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Outline<'t> {
    #[serde(borrow)]
    api_version: Option<&'t RawValue>,
    kind: Option<&'t RawValue>,
    items: Option<&'t RawValue>,
}

/// The items of a typed list, such as a PodList, take their API version and kind from it.
#[derive(Clone, Copy, Default)]
struct Around<'l> {
    api_version: &'l str,
    kind: &'l str,
    depth: usize,
}

/// `json` holds any number of values.
pub fn objects_in(json: &str) -> Result<Vec<Document<'_>>> {
    let mut found = Vec::new();
    for (number, value) in (1_u64..).zip(serde_json::Deserializer::from_str(json).into_iter::<&RawValue>()) {
        collect(value?.get(), Around::default(), &mut found).with_context(|| format!("document {number}"))?;
    }
    Ok(found)
}

fn collect<'t>(json: &'t str, around: Around, found: &mut Vec<Document<'t>>) -> Result<()> {
    match json.strip_prefix('{') {
        Some(inside) if inside.trim_start() == "}" => return Ok(()),
        Some(_) => {}
        None if json == "null" => return Ok(()),
        None if json.starts_with('[') => return collect_items(json, around, found),
        None => bail!("it is not a Kubernetes object"),
    }
    let outline: Outline = serde_json::from_str(json)?;
    let text = |field: Option<&RawValue>| serde_json::from_str::<String>(field?.get()).ok();
    let api_version = text(outline.api_version).unwrap_or_else(|| around.api_version.into());
    let kind = text(outline.kind).unwrap_or_else(|| around.kind.into());
    ensure!(!kind.is_empty(), "it has no kind");
    ensure!(kind.len().max(api_version.len()) <= 253, "its kind or apiVersion is longer than 253 characters");
    let items = outline.items.map(RawValue::get).filter(|items| items.starts_with('['));
    if let Some((kind, items)) = kind.strip_suffix("List").zip(items) {
        return collect_items(items, Around { api_version: &api_version, kind, ..around }, found);
    }
    ensure!(!api_version.is_empty(), "the {kind} has no apiVersion");
    ensure!(found.len() < MOST_OBJECTS, "there are more than {MOST_OBJECTS} objects: plan fewer at once");
    found.push(Document { api_version, kind, json });
    Ok(())
}

fn collect_items<'t>(json: &'t str, around: Around, found: &mut Vec<Document<'t>>) -> Result<()> {
    ensure!(around.depth < DEEPEST, "there are more than {DEEPEST} lists inside each other");
    let inside = Around { depth: around.depth + 1, ..around };
    for (index, item) in serde_json::from_str::<Vec<&RawValue>>(json)?.into_iter().enumerate() {
        collect(item.get(), inside, found).with_context(|| format!("items[{index}]"))?;
    }
    Ok(())
}
