//! The values of Cluster Autoscaler's Helm chart, as the container that the chart makes of them.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Container, Volume};
use serde_json::{Value, json};

use super::{Import, fields::Fields, notes::Unsupported, scale_down, yaml};

pub const ADVICE: &str = "give the output of `helm template` instead, or import from the live cluster";
/// Where k3s's HelmChart, Argo CD's Application and Flux's ConfigMaps have values as text.
const HOLD_TEXT: [&str; 3] = ["valuesContent", "values", "values.yaml"];
/// Beside the values, these bring in others.
const OVERRIDES: [&str; 5] = ["valuesFrom", "valuesSecrets", "set", "parameters", "valueFiles"];
const OF_THE_PROCESS: Unsupported =
    Unsupported { names: "*", instead: "That is about Cluster Autoscaler's own process" };

pub struct Values {
    fields: Fields,
    overrides: Vec<String>,
}

pub struct Release {
    pub container: Container,
    pub volumes: Vec<Volume>,
    unread: Vec<String>,
    unread_in_groups: Vec<String>,
    overrides: Vec<String>,
}

/// The chart's values in a document, be it a values file, that of a chart around this one, or a release's object.
pub fn find(document: &Value) -> Result<Vec<Values>> {
    let mut found = Vec::new();
    let Value::Object(entries) = document else {
        for item in document.as_array().into_iter().flatten() {
            found.extend(find(item)?);
        }
        return Ok(found);
    };
    let is_for_hetzner = document["cloudProvider"] == "hetzner";
    if entries.contains_key("autoscalingGroups") || (is_for_hetzner && entries.contains_key("extraArgs")) {
        return Ok(vec![Values { fields: Fields::new("", document.clone())?, overrides: Vec::new() }]);
    }
    for (key, value) in entries {
        match value.as_str() {
            Some(text) if HOLD_TEXT.contains(&key.as_str()) && text.contains("autoscalingGroups") => {
                found.extend(find(&yaml::document(text).with_context(|| key.clone())?)?);
            }
            _ => found.extend(find(value)?),
        }
    }
    for values in &mut found {
        values.overrides.extend(OVERRIDES.into_iter().filter(|key| entries.contains_key(*key)).map(String::from));
    }
    Ok(found)
}

impl Values {
    pub fn release(self) -> Result<Release> {
        let mut values = self.fields;
        let mut mounts: Vec<_> = items(&mut values, "extraVolumeMounts")?;
        let mut volumes: Vec<_> = items(&mut values, "extraVolumes")?;
        let mut secrets = values.section("extraVolumeSecrets")?;
        for name in secrets.keys() {
            let mut secret = secrets.section(&name)?;
            mounts.push(json!({"name": name, "mountPath": secret.required("mountPath")?}));
            let source = json!({"secretName": store_name(&mut secret)?, "items": secret.take("items")});
            volumes.push(json!({"name": name, "secret": source}));
        }
        let mut env_from = Vec::new();
        for (key, field) in [("envFromSecret", "secretRef"), ("envFromConfigMap", "configMapRef")] {
            env_from.extend(values.text(key)?.map(|name| json!({field: {"name": name}})));
        }
        let mut unread_in_groups = Vec::new();
        let (args, env) = (arguments(&mut values, &mut unread_in_groups)?, variables(&mut values)?);
        let mut pod = json!({
            "container": {"name": "main", "args": args, "env": env, "envFrom": env_from, "volumeMounts": mounts},
            "volumes": volumes,
        });
        keep_only_text(&mut pod);
        // The decoder's own message quotes the value, which may be a token.
        let malformed = || format!("its volumes are malformed: {ADVICE}");
        Ok(Release {
            container: serde_json::from_value(pod["container"].take()).ok().with_context(malformed)?,
            volumes: serde_json::from_value(pod["volumes"].take()).ok().with_context(malformed)?,
            unread: values.unread(),
            unread_in_groups,
            overrides: self.overrides,
        })
    }
}

impl Release {
    pub fn add_notes_to(&self, import: &mut Import) {
        for key in &self.overrides {
            import.notes.left_out(key, &format!("Only the values beside it were read. If it sets others, {ADVICE}"));
        }
        for path in &self.unread_in_groups {
            import.notes.left_out(path, "The chart ignores it too. Labels and taints go under node in the NodePool");
        }
        let (of_pools, others) = self
            .unread
            .iter()
            .cloned()
            .partition(|key| ["expanderPriorities", "autoDiscovery"].contains(&key.as_str()));
        import.notes.all_left_out(of_pools, scale_down::UNSUPPORTED);
        import.notes.all_left_out(others, &[OF_THE_PROCESS]);
    }
}

fn items(values: &mut Fields, key: &str) -> Result<Vec<Value>> {
    Ok(values.items(key)?.into_iter().flatten().map(|(_, item)| item).collect())
}

/// Numbers and booleans were read as text, which these fields do not take. None says where a file is.
fn keep_only_text(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            let is_typed = |key: &str| ["readOnly", "optional", "defaultMode", "mode"].contains(&key);
            fields.retain(|key, field| !is_typed(key) && !field.is_null());
            fields.values_mut().for_each(keep_only_text);
        }
        Value::Array(items) => items.iter_mut().for_each(keep_only_text),
        _ => {}
    }
}

fn arguments(values: &mut Fields, unread: &mut Vec<String>) -> Result<Vec<String>> {
    let provider = values.text("cloudProvider")?;
    ensure!(provider.is_none_or(|it| it.eq_ignore_ascii_case("hetzner")), "its cloudProvider is not hetzner");
    let mut arguments = Vec::new();
    for mut group in values.sections("autoscalingGroups")? {
        let (min, max) = (group.required_count("minSize")?.0, group.required_count("maxSize")?.0);
        let (server_type, location) = (group.required("instanceType")?, group.required("region")?);
        arguments.push(format!("--nodes={min}:{max}:{server_type}:{location}:{}", group.required("name")?));
        unread.extend(group.unread());
    }
    let mut extra = values.section("extraArgs")?;
    for key in extra.keys() {
        // The chart cuts a key at `_`, so that a flag can be given twice.
        let name = key.split('_').next().unwrap_or_default();
        let value = if extra.has(&key) { extra.text(&key)?.unwrap_or_default() } else { "true".into() };
        arguments.push(format!("--{name}={value}"));
    }
    // Each is one word, whatever it holds.
    let mut words = Vec::new();
    for argument in arguments {
        words.push(shlex::try_quote(&argument).context("an argument has a NUL in it")?.into_owned());
    }
    words.extend(values.texts("customArgs")?.unwrap_or_default());
    Ok(words)
}

fn variables(values: &mut Fields) -> Result<Vec<Value>> {
    let (mut plain, mut variables) = (values.section("extraEnv")?, Vec::new());
    for name in plain.keys() {
        variables.push(json!({"name": name, "value": plain.text(&name)?}));
    }
    for (key, field) in [("extraEnvConfigMaps", "configMapKeyRef"), ("extraEnvSecrets", "secretKeyRef")] {
        let mut references = values.section(key)?;
        for name in references.keys() {
            let mut reference = references.section(&name)?;
            let source = json!({"name": store_name(&mut reference)?, "key": reference.required("key")?});
            variables.push(json!({"name": name, "valueFrom": {field: source}}));
        }
    }
    Ok(variables)
}

/// Without a name the chart takes one from the release's, which the values do not tell.
fn store_name(reference: &mut Fields) -> Result<String> {
    Ok(reference.text("name")?.unwrap_or("that is named after the release".into()))
}
