//! Label selectors and node selector terms.

use std::fmt;

use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::LabelSelector};
use muster_shared::resources::Labels;

/// Stands for a node's name where a term selects by field. No label key can hold a space.
pub const NODE_NAME: &str = "node name";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    Unknown,
}

impl Requirement {
    pub fn new(key: &str, operator: &str, values: Option<&Vec<String>>) -> Self {
        let operator = match operator {
            "In" => Operator::In,
            "NotIn" => Operator::NotIn,
            "Exists" => Operator::Exists,
            "DoesNotExist" => Operator::DoesNotExist,
            "Gt" => Operator::Gt,
            "Lt" => Operator::Lt,
            _ => Operator::Unknown,
        };
        Self { key: key.into(), operator, values: values.cloned().unwrap_or_default() }
    }

    pub fn one(key: &str, operator: Operator, value: &str) -> Self {
        Self { key: key.into(), operator, values: vec![value.into()] }
    }

    fn accepts(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let numbers = || Some((value?.parse::<i64>().ok()?, self.values.first()?.parse::<i64>().ok()?));
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
            Operator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
            Operator::Unknown => false,
        }
    }
}

/// Requirements that must all hold. An empty one selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector(pub Vec<Requirement>);

impl Selector {
    pub fn from_labels(labels: Option<&Labels>) -> Self {
        Self(labels.into_iter().flatten().map(|(key, value)| Requirement::one(key, Operator::In, value)).collect())
    }

    pub fn from_label_selector(selector: &LabelSelector) -> Self {
        let mut all = Self::from_labels(selector.match_labels.as_ref());
        let expressions = selector.match_expressions.iter().flatten();
        all.0.extend(expressions.map(|e| Requirement::new(&e.key, &e.operator, e.values.as_ref())));
        all
    }

    /// `None` for an empty term, which selects no node.
    pub fn from_node_term(term: &core::NodeSelectorTerm) -> Option<Self> {
        let labels = term.match_expressions.iter().flatten().map(|e| (e.key.as_str(), e));
        let fields = term.match_fields.iter().flatten().map(|e| (NODE_NAME, e));
        let all: Vec<_> =
            labels.chain(fields).map(|(key, e)| Requirement::new(key, &e.operator, e.values.as_ref())).collect();
        (!all.is_empty()).then_some(Self(all))
    }

    pub fn accepts<'a>(&self, value_of: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|requirement| requirement.accepts(value_of(&requirement.key)))
    }

    /// The labels that whatever it selects must have.
    pub fn required_labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|requirement| match (requirement.operator, &requirement.values[..]) {
            (Operator::In, [value]) if requirement.key != NODE_NAME => Some((requirement.key.as_str(), value.as_str())),
            _ => None,
        })
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.accepts(|key| labels.get(key).map(String::as_str))
    }
}

/// Selectors of which one must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct AnyOf(pub Vec<Selector>);

impl AnyOf {
    pub fn from_node_selector(selector: &core::NodeSelector) -> Self {
        Self(selector.node_selector_terms.iter().filter_map(Selector::from_node_term).collect())
    }

    pub fn accepts<'a>(&self, value_of: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().any(|selector| selector.accepts(&value_of))
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, values) = (&self.key, self.values.join(","));
        match self.operator {
            Operator::In if self.values.len() == 1 => write!(f, "{key}={values}"),
            Operator::In => write!(f, "{key} in ({values})"),
            Operator::NotIn => write!(f, "{key} notin ({values})"),
            Operator::Exists => write!(f, "{key}"),
            Operator::DoesNotExist => write!(f, "!{key}"),
            Operator::Gt => write!(f, "{key}>{values}"),
            Operator::Lt => write!(f, "{key}<{values}"),
            Operator::Unknown => write!(f, "{key} with an unknown operator"),
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
    }
}

impl fmt::Display for AnyOf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("an empty term");
        }
        f.write_str(&self.0.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or "))
    }
}
