//! Terraform's operators, and the functions that lists of pools are commonly built with. What cannot be worked out for
//! certain is unknown, and never a guess.

use hcl::expr::{BinaryOperator, UnaryOperator};
use serde_json::{Map, Value, json};

use crate::import::fields::{COMPUTED, KNOWN_PARTS};

/// What `try` passes over, unlike any other unknown value.
const ABSENT: &str = "a key or an index that is not there";
const LONGEST_TEXT: usize = 1 << 20;

pub fn unknown(needs: &str) -> Value {
    json!({COMPUTED: needs})
}

pub fn is_unknown(value: &Value) -> bool {
    value.get(COMPUTED).is_some()
}

fn first_unknown(value: &Value) -> Option<&str> {
    match value {
        Value::Object(_) if is_unknown(value) => value[COMPUTED].as_str(),
        Value::Object(entries) => entries.values().find_map(first_unknown),
        Value::Array(items) => items.iter().find_map(first_unknown),
        _ => None,
    }
}

/// An unknown value that needs what one of its inputs does, or else `otherwise`.
pub fn unknown_from(inputs: &[Value], otherwise: &str) -> Value {
    unknown(inputs.iter().find_map(first_unknown).unwrap_or(otherwise))
}

pub fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

pub fn as_bool(value: &Value) -> Option<bool> {
    scalar(value)?.parse().ok()
}

fn whole_number(value: &Value) -> Option<i64> {
    scalar(value)?.parse().ok()
}

fn mapping(value: &Value) -> Option<&Map<String, Value>> {
    value.as_object().filter(|_| !is_unknown(value))
}

pub fn index(mut collection: Value, key: Value) -> Value {
    let Some(name) = scalar(&key).filter(|_| !is_unknown(&collection)) else {
        return unknown_from(&[if is_unknown(&collection) { collection } else { key }], "an index");
    };
    let entry = match name.parse::<usize>() {
        Ok(position) if collection.is_array() => collection.get_mut(position),
        _ => collection.get_mut(&name),
    };
    entry.map_or_else(|| unknown(ABSENT), Value::take)
}

pub fn unary(operator: UnaryOperator, operand: Value) -> Value {
    let value = match operator {
        UnaryOperator::Not => as_bool(&operand).map(|truth| json!(!truth)),
        UnaryOperator::Neg => whole_number(&operand).and_then(i64::checked_neg).map(Value::from),
    };
    value.unwrap_or_else(|| unknown_from(&[operand], "an operator"))
}

pub fn binary(operator: BinaryOperator, operands: [Value; 2]) -> Value {
    known_binary(operator, &operands[0], &operands[1]).unwrap_or_else(|| unknown_from(&operands, "an operator"))
}

fn known_binary(operator: BinaryOperator, left: &Value, right: &Value) -> Option<Value> {
    let numbers = whole_number(left).zip(whole_number(right));
    Some(match operator {
        BinaryOperator::Eq => json!(are_equal(left, right)?),
        BinaryOperator::NotEq => json!(!are_equal(left, right)?),
        BinaryOperator::And => json!(as_bool(left)? & as_bool(right)?),
        BinaryOperator::Or => json!(as_bool(left)? | as_bool(right)?),
        BinaryOperator::Less => json!(numbers.map(|(a, b)| a < b)?),
        BinaryOperator::LessEq => json!(numbers.map(|(a, b)| a <= b)?),
        BinaryOperator::Greater => json!(numbers.map(|(a, b)| a > b)?),
        BinaryOperator::GreaterEq => json!(numbers.map(|(a, b)| a >= b)?),
        BinaryOperator::Plus => json!(numbers.and_then(|(a, b)| a.checked_add(b))?),
        BinaryOperator::Minus => json!(numbers.and_then(|(a, b)| a.checked_sub(b))?),
        BinaryOperator::Mul => json!(numbers.and_then(|(a, b)| a.checked_mul(b))?),
        BinaryOperator::Mod => json!(numbers.and_then(|(a, b)| a.checked_rem(b))?),
        BinaryOperator::Div => return None,
    })
}

