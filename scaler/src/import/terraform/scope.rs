//! Works expressions out as far as the files allow. The library's evaluator has no limit on its work, and gives up on
//! a whole list for one unknown item.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, ensure};
use hcl::{
    Block, Body, Expression, ObjectKey, Template, TraversalOperator,
    expr::{ForExpr, FuncCall, Operation, Traversal},
    template::Element,
};
use serde_json::{Map, Value, json};

use super::{
    functions::{self, is_unknown, scalar, unknown},
    sources::blocks,
};
use crate::import::{
    fields::{COMPUTED, KNOWN_PARTS},
    secrets,
};

/// Locals may refer to each other in a circle, or each double the last.
const DEEPEST: usize = 64;
const MOST_WORK: usize = 16 << 20;

pub struct Scope<'b> {
    locals: HashMap<&'b str, &'b Expression>,
    variables: HashMap<&'b str, &'b Block>,
    given: HashMap<&'b str, &'b Expression>,
    /// The names of the `for` expressions that are under way.
    bound: Vec<(String, Value)>,
    work: usize,
    pub defaults_taken: BTreeSet<String>,
}

impl<'b> Scope<'b> {
    pub fn new(files: impl Iterator<Item = &'b Body>, values: &'b [Body]) -> Self {
        let (mut locals, mut variables) = (HashMap::new(), HashMap::new());
        for file in files {
            let attributes = blocks(file, "locals").flat_map(|block| block.body.attributes());
            locals.extend(attributes.map(|local| (local.key(), local.expr())));
            variables
                .extend(blocks(file, "variable").filter_map(|block| Some((block.labels().first()?.as_str(), block))));
        }
        let given = values.iter().flat_map(Body::attributes).map(|value| (value.key(), value.expr())).collect();
        Self { locals, variables, given, bound: Vec::new(), work: 0, defaults_taken: BTreeSet::new() }
    }

    fn spend(&mut self, bytes: usize, depth: usize) -> Result<()> {
        self.work += bytes + size_of::<Value>();
        ensure!(depth <= DEEPEST && self.work <= MOST_WORK, "its values nest or expand too far: write them out");
        Ok(())
    }

    pub fn resolve(&mut self, expression: &Expression, depth: usize) -> Result<Value> {
        self.spend(0, depth)?;
        let depth = depth + 1;
        match expression {
            Expression::Null => Ok(Value::Null),
            Expression::Bool(value) => Ok(json!(value)),
            Expression::Number(value) => Ok(json!(value)),
            Expression::String(text) => self.spend(text.len(), 0).map(|()| json!(text)),
            Expression::Parenthesis(inner) => self.resolve(inner, depth),
            Expression::Array(items) => items.iter().map(|item| self.resolve(item, depth)).collect(),
            Expression::Object(entries) => self.object(entries, depth),
            Expression::TemplateExpr(text) => {
                self.spend(text.to_string().len(), 0)?;
                match Template::from_expr(text) {
                    Ok(template) => self.template(&template, depth),
                    Err(_) => Ok(unknown("a template")),
                }
            }
            Expression::Variable(name) => {
                let bound = self.bound.iter().rfind(|(own, _)| own == name.as_str());
                let value = bound.map_or_else(|| unknown("another resource"), |(_, value)| value.clone());
                self.spend(value.to_string().len(), 0).map(|()| value)
            }
            Expression::Traversal(path) => self.traversal(path, depth),
            Expression::Conditional(choice) => {
                let condition = self.resolve(&choice.cond_expr, depth)?;
                match functions::as_bool(&condition) {
                    Some(true) => self.resolve(&choice.true_expr, depth),
                    Some(false) => self.resolve(&choice.false_expr, depth),
                    None => Ok(functions::unknown_from(&[condition], "a condition")),
                }
            }
            Expression::Operation(operation) => match operation.as_ref() {
                Operation::Unary(it) => Ok(functions::unary(it.operator, self.resolve(&it.expr, depth)?)),
                Operation::Binary(it) => Ok(functions::binary(
                    it.operator,
                    [self.resolve(&it.lhs_expr, depth)?, self.resolve(&it.rhs_expr, depth)?],
                )),
            },
            Expression::FuncCall(call) => self.call(call, depth),
            Expression::ForExpr(each) => self.for_each(each, depth),
            _ => Ok(unknown("an expression")),
        }
    }

