//! A module's arguments as plain values, as far as the files of its folder tell them.

mod functions;
mod scope;
mod sources;

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use hcl::{Block, Body};
use serde_json::{Map, Value};

pub use self::sources::Sources;
use self::{scope::Scope, sources::blocks};

pub struct Module {
    pub arguments: Value,
    /// Each argument with each variable for which it took the default, which a run of Terraform may override.
    pub defaults_taken: BTreeSet<(String, String)>,
}

/// The one module of the main file that has one of these arguments.
pub fn module(sources: &Sources, argument_names: &[&str]) -> Result<Module> {
    let modules = modules_in(&sources.main, argument_names);
    ensure!(modules.len() <= 1, "it has {} such modules: import a copy of the file for each", modules.len());
    let module = modules.first().with_context(|| format!("it has no module with {}", argument_names.join(" or ")))?;

    // Where another file has such a module too, the folder may be a mere collection of files.
    let is_one_configuration = sources.beside.iter().all(|body| modules_in(body, argument_names).is_empty());
    let beside = sources.beside.iter().filter(|_| is_one_configuration);
    let mut scope = Scope::new(beside.chain([&sources.main]), &sources.values);

    let (mut arguments, mut defaults_taken) = (Map::new(), BTreeSet::new());
    for argument in module.body.attributes() {
        let value = scope.resolve(argument.expr(), 0).with_context(|| argument.key().to_owned())?;
        arguments.insert(argument.key().into(), value);
        let variables = std::mem::take(&mut scope.defaults_taken);
        defaults_taken.extend(variables.into_iter().map(|variable| (argument.key().to_owned(), variable)));
    }
    Ok(Module { arguments: arguments.into(), defaults_taken })
}

fn modules_in<'b>(body: &'b Body, argument_names: &[&str]) -> Vec<&'b Block> {
    let is_meant = |block: &&Block| block.body.attributes().any(|argument| argument_names.contains(&argument.key()));
    blocks(body, "module").filter(is_meant).collect()
}
