//! Shares the kubelet's settings out: what the planner must know goes to the pool, and the rest to its profile.

use anyhow::{Context, Result, bail};
use muster_shared::{
    resources::{ProfileFile, Reserved},
    values::Quantity,
};
use serde_json::Value;

use super::{
    draft::Draft,
    fields::{self, Fields},
    notes::Notes,
    secrets, yaml,
};

use crate::files;

const RESERVATIONS: [&str; 2] = ["kube-reserved", "system-reserved"];
const EVICTION: &str = "eviction-hard";
const SET_BY_THE_AGENT: [&str; 4] = ["cloud-provider", "provider-id", "node-ip", "hostname-override"];
/// hetzner-k3s's own cloud-init writes this file.
const FOREIGN_RESOLVERS: &str = "resolv-conf=/etc/k8s-resolv.conf";
/// The kubelet exits if it has one of these without the other.
const PROVIDERS: &str = "image-credential-provider-config";
const PROVIDER_FOLDER: &str = "image-credential-provider-bin-dir";
const CONFIG_FILE: &str = "/etc/rancher/k3s/kubelet-config.yaml";

pub const NOTHING_RESERVED: Reserved = Reserved { cpu: Quantity::from_millis(0), memory: Quantity::from_units(0) };

/// Without the dashes and quotes that k3s and a shell would take off.
pub fn name_and_value(argument: &str) -> (&str, &str) {
    let argument = argument.trim().trim_start_matches('-');
    let (name, value) = argument.split_once('=').unwrap_or((argument, ""));
    (name, value.trim_matches(['"', '\'']))
}

pub fn distribute(notes: &mut Notes, draft: &mut Draft) -> Result<()> {
    let arguments = std::mem::take(&mut draft.kubelet);
    let mut settings = arguments.iter().map(|argument| name_and_value(argument));
    let lacks_providers = settings.any(|(name, path)| name == PROVIDERS && names_a_missing_file(draft, name, path));
    let mut kept = Vec::new();
    for argument in &arguments {
        let (name, value) = name_and_value(argument);
        if name.is_empty() || name == EVICTION || RESERVATIONS.contains(&name) {
            continue;
        }
        let setting = format!("the kubelet's {}", name.split_whitespace().next().unwrap_or_default());
        let is_switch = ["", "true", "false"].contains(&value) && !name.contains(' ');
        if name == "node-labels" {
            draft.add_to_node(&fields::labels_in(value), &[]);
        } else if name == "register-with-taints" {
            draft.add_to_node(&Default::default(), &fields::taints_in(&setting, value)?);
        } else if SET_BY_THE_AGENT.contains(&name) || argument.ends_with(FOREIGN_RESOLVERS) {
            notes.left_out(setting, "The agent and k3s choose that for each node");
        } else if !is_switch && secrets::may_be_in(argument) {
            notes.left_out(setting, secrets::INSTEAD);
        } else if names_a_missing_file(draft, name, value) || (name == PROVIDER_FOLDER && lacks_providers) {
            notes
                .left_out(setting, "Nothing in the NodeProfile makes its file, without which the kubelet cannot start");
        } else {
            kept.push(argument.trim().trim_start_matches('-').to_owned());
        }
    }
    kept.extend(reserve(notes, draft, &arguments)?);
    if !kept.is_empty() {
        draft.profile.k3s_config.insert("kubelet-arg+".into(), kept.into());
    }
    Ok(())
}

/// A snapshot may have the file already.
fn names_a_missing_file(draft: &Draft, name: &str, path: &str) -> bool {
    let must_exist = ["config", "config-dir", "-file"].iter().any(|end| name.ends_with(end));
    must_exist && path.starts_with('/') && draft.buys() && draft.has_usual_system() && !draft.may_make(path)
}

pub fn has_valid_amounts(reservation: &str) -> bool {
    fields::labels_in(reservation).values().all(|amount| amount.parse::<Quantity>().is_ok())
}