    fn traversal(&mut self, path: &Traversal, depth: usize) -> Result<Value> {
        let (mut value, steps) = match (&path.expr, path.operators.as_slice()) {
            (Expression::Variable(kind), [TraversalOperator::GetAttr(name), steps @ ..])
                if ["var", "local"].contains(&kind.as_str()) =>
            {
                let outer = std::mem::take(&mut self.bound);
                let value = if kind.as_str() == "var" { self.variable(name, depth)? } else { self.local(name, depth)? };
                self.bound = outer;
                (value, steps)
            }
            (start, steps) => (self.resolve(start, depth)?, steps),
        };
        for step in steps {
            let key = match step {
                TraversalOperator::GetAttr(name) => json!(name.as_str()),
                TraversalOperator::LegacyIndex(index) => json!(index),
                TraversalOperator::Index(index) => self.resolve(index, depth)?,
                TraversalOperator::AttrSplat | TraversalOperator::FullSplat => unknown("a splat"),
            };
            value = functions::index(value, key);
        }
        Ok(value)
    }

    fn local(&mut self, name: &str, depth: usize) -> Result<Value> {
        match self.locals.get(name).copied() {
            Some(expression) => self.resolve(expression, depth),
            None => Ok(unknown(&format!("local.{name}, which no valid .tf file beside it defines"))),
        }
    }

    fn variable(&mut self, name: &str, depth: usize) -> Result<Value> {
        // Without its block there is no telling whether it is sensitive.
        let Some(block) = self.variables.get(name).copied() else {
            return Ok(unknown(&format!("the variable {name}, which no valid .tf file beside it declares")));
        };
        let field = |key: &str| block.body.attributes().find(|it| it.key() == key).map(|it| it.expr());
        let is_marked = field("sensitive").is_some_and(|sensitive| *sensitive != Expression::Bool(false));
        if is_marked || secrets::may_be_in(name) {
            return Ok(unknown(&format!("the sensitive variable {name}")));
        }
        let may_be_null = field("nullable") != Some(&Expression::Bool(false));
        let given = self.given.get(name).copied().filter(|value| may_be_null || **value != Expression::Null);
        let Some(expression) = given.or(field("default")) else { return Ok(unknown(&format!("var.{name}"))) };
        if given.is_none() {
            self.defaults_taken.insert(format!("var.{name}"));
        }
        let mut value = self.resolve(expression, depth)?;
        if let Some(kind) = field("type") {
            self.fill_defaults(kind, &mut value, depth)?;
        }
        Ok(value)
    }

