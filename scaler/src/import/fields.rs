//! Reads a mapping field by field, and knows afterwards which were not read.

use anyhow::{Result, anyhow, bail, ensure};
use muster_shared::{
    resources::{Labels, Taint, TaintEffect},
    values::Count,
};
use serde_json::{Map, Value};

/// The key of a mapping that stands for a value which only Terraform can work out. Under it is what the value needs.
pub const COMPUTED: &str = "(computed)";
/// Beside that key, for text of which parts are known: the text, with [`COMPUTED`] in place of the other parts.
pub const KNOWN_PARTS: &str = "(known parts)";

#[derive(Debug, thiserror::Error)]
#[error("{path} is worked out by Terraform from {needs}: {}", remedy(needs))]
pub struct Computed {
    path: String,
    needs: String,
}

fn remedy(needs: &str) -> &'static str {
    if needs.starts_with("var.") {
        "give --var-file, or in a copy of the file, write its value out"
    } else {
        "in a copy of the file, write its value out"
    }
}

pub struct Fields {
    path: String,
    entries: Map<String, Value>,
}

fn mismatch(path: &str, value: &Value, wanted: &str) -> anyhow::Error {
    match value.get(COMPUTED).and_then(Value::as_str) {
        Some(needs) => Computed { path: path.into(), needs: needs.into() }.into(),
        None => anyhow!("{path} is not {wanted}"),
    }
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.trim().is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

pub fn as_text(path: &str, value: Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        Value::Null => Ok(String::new()),
        other => Err(mismatch(path, &other, "text")),
    }
}

impl Fields {
    pub fn new(path: impl Into<String>, value: Value) -> Result<Self> {
        let path = path.into();
        match value {
            Value::Object(entries) if !entries.contains_key(COMPUTED) => Ok(Self { path, entries }),
            Value::Null => Ok(Self { path, entries: Map::new() }),
            other => Err(mismatch(if path.is_empty() { "it" } else { &path }, &other, "a mapping")),
        }
    }

    pub fn keys(&self) -> Vec<String> {
        self.entries.keys().cloned().collect()
    }

    /// Whether the field has yet to be read, be it blank or not.
    pub fn has(&self, key: &str) -> bool {
        self.entries.get(key).is_some_and(|value| !value.is_null())
    }

    pub fn is_blank(&self, key: &str) -> bool {
        self.entries.get(key).is_none_or(is_blank)
    }

