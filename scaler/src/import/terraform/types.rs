//! The defaults that a variable's type gives to the attributes of its objects.

use anyhow::Result;
use hcl::Expression;
use serde_json::Value;

use super::{functions::is_unknown, scope::Scope};

/// Fills in each `optional(type, default)` that `value` leaves out.
pub fn fill_in(scope: &mut Scope, kind: &Expression, value: &mut Value, depth: usize) -> Result<()> {
    let Expression::FuncCall(call) = kind else { return Ok(()) };
    scope.spend(0, depth)?;
    if is_unknown(value) {
        return Ok(());
    }
    if let ("optional", [_, default], Value::Null) = (call.name.name.as_str(), call.args.as_slice(), &value) {
        *value = scope.resolve(default, depth + 1)?;
    }
    match (call.name.name.as_str(), call.args.as_slice(), value) {
        ("optional", [inner, ..], value) => fill_in(scope, inner, value, depth + 1)?,
        ("list" | "set", [inner], Value::Array(items)) => {
            for item in items {
                fill_in(scope, inner, item, depth + 1)?;
            }
        }
        ("map", [inner], Value::Object(entries)) => {
            for entry in entries.values_mut() {
                fill_in(scope, inner, entry, depth + 1)?;
            }
        }
        ("object", [Expression::Object(attributes)], Value::Object(entries)) => {
            for (name, inner) in attributes {
                fill_in(scope, inner, entries.entry(name.to_string()).or_insert(Value::Null), depth + 1)?;
            }
        }
        _ => {}
    }
    Ok(())
}