    /// Fills in each `optional(type, default)` of a variable's type that `value` leaves out.
    fn fill_defaults(&mut self, kind: &Expression, value: &mut Value, depth: usize) -> Result<()> {
        let Expression::FuncCall(call) = kind else { return Ok(()) };
        self.spend(0, depth)?;
        if is_unknown(value) {
            return Ok(());
        }
        if let ("optional", [_, default], Value::Null) = (call.name.name.as_str(), call.args.as_slice(), &value) {
            *value = self.resolve(default, depth + 1)?;
        }
        match (call.name.name.as_str(), call.args.as_slice(), value) {
            ("optional", [inner, ..], value) => self.fill_defaults(inner, value, depth + 1)?,
            ("list" | "set", [inner], Value::Array(items)) => {
                for item in items {
                    self.fill_defaults(inner, item, depth + 1)?;
                }
            }
            ("map", [inner], Value::Object(entries)) => {
                for entry in entries.values_mut() {
                    self.fill_defaults(inner, entry, depth + 1)?;
                }
            }
            ("object", [Expression::Object(attributes)], Value::Object(entries)) => {
                for (name, inner) in attributes {
                    self.fill_defaults(inner, entries.entry(name.to_string()).or_insert(Value::Null), depth + 1)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn object(&mut self, entries: &hcl::Object<ObjectKey, Expression>, depth: usize) -> Result<Value> {
        let mut object = Map::new();
        for (key, value) in entries {
            let key = match key {
                ObjectKey::Expression(key) => self.resolve(key, depth)?,
                name => name.to_string().into(),
            };
            let Some(name) = scalar(&key) else { return Ok(functions::unknown_from(&[key], "a key")) };
            self.spend(name.len(), depth)?;
            object.insert(name, self.resolve(value, depth)?);
        }
        Ok(object.into())
    }

    fn template(&mut self, template: &Template, depth: usize) -> Result<Value> {
        // Terraform makes no text of "${list}".
        if let [Element::Interpolation(only)] = template.elements() {
            return self.resolve(&only.expr, depth);
        }
        let (mut text, mut gap) = (String::new(), None);
        for element in template.elements() {
            let part = match element {
                Element::Literal(literal) => json!(literal),
                Element::Interpolation(inner) if inner.strip == hcl::template::Strip::None => {
                    self.resolve(&inner.expr, depth)?
                }
                _ => return Ok(unknown("a template")),
            };
            match scalar(&part) {
                Some(part) => text.push_str(&part),
                None => {
                    text.push_str(COMPUTED);
                    gap.get_or_insert(functions::unknown_from(&[part], "a template"));
                }
            }
        }
        Ok(match gap {
            Some(gap) => json!({COMPUTED: gap[COMPUTED], KNOWN_PARTS: text}),
            None => text.into(),
        })
    }

    fn call(&mut self, call: &FuncCall, depth: usize) -> Result<Value> {
        let mut arguments = call.args.iter().map(|it| self.resolve(it, depth)).collect::<Result<Vec<_>>>()?;
        if call.expand_final {
            match arguments.pop().unwrap_or_default() {
                Value::Array(items) => arguments.extend(items),
                other => return Ok(functions::unknown_from(&[other], "an expression")),
            }
        }
        let value = functions::call(&call.name.to_string(), &arguments);
        self.spend(value.to_string().len(), 0).map(|()| value)
    }

    fn for_each(&mut self, each: &ForExpr, depth: usize) -> Result<Value> {
        let entries: Vec<(Value, Value)> = match self.resolve(&each.collection_expr, depth)? {
            Value::Array(items) => items.into_iter().enumerate().map(|(index, item)| (json!(index), item)).collect(),
            collection if is_unknown(&collection) => return Ok(functions::unknown_from(&[collection], "a for")),
            Value::Object(entries) => entries.into_iter().map(|(key, value)| (json!(key), value)).collect(),
            _ => return Ok(unknown("a for")),
        };
        let (mut items, mut object) = (Vec::new(), Map::new());
        for (key, value) in entries {
            let outer = self.bound.len();
            self.bound.extend(each.key_var.as_ref().map(|name| (name.to_string(), key)));
            self.bound.push((each.value_var.to_string(), value));
            let condition = each.cond_expr.as_ref().map_or(Ok(json!(true)), |it| self.resolve(it, depth))?;
            let key = each.key_expr.as_ref().map(|it| self.resolve(it, depth)).transpose()?;
            let value = self.resolve(&each.value_expr, depth)?;
            self.bound.truncate(outer);
            match (functions::as_bool(&condition), key) {
                (None, _) => return Ok(functions::unknown_from(&[condition], "a condition")),
                (Some(false), _) => {}
                (Some(true), None) => items.push(value),
                (Some(true), Some(key)) => match scalar(&key).filter(|_| !each.grouping) {
                    Some(name) => {
                        object.insert(name, value);
                    }
                    None => return Ok(functions::unknown_from(&[key], "a for")),
                },
            }
        }
        Ok(if each.key_expr.is_some() { object.into() } else { items.into() })
    }
}