/// Sums up what pods cannot have. Returns the argument for the eviction thresholds that are no part of that sum.
fn reserve(notes: &mut Notes, draft: &mut Draft, arguments: &[String]) -> Result<Option<String>> {
    let last = |wanted: &str| arguments.iter().map(|it| name_and_value(it)).rfind(|(name, _)| *name == wanted);
    let mut sum = None;
    for (name, amounts) in RESERVATIONS.into_iter().filter_map(last) {
        let sum = sum.get_or_insert(NOTHING_RESERVED);
        for (resource, amount) in fields::labels_in(amounts) {
            match resource.as_str() {
                "cpu" => add(&mut sum.cpu, &amount, name)?,
                "memory" => add(&mut sum.memory, &amount, name)?,
                "ephemeral-storage" | "pid" => notes.left_out(
                    format!("the kubelet's reservation of {resource}"),
                    "node.reserved keeps only CPU and memory from pods",
                ),
                _ => bail!("the kubelet's {name} has more than cpu, memory, ephemeral-storage and pid"),
            }
        }
    }

    let mut other_thresholds = Vec::new();
    let eviction = last(EVICTION).map(|(_, thresholds)| thresholds);
    for threshold in eviction.into_iter().flat_map(|all| all.split(',')).map(str::trim) {
        match threshold.strip_prefix("memory.available<") {
            Some(amount) if !amount.ends_with('%') => {
                add(&mut sum.get_or_insert(NOTHING_RESERVED).memory, amount, EVICTION)?;
                notes.add(
                    "the kubelet's eviction threshold for memory is now part of node.reserved: pods have the same \
                     room, but are no longer evicted at that threshold",
                );
            }
            Some(_) => {
                other_thresholds.push(threshold);
                notes.add(
                    "an eviction threshold in percent cannot be part of node.reserved, and stays in the NodeProfile",
                );
            }
            None => other_thresholds.push(threshold),
        }
    }

    match sum {
        Some(sum) => draft.spec.node.reserved = sum,
        None if draft.spec.node.reserved == Reserved::default() => {
            let Reserved { cpu, memory } = Reserved::default();
            notes.add(format!("where no reservation was found, node.reserved keeps {cpu} and {memory} from pods"));
        }
        None => {}
    }
    Ok((!other_thresholds.is_empty()).then(|| format!("{EVICTION}={}", other_thresholds.join(","))))
}

fn add(sum: &mut Quantity, amount: &str, argument: &str) -> Result<()> {
    let amount = amount.parse::<Quantity>().ok();
    let amount =
        amount.with_context(|| format!("the kubelet's {argument} has an amount that is not like 250m or 1Gi"))?;
    *sum = Quantity::from_millis(sum.millis().saturating_add(amount.millis()));
    Ok(())
}

/// A KubeletConfiguration. What the planner must know of it becomes arguments, which any other argument overrides.
pub fn add_config_file(notes: &mut Notes, draft: &mut Draft, setting: &str, text: &str) -> Result<()> {
    let mut config = Fields::new(setting, yaml::document(text).with_context(|| setting.to_owned())?)?;
    let mut rest = files::text::parse(text)?.pop().unwrap_or_default();
    let mut arguments = Vec::new();
    let lists = [
        ("kubeReserved", "kube-reserved", '='),
        ("systemReserved", "system-reserved", '='),
        ("evictionHard", EVICTION, '<'),
    ];
    for (field, name, sign) in lists {
        let entries: Vec<_> = config.labels(field)?.iter().map(|(key, value)| format!("{key}{sign}{value}")).collect();
        if !entries.is_empty() {
            arguments.push(format!("{name}={}", entries.join(",")));
        }
    }
    if let Some(most) = config.count("maxPods")? {
        arguments.push(format!("max-pods={}", most.0));
    }
    config.ignore(&["apiVersion", "kind"]);
    let unread = config.keys();
    if let Value::Object(fields) = &mut rest {
        fields.retain(|key, _| unread.contains(key) || key == "apiVersion" || key == "kind");
    }
    let content = serde_saphyr::to_string(&rest)?;
    if secrets::may_be_in(&content) {
        notes.left_out(format!("all but the reservations and maxPods of {setting}"), secrets::INSTEAD);
    } else if !unread.is_empty() {
        draft.profile.files.push(ProfileFile {
            path: CONFIG_FILE.into(),
            content: Some(content),
            ..Default::default()
        });
        arguments.push(format!("config={CONFIG_FILE}"));
    }
    draft.kubelet.splice(..0, arguments);
    Ok(())
}
