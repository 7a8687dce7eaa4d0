//! Reads a mapping field by field, and knows afterwards which were not read.

use anyhow::{Result, anyhow, bail};
use muster_shared::{
    resources::{Labels, Taint, TaintEffect},
    values::Count,
};
use serde_json::{Map, Value};

/// The only key of a mapping that stands for a value which Terraform would have to work out.
pub const COMPUTED: &str = "(computed)";

pub struct Fields {
    path: String,
    entries: Map<String, Value>,
}

fn mismatch(path: &str, value: &Value, wanted: &str) -> anyhow::Error {
    if value.get(COMPUTED).is_some() {
        anyhow!("{path} is worked out by Terraform: in a copy of the file, write its value out")
    } else {
        anyhow!("{path} is not {wanted}")
    }
}

fn as_text(path: &str, value: Value) -> Result<String> {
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

    pub fn size(&self) -> usize {
        self.entries.len()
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
        keys.iter().for_each(|key| drop(self.take(key)));
    }

    pub fn text(&mut self, key: &str) -> Result<Option<String>> {
        let text = self.take(key).map(|value| as_text(&self.path_of(key), value)).transpose()?;
        Ok(text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()))
    }

    pub fn required(&mut self, key: &str) -> Result<String> {
        self.text(key)?.ok_or_else(|| anyhow!("{} is missing", self.path_of(key)))
    }

    pub fn count(&mut self, key: &str) -> Result<Option<Count>> {
        let count = self.text(key)?.map(|text| text.parse()).transpose();
        count.map_err(|_| anyhow!("{} is not a whole number from 0 to 99999", self.path_of(key)))
    }

    pub fn switch(&mut self, key: &str) -> Result<Option<bool>> {
        match self.text(key)?.map(|text| text.to_lowercase()).as_deref() {
            None => Ok(None),
            Some("true" | "yes" | "on" | "t" | "1") => Ok(Some(true)),
            Some("false" | "no" | "off" | "f" | "0") => Ok(Some(false)),
            Some(_) => bail!("{} is neither true nor false", self.path_of(key)),
        }
    }

    pub fn section(&mut self, key: &str) -> Result<Self> {
        Self::new(self.path_of(key), self.take(key).unwrap_or_default())
    }

    fn items(&mut self, key: &str) -> Result<Option<Vec<(String, Value)>>> {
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

    /// From a mapping, or a list of `key=value` or of `{key, value}`.
    pub fn labels(&mut self, key: &str) -> Result<Labels> {
        let path = self.path_of(key);
        let pair = |item: Value| match item {
            Value::String(text) => {
                let (key, value) = text.split_once('=').unwrap_or((&text, ""));
                Ok((key.trim().to_owned(), value.trim().to_owned()))
            }
            other => {
                let mut pair = Self::new(&path, other)?;
                Ok((pair.required("key")?, pair.text("value")?.unwrap_or_default()))
            }
        };
        match self.take(key).unwrap_or_default() {
            Value::Array(items) => items.into_iter().map(pair).collect(),
            other => Self::new(&path, other)?.entries.into_iter().map(|(k, v)| Ok((k, as_text(&path, v)?))).collect(),
        }
    }

    /// From a list of `key=value:Effect`, of `{key, value, effect}`, or of `{key, value: "value:Effect"}`.
    pub fn taints(&mut self, key: &str) -> Result<Vec<Taint>> {
        let taint = |(path, item): (String, Value)| {
            let text = match item {
                Value::String(text) => text,
                other => {
                    let mut parts = Self::new(&path, other)?;
                    let effect = parts.text("effect")?.map(|effect| format!(":{effect}")).unwrap_or_default();
                    format!("{}={}{effect}", parts.required("key")?, parts.text("value")?.unwrap_or_default())
                }
            };
            let (pair, effect) = text.trim().rsplit_once(':').unwrap_or((text.trim(), "NoSchedule"));
            let effects = [TaintEffect::NoSchedule, TaintEffect::PreferNoSchedule, TaintEffect::NoExecute];
            let effect = effects.into_iter().find(|known| known.as_str().eq_ignore_ascii_case(effect));
            let taint = effect.and_then(|effect| format!("{pair}:{}", effect.as_str()).parse().ok());
            taint.ok_or_else(|| {
                anyhow!("{path} is not a taint with the effect NoSchedule, PreferNoSchedule or NoExecute")
            })
        };
        self.items(key)?.into_iter().flatten().map(taint).collect()
    }

    /// The paths of the fields that were not read, and say something.
    pub fn rest(self) -> Vec<String> {
        let is_blank = |value: &Value| match value {
            Value::Null => true,
            Value::String(text) => text.is_empty(),
            Value::Array(items) => items.is_empty(),
            Value::Object(entries) => entries.is_empty(),
            _ => false,
        };
        self.entries.iter().filter(|(_, value)| !is_blank(value)).map(|(key, _)| self.path_of(key)).collect()
    }
}
