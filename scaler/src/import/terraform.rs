//! A module's arguments as plain values, as far as one file tells them.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, ensure};
use hcl::{Block, Body, Expression, ObjectKey, Template, TraversalOperator, template::Element};
use serde_json::{Value, json};

use super::fields::COMPUTED;

const LONGEST_FILE: usize = 1 << 20;
/// Locals may refer to each other in a circle, or each double the last.
const DEEPEST: usize = 64;
const MOST_WORK: usize = 8 << 20;

/// Those of the first module that has one of these arguments.
pub fn module_arguments(text: &str, telltales: &[&str]) -> Result<Value> {
    ensure!(text.len() <= LONGEST_FILE, "it is larger than 1 MiB: give the file with the module alone");
    // The parser's own message quotes the line, which may hold a token.
    let body = hcl::edit::parser::parse_body(&text.replace("\r\n", "\n")).map_err(|error| {
        let place = error.location();
        anyhow!("it is not valid HCL, at line {}, column {}: {}", place.line(), place.column(), error.message())
    })?;
    let body = Body::from(body);
    let is_meant = |block: &&Block| block.body.attributes().any(|argument| telltales.contains(&argument.key()));
    let modules: Vec<_> = blocks(&body, "module").filter(is_meant).collect();
    ensure!(modules.len() <= 1, "it has {} such modules: import a copy of the file for each", modules.len());
    let module = modules.first().with_context(|| format!("it has no module with {}", telltales.join(" or ")))?;
    let mut scope = Scope::of(&body);
    module.body.attributes().map(|argument| Ok((argument.key(), scope.resolve(argument.expr(), 0)?))).collect()
}

fn blocks<'b>(body: &'b Body, kind: &'static str) -> impl Iterator<Item = &'b Block> {
    body.blocks().filter(move |block| block.identifier() == kind)
}

/// Resolves literals, locals and variables' defaults. The library's evaluator has no limit on its work.
struct Scope<'b> {
    names: HashMap<String, &'b Expression>,
    work: usize,
}

impl<'b> Scope<'b> {
    fn of(body: &'b Body) -> Self {
        let locals = blocks(body, "locals").flat_map(|block| block.body.attributes());
        let defaults = blocks(body, "variable").filter_map(|block| {
            let field = |key: &str| block.body.attributes().find(|it| it.key() == key).map(|it| it.expr());
            let default = field("default").filter(|_| field("sensitive") != Some(&Expression::Bool(true)))?;
            Some((format!("var.{}", block.labels().first()?.as_str()), default))
        });
        Self { names: locals.map(|it| (format!("local.{}", it.key()), it.expr())).chain(defaults).collect(), work: 0 }
    }

    fn spend(&mut self, bytes: usize, depth: usize) -> Result<()> {
        self.work += bytes + size_of::<Value>();
        ensure!(depth <= DEEPEST && self.work <= MOST_WORK, "its values nest or expand too far: write them out");
        Ok(())
    }

    fn resolve(&mut self, expression: &Expression, depth: usize) -> Result<Value> {
        let length = if let Expression::String(text) = expression { text.len() } else { 0 };
        self.spend(length, depth)?;
        let known = match expression {
            Expression::Null => Some(Value::Null),
            Expression::Bool(value) => Some(json!(value)),
            Expression::Number(value) => Some(json!(value)),
            Expression::String(value) => Some(json!(value)),
            Expression::Parenthesis(inner) => Some(self.resolve(inner, depth + 1)?),
            Expression::Array(items) => {
                Some(items.iter().map(|it| self.resolve(it, depth + 1)).collect::<Result<_>>()?)
            }
            Expression::Object(entries) => self.object(entries, depth + 1)?,
            Expression::TemplateExpr(text) => {
                self.spend(text.to_string().len(), depth)?;
                Template::from_expr(text).ok().map(|it| self.template(&it, depth + 1)).transpose()?.flatten()
            }
            Expression::Traversal(path) => match (&path.expr, path.operators.as_slice()) {
                (Expression::Variable(kind), [TraversalOperator::GetAttr(name)]) => {
                    let named = self.names.get(&format!("{}.{name}", kind.as_str())).copied();
                    named.map(|named| self.resolve(named, depth + 1)).transpose()?
                }
                _ => None,
            },
            _ => None,
        };
        Ok(known.unwrap_or_else(|| json!({COMPUTED: true})))
    }

    fn object(&mut self, entries: &hcl::Object<ObjectKey, Expression>, depth: usize) -> Result<Option<Value>> {
        let mut object = serde_json::Map::new();
        for (key, value) in entries {
            let key = match key {
                ObjectKey::Expression(key) => scalar(self.resolve(key, depth)?),
                name => Some(name.to_string()),
            };
            let Some(key) = key else { return Ok(None) };
            self.spend(key.len(), depth)?;
            object.insert(key, self.resolve(value, depth)?);
        }
        Ok(Some(object.into()))
    }

    fn template(&mut self, template: &Template, depth: usize) -> Result<Option<Value>> {
        let parts = template.elements().iter().map(|element| match element {
            Element::Literal(text) => Ok(Some(text.clone())),
            Element::Interpolation(inner) => self.resolve(&inner.expr, depth).map(scalar),
            Element::Directive(_) => Ok(None),
        });
        Ok(parts.collect::<Result<Option<String>>>()?.map(Value::from))
    }
}

fn scalar(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}
