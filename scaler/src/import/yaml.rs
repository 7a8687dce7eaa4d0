//! YAML with its values as they were written. To the other tools `yes`, `1.30` and `007` are text where they expect
//! text, whereas a parser that knows no schema makes `true`, `1.3` and `7` of them.

use std::fmt;

use anyhow::{Result, bail};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::{NonFiniteFloatPolicy, Spanned};

use crate::files::text;

/// One value a document that is not empty. Numbers and booleans come as text.
pub fn documents(source: &str) -> Result<Vec<Value>> {
    let nodes: Vec<Spanned<Node>> = text::parse_yaml_with(source, NonFiniteFloatPolicy::PassThrough)?;
    Ok(nodes.into_iter().map(|node| as_written(node, source)).filter(|value| !value.is_null()).collect())
}

/// Null if there is none.
pub fn document(source: &str) -> Result<Value> {
    let mut all = documents(source)?;
    if all.len() > 1 {
        bail!("it must have exactly one YAML document");
    }
    Ok(all.pop().unwrap_or_default())
}

enum Node {
    Null,
    Text(String),
    /// A number or a boolean, as the parser would spell it.
    Typed(String),
    List(Vec<Spanned<Node>>),
    Mapping(Vec<(String, Spanned<Node>)>),
}

fn as_written(node: Spanned<Node>, source: &str) -> Value {
    match node.value {
        Node::Null => Value::Null,
        Node::Text(text) => text.into(),
        Node::Typed(respelt) => text_at(node.defined.span(), source).map_or(respelt, str::to_owned).into(),
        Node::List(items) => items.into_iter().map(|item| as_written(item, source)).collect(),
        Node::Mapping(entries) => entries.into_iter().map(|(key, value)| (key, as_written(value, source))).collect(),
    }
}

fn text_at(span: serde_saphyr::Span, source: &str) -> Option<&str> {
    let (start, length) = (usize::try_from(span.byte_offset()?).ok()?, usize::try_from(span.byte_len()?).ok()?);
    Some(source.get(start..)?.get(..length)?.trim().trim_matches(['"', '\'']))
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        Ok(Node::Text(text.into()))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        Ok(Node::Typed(value.to_string()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node, E> {
        Ok(Node::Typed(value.to_string()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node, E> {
        Ok(Node::Typed(value.to_string()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        Ok(Node::Typed(value.to_string()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element()? {
            items.push(item);
        }
        Ok(Node::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = access.next_entry()? {
            entries.push(entry);
        }
        Ok(Node::Mapping(entries))
    }
}