fn are_equal(left: &Value, right: &Value) -> Option<bool> {
    if is_unknown(left) || is_unknown(right) {
        return None;
    }
    if left.is_null() || right.is_null() {
        return Some(left == right);
    }
    // Whether "1" is 1 depends on a variable's type, and so does whether two lists are equal.
    let is_spelt_alike = scalar(left)? == scalar(right)?;
    if is_spelt_alike && left != right { None } else { Some(is_spelt_alike) }
}

pub fn call(name: &str, arguments: &[Value]) -> Value {
    known_call(name, arguments).unwrap_or_else(|| unknown_from(arguments, &format!("the function {name}")))
}

fn known_call(name: &str, arguments: &[Value]) -> Option<Value> {
    Some(match (name, arguments) {
        ("tolist" | "tomap", [value]) => value.clone(),
        ("tostring", [value]) => scalar(value)?.into(),
        ("tonumber", [value]) => whole_number(value)?.into(),
        ("tobool", [value]) => as_bool(value)?.into(),
        ("lower", [text]) => scalar(text)?.to_lowercase().into(),
        ("upper", [text]) => scalar(text)?.to_uppercase().into(),
        ("trimspace", [text]) => scalar(text)?.trim().into(),
        ("join", [separator, Value::Array(items)]) => {
            let separator = scalar(separator).filter(|it| it.len().saturating_mul(items.len()) <= LONGEST_TEXT)?;
            items.iter().map(scalar).collect::<Option<Vec<_>>>()?.join(&separator).into()
        }
        ("format", [Value::String(pattern), values @ ..]) => format(pattern, values)?.into(),
        ("length", [Value::Array(items)]) => items.len().into(),
        ("length", [entries]) => mapping(entries)?.len().into(),
        ("keys", [entries]) => mapping(entries)?.keys().cloned().collect(),
        ("values", [entries]) => mapping(entries)?.values().cloned().collect(),
        ("lookup", [entries, key, default]) => mapping(entries)?.get(&scalar(key)?).unwrap_or(default).clone(),
        ("concat", lists) => {
            let lists: Vec<_> = lists.iter().map(Value::as_array).collect::<Option<_>>()?;
            lists.into_iter().flatten().cloned().collect()
        }
        ("flatten", [Value::Array(items)]) => flatten(items)?.into(),
        ("merge", mappings) => {
            let mappings: Vec<_> = mappings.iter().filter(|it| !it.is_null()).map(mapping).collect::<Option<_>>()?;
            mappings.into_iter().flatten().map(|(key, value)| (key.clone(), value.clone())).collect()
        }
        ("coalesce", values) => values.iter().find(|value| !value.is_null() && *value != "")?.clone(),
        ("try", values) => values.iter().find(|value| first_unknown(value) != Some(ABSENT))?.clone(),
        // JSON is YAML too, and the text is only ever read again as that.
        ("yamlencode" | "jsonencode", [value]) if !is_unknown(value) => match first_unknown(value) {
            Some(needs) => json!({COMPUTED: needs, KNOWN_PARTS: with_gaps(value).to_string()}),
            None => value.to_string().into(),
        },
        _ => return None,
    })
}

/// With no verbs but `%s`, `%d` and `%v`.
fn format(pattern: &str, values: &[Value]) -> Option<String> {
    let (mut pieces, mut values) = (pattern.split('%'), values.iter());
    let mut text = pieces.next()?.to_owned();
    for piece in pieces {
        text.push_str(&scalar(values.next()?)?);
        text.push_str(piece.strip_prefix(['s', 'd', 'v'])?);
    }
    Some(text)
}

/// An unknown item may be a list of any length.
fn flatten(items: &[Value]) -> Option<Vec<Value>> {
    let mut flat = Vec::new();
    for item in items {
        match item {
            Value::Array(inner) => flat.extend(flatten(inner)?),
            _ if is_unknown(item) => return None,
            _ => flat.push(item.clone()),
        }
    }
    Some(flat)
}

fn with_gaps(value: &Value) -> Value {
    match value {
        _ if is_unknown(value) => COMPUTED.into(),
        Value::Array(items) => items.iter().map(with_gaps).collect(),
        Value::Object(entries) => entries.iter().map(|(key, entry)| (key.clone(), with_gaps(entry))).collect(),
        _ => value.clone(),
    }
}
