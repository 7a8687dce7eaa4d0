//! Hetzner's labels and label selectors.

use serde_json::Value;

fn is_word(word: &str) -> bool {
    let edges = word.starts_with(char::is_alphanumeric) && word.ends_with(char::is_alphanumeric);
    edges && word.len() <= 63 && word.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it))
}

pub fn is_hostname(name: &str) -> bool {
    name.len() <= 253 && !name.contains('_') && name.split('.').all(is_word)
}

fn is_key(key: &str) -> bool {
    key.split_once('/').map_or(is_word(key), |(prefix, name)| is_hostname(prefix) && is_word(name))
}

pub fn are_labels(labels: &Value) -> bool {
    let is_value = |value: &Value| value.as_str().is_some_and(|value| value.is_empty() || is_word(value));
    labels.as_object().is_some_and(|labels| labels.iter().all(|(key, value)| is_key(key) && is_value(value)))
}

enum Test<'a> {
    Present,
    Absent,
    In(Vec<&'a str>),
    NotIn(Vec<&'a str>),
    /// Unlike in Kubernetes, this fails for an object that lacks the key.
    Differs(&'a str),
}

pub struct Selector<'a>(Vec<(&'a str, Test<'a>)>);

impl<'a> Selector<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut in_list = false;
        let terms = text.split(|character| {
            in_list = character == '(' || in_list && character != ')';
            character == ',' && !in_list
        });
        terms.map(str::trim).filter(|term| !term.is_empty()).map(term).collect::<Option<_>>().map(Self)
    }

    pub fn matches(&self, labels: &Value) -> bool {
        self.0.iter().all(|(key, test)| match (test, labels[key].as_str()) {
            (Test::Absent | Test::NotIn(_), None) | (Test::Present, Some(_)) => true,
            (_, None) | (Test::Absent, Some(_)) => false,
            (Test::In(values), Some(value)) => values.contains(&value),
            (Test::NotIn(values), Some(value)) => !values.contains(&value),
            (Test::Differs(other), Some(value)) => value != *other,
        })
    }
}

fn word(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|word| is_word(word))
}

fn list(text: &str) -> Option<Vec<&str>> {
    text.trim().strip_prefix('(')?.strip_suffix(')')?.split(',').map(word).collect()
}

fn term(text: &str) -> Option<(&str, Test<'_>)> {
    let (key, test) = if let Some((key, values)) = text.split_once(" notin ") {
        (key, Test::NotIn(list(values)?))
    } else if let Some((key, values)) = text.split_once(" in ") {
        (key, Test::In(list(values)?))
    } else if let Some((key, value)) = text.split_once("!=") {
        (key, Test::Differs(word(value)?))
    } else if let Some((key, value)) = text.split_once("==").or_else(|| text.split_once('=')) {
        (key, Test::In(vec![word(value)?]))
    } else {
        text.strip_prefix('!').map_or((text, Test::Present), |key| (key, Test::Absent))
    };
    is_key(key.trim()).then_some((key.trim(), test))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_follow_hetzner_where_it_differs_from_kubernetes() {
        let labels = serde_json::json!({"a.io/pool": "web", "tier": "1"});
        let matches = |text| Selector::parse(text).unwrap().matches(&labels);
        for text in ["a.io/pool=web", "tier==1,!x", "tier in (1,2),a.io/pool", "x notin (1)", "tier!=2"] {
            assert!(matches(text), "{text}");
        }
        for text in ["x!=1", "tier=1,x", "tier notin (1,2)", "!tier"] {
            assert!(!matches(text), "{text}");
        }
        assert!(Selector::parse("tier=").is_none());
    }
}
