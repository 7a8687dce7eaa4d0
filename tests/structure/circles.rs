//! Which modules use which, and the circles in that.
//!
//! Only paths are followed. A call of a method that another file adds to a type is not seen.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::modules::{Modules, Segments};

/// For each file or module, those that it uses, with one of the items that it uses.
type Graph = BTreeMap<String, BTreeMap<String, String>>;

/// Describes the circles between files, and between sibling modules with all that is below them.
pub fn find(modules: &Modules) -> BTreeSet<String> {
    let mut files = Graph::new();
    let mut siblings = Graph::new();
    for (user, module) in modules {
        for path in &module.mentioned {
            for target in resolve(modules, user, path, &mut Vec::new()) {
                let Target::Item { module: owner, name } = target else { continue };
                add_edge(&mut files, &module.file, &modules[&owner].file, &name);
                if let Some(fork) = user.iter().zip(&owner).position(|(one, other)| one != other) {
                    add_edge(&mut siblings, &modules[&user[..=fork]].file, &modules[&owner[..=fork]].file, &name);
                }
            }
        }
    }
    let mut circles = circles_in(&files);
    circles.extend(circles_in(&without_mod_rs(siblings)));
    circles
}

fn add_edge(graph: &mut Graph, from: &str, to: &str, item: &str) {
    if from != to {
        graph.entry(from.into()).or_default().entry(to.into()).or_insert(item.into());
    }
}

/// Names a folder as such.
fn without_mod_rs(graph: Graph) -> Graph {
    let folder = |file: String| file.replace("/mod.rs", "/");
    let rename = |used: BTreeMap<_, _>| used.into_iter().map(|(file, item)| (folder(file), item)).collect();
    graph.into_iter().map(|(file, used)| (folder(file), rename(used))).collect()
}

enum Target {
    Module(Segments),
    Item { module: Segments, name: String },
}

/// What `path` means in module `from`: nothing if it is another crate's, two things if a module and a function share
/// a name. `open` has the look-ups under way, since globs may lead back to them.
fn resolve(modules: &Modules, from: &[String], path: &[String], open: &mut Vec<Segments>) -> Vec<Target> {
    let mut targets = vec![Target::Module(from.to_vec())];
    for segment in path {
        let module = targets.iter().find_map(|target| match target {
            Target::Module(module) => Some(module),
            Target::Item { .. } => None,
        });
        // The rest is a variant or an associated item.
        let Some(module) = module else { break };
        targets = match segment.as_str() {
            "crate" => vec![Target::Module(Vec::new())],
            "self" => vec![Target::Module(module.clone())],
            "super" => vec![Target::Module(module[..module.len() - 1].to_vec())],
            name => look_up(modules, module, name, open),
        };
    }
    targets
}

fn look_up(modules: &Modules, module: &Segments, name: &str, open: &mut Vec<Segments>) -> Vec<Target> {
    let full_name = [module.as_slice(), &[name.to_owned()]].concat();
    let mut targets = Vec::new();
    if modules.contains_key(&full_name) {
        targets.push(Target::Module(full_name.clone()));
    }
    if modules[module].defined.iter().any(|defined| defined == name) {
        targets.push(Target::Item { module: module.clone(), name: name.into() });
    }
    if open.contains(&full_name) {
        return targets;
    }
    open.push(full_name);
    let imports_as = |alias: &'_ str| -> Vec<&Segments> {
        modules[module].imported.iter().filter(|(name, _)| name == alias).map(|(_, path)| path).collect()
    };
    let named = imports_as(name);
    if targets.is_empty() && named.is_empty() {
        for glob in imports_as("*") {
            for source in resolve(modules, module, glob, open) {
                if let Target::Module(source) = source {
                    targets.extend(look_up(modules, &source, name, open));
                }
            }
        }
    }
    for path in named {
        targets.extend(resolve(modules, module, path, open));
    }
    open.pop();
    targets
}

/// The shortest circle through each node, such as `a.rs uses B of b.rs, which uses A of a.rs`.
fn circles_in(graph: &Graph) -> BTreeSet<String> {
    let describe = |mut circle: Vec<&String>| {
        let first = (0..circle.len()).min_by_key(|index| circle[*index]).unwrap_or_default();
        circle.rotate_left(first);
        circle.push(circle[0]);
        let steps: Vec<_> =
            circle.windows(2).map(|pair| format!("uses {} of {}", graph[pair[0]][pair[1]], pair[1])).collect();
        format!("{} {}", circle[0], steps.join(", which "))
    };
    graph.keys().filter_map(|start| shortest_circle(graph, start)).map(describe).collect()
}

fn shortest_circle<'a>(graph: &'a Graph, start: &'a String) -> Option<Vec<&'a String>> {
    let mut seen = BTreeSet::new();
    let mut routes = VecDeque::from([vec![start]]);
    while let Some(route) = routes.pop_front() {
        for next in graph.get(*route.last()?).into_iter().flat_map(BTreeMap::keys) {
            if next == start {
                return Some(route);
            }
            if seen.insert(next) {
                routes.push_back([route.as_slice(), &[next]].concat());
            }
        }
    }
    None
}