    /// Of the names that a setting has had, the one in use here, or else the first.
    pub fn spelling<'n>(&self, names: &[&'n str]) -> &'n str {
        names.iter().find(|name| self.has(name)).or(names.first()).copied().unwrap_or_default()
    }

    pub fn path_of(&self, key: &str) -> String {
        if self.path.is_empty() { key.into() } else { format!("{}.{key}", self.path) }
    }

    /// Letter case is ignored, as Cluster Autoscaler ignores it.
    pub fn take(&mut self, key: &str) -> Option<Value> {
        let spelt = self.entries.keys().find(|own| own.eq_ignore_ascii_case(key))?.clone();
        self.entries.remove(key).or_else(|| self.entries.remove(&spelt)).filter(|value| !value.is_null())
    }

    /// For fields that are of no concern to a node pool.
    pub fn ignore(&mut self, keys: &[&str]) {
        for key in keys {
            self.take(key);
        }
    }

    pub fn text(&mut self, key: &str) -> Result<Option<String>> {
        let text = self.take(key).map(|value| as_text(&self.path_of(key), value)).transpose()?;
        Ok(text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()))
    }

    /// As [`Self::text`], for a setting of which an empty value says nothing that could be followed.
    pub fn non_empty_text(&mut self, key: &str) -> Result<Option<String>> {
        ensure!(!self.has(key) || !self.is_blank(key), "{} is empty: give it a value, or remove it", self.path_of(key));
        self.text(key)
    }

    /// The text of a file or a script, with its indentation.
    pub fn verbatim(&mut self, key: &str) -> Result<Option<String>> {
        let value = self.take(key).filter(|value| !is_blank(value));
        value.map(|value| as_text(&self.path_of(key), value)).transpose()
    }

    pub fn required(&mut self, key: &str) -> Result<String> {
        self.non_empty_text(key)?.ok_or_else(|| anyhow!("{} is missing", self.path_of(key)))
    }

    pub fn count(&mut self, key: &str) -> Result<Option<Count>> {
        let count = self.non_empty_text(key)?.map(|text| text.strip_suffix(".0").unwrap_or(&text).parse()).transpose();
        count.map_err(|_| anyhow!("{} is not a whole number from 0 to 99999", self.path_of(key)))
    }

    pub fn required_count(&mut self, key: &str) -> Result<Count> {
        self.count(key)?.ok_or_else(|| anyhow!("{} is missing", self.path_of(key)))
    }

    pub fn boolean(&mut self, key: &str) -> Result<Option<bool>> {
        match self.non_empty_text(key)?.map(|text| text.to_lowercase()).as_deref() {
            None => Ok(None),
            Some("true" | "yes" | "on" | "t" | "y" | "1") => Ok(Some(true)),
            Some("false" | "no" | "off" | "f" | "n" | "0") => Ok(Some(false)),
            Some(_) => bail!("{} is neither true nor false", self.path_of(key)),
        }
    }

    pub fn section(&mut self, key: &str) -> Result<Self> {
        Self::new(self.path_of(key), self.take(key).unwrap_or_default())
    }

    /// Each with its path.
    pub fn items(&mut self, key: &str) -> Result<Option<Vec<(String, Value)>>> {
        let path = self.path_of(key);
        match self.take(key) {
            None => Ok(None),
            Some(Value::Array(items)) => Ok(Some((0..).map(|index| format!("{path}[{index}]")).zip(items).collect())),
            Some(other) => Err(mismatch(&path, &other, "a list")),
        }
    }

    pub fn sections(&mut self, key: &str) -> Result<Vec<Self>> {
        self.items(key)?.into_iter().flatten().map(|(path, item)| Self::new(path, item)).collect()
    }

    pub fn texts(&mut self, key: &str) -> Result<Option<Vec<String>>> {
        self.items(key)?.map(|items| items.into_iter().map(|(path, item)| as_text(&path, item)).collect()).transpose()
    }

    /// A list, or one text in place of a list of one.
    pub fn one_or_more(&mut self, key: &str) -> Result<Vec<String>> {
        if self.entries.get(key).is_some_and(Value::is_string) {
            return Ok(self.text(key)?.into_iter().collect());
        }
        Ok(self.texts(key)?.unwrap_or_default())
    }

    /// From a mapping, or a list of `key=value` or of `{key, value}`.
    pub fn labels(&mut self, key: &str) -> Result<Labels> {
        let (path, mut labels) = (self.path_of(key), Labels::new());
        match self.take(key).unwrap_or_default() {
            Value::Array(items) => {
                for (index, item) in items.into_iter().enumerate() {
                    if let Value::String(text) = &item {
                        labels.extend(labels_in(text));
                        continue;
                    }
                    let mut pair = Self::new(format!("{path}[{index}]"), item)?;
                    labels.insert(pair.required("key")?, pair.text("value")?.unwrap_or_default());
                    pair.refuse_unread()?;
                }
            }
            other => {
                for (key, value) in Self::new(&path, other)?.entries {
                    let value = as_text(&format!("{path}.{key}"), value)?;
                    labels.insert(key, value);
                }
            }
        }
        Ok(labels)
    }

    /// From a list of `key=value:Effect`, of `{key, value, effect}`, or of `{key, value: "value:Effect"}`.
    pub fn taints(&mut self, key: &str) -> Result<Vec<Taint>> {
        let mut taints = Vec::new();
        for (path, item) in self.items(key)?.into_iter().flatten() {
            let text = match item {
                Value::String(text) => text,
                other => {
                    let mut parts = Self::new(&path, other)?;
                    let mut text = format!("{}={}", parts.required("key")?, parts.text("value")?.unwrap_or_default());
                    if let Some(effect) = parts.text("effect")? {
                        text = format!("{}:{effect}", text.trim_end_matches(&format!(":{effect}")));
                    }
                    parts.refuse_unread()?;
                    text
                }
            };
            taints.extend(taints_in(&path, &text)?);
        }
        Ok(taints)
    }

    /// A misspelt `value` would otherwise pass for an empty one.
    fn refuse_unread(self) -> Result<()> {
        let rest = self.unread();
        ensure!(rest.is_empty(), "{} is unknown: correct or remove it", rest.join(", "));
        Ok(())
    }

    /// The paths of the fields that were not read, and say something.
    pub fn unread(self) -> Vec<String> {
        self.entries.iter().filter(|(_, value)| !is_blank(value)).map(|(key, _)| self.path_of(key)).collect()
    }
}

fn comma_separated(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|part| !part.is_empty())
}

/// From `key=value,key=value`, as the kubelet reads it.
pub fn labels_in(text: &str) -> Labels {
    let pairs = comma_separated(text).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.map(|(key, value)| (key.trim().into(), value.trim().into())).collect()
}

/// From `key=value:Effect,key:Effect`. Without an effect it is NoSchedule, as in hetzner-k3s.
pub fn taints_in(path: &str, text: &str) -> Result<Vec<Taint>> {
    let mut taints = Vec::new();
    for text in comma_separated(text) {
        let (pair, effect) = text.rsplit_once(':').unwrap_or((text, "NoSchedule"));
        let effects = [TaintEffect::NoSchedule, TaintEffect::PreferNoSchedule, TaintEffect::NoExecute];
        let effect = effects.into_iter().find(|known| known.as_str().eq_ignore_ascii_case(effect));
        match effect.and_then(|effect| format!("{pair}:{}", effect.as_str()).parse().ok()) {
            Some(taint) => taints.push(taint),
            None => bail!("{path} is not a taint with the effect NoSchedule, PreferNoSchedule or NoExecute"),
        }
    }
    Ok(taints)
}
