//! What each module of a crate defines, imports and mentions.

use std::{collections::BTreeMap, path::Path};

use proc_macro2::{Spacing, TokenStream, TokenTree};
use syn::{
    Attribute, Ident, Item, ItemMod, UseTree, Visibility,
    visit::{self, Visit},
};

/// The parts of a path such as `k3s::download`.
pub type Segments = Vec<String>;
/// By their path from the crate's root.
pub type Modules = BTreeMap<Segments, Module>;

#[derive(Default)]
pub struct Module {
    pub file: String,
    pub defined: Vec<String>,
    /// Each path under the name that it gets here, or `*`.
    pub imported: Vec<(String, Segments)>,
    /// The paths in its code, and its imports but for re-exports.
    pub mentioned: Vec<Segments>,
}

/// `read` gives a file's text, if there is such a file.
pub fn parse(root: &Path, read: &dyn Fn(&Path) -> Option<String>) -> Modules {
    let folder = root.parent().expect("a crate's root is in a folder");
    let mut parser = Parser { folder, read, current: Vec::new(), modules: Modules::new() };
    parser.parse_file(root);
    parser.modules
}

struct Parser<'a> {
    folder: &'a Path,
    read: &'a dyn Fn(&Path) -> Option<String>,
    current: Segments,
    modules: Modules,
}

impl Parser<'_> {
    fn module(&mut self) -> &mut Module {
        self.modules.entry(self.current.clone()).or_default()
    }

    fn parse_file(&mut self, file: &Path) {
        let name = file.display().to_string();
        let text = (self.read)(file).unwrap_or_else(|| panic!("cannot read {name}"));
        let parsed = syn::parse_file(&text).unwrap_or_else(|error| panic!("{name}: {error}"));
        self.module().file = name;
        self.visit_file(&parsed);
    }

    fn add_imports(&mut self, mut path: Segments, tree: &UseTree, is_reexport: bool) {
        let (last, name) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_imports(path, &step.tree, is_reexport);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_imports(path.clone(), tree, is_reexport));
            }
            UseTree::Glob(_) => return self.module().imported.push(("*".into(), path)),
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
        };
        if last != "self" {
            path.push(last.to_string());
        }
        if !is_reexport {
            self.module().mentioned.push(path.clone());
        }
        let name = name.or(path.last().cloned()).unwrap_or_default();
        self.module().imported.push((name, path));
    }

    /// A macro's arguments have no grammar, so any name in them that is no field or method begins a path.
    fn add_paths_in(&mut self, tokens: TokenStream) {
        let mut path = Segments::new();
        let mut punctuation = String::new();
        for token in tokens {
            match token {
                TokenTree::Punct(mark) => {
                    let is_single_colon = mark.as_char() == ':' && mark.spacing() == Spacing::Alone;
                    if is_single_colon && punctuation.is_empty() && path.len() == 1 {
                        path.clear();
                    }
                    punctuation.push(mark.as_char());
                    continue;
                }
                TokenTree::Ident(name) if punctuation == "::" => path.push(name.to_string()),
                TokenTree::Ident(name) if punctuation != "." => {
                    let finished = std::mem::replace(&mut path, vec![name.to_string()]);
                    self.module().mentioned.push(finished);
                }
                TokenTree::Group(group) => self.add_paths_in(group.stream()),
                _ => {}
            }
            punctuation.clear();
        }
        self.module().mentioned.push(path);
    }
}

impl Visit<'_> for Parser<'_> {
    fn visit_item(&mut self, item: &Item) {
        let (attributes, name) = attributes_and_name(item);
        if attributes.iter().any(is_cfg_test) {
            return;
        }
        self.module().defined.extend(name.map(Ident::to_string));
        match item {
            Item::Use(import) => {
                self.add_imports(Vec::new(), &import.tree, !matches!(import.vis, Visibility::Inherited));
            }
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_item_mod(&mut self, module: &ItemMod) {
        let parents_file = self.module().file.clone();
        self.current.push(module.ident.to_string());
        if module.content.is_some() {
            self.module().file = parents_file;
            visit::visit_item_mod(self, module);
        } else {
            let stem = self.folder.join(self.current.join("/"));
            let plain = stem.with_extension("rs");
            self.parse_file(&if (self.read)(&plain).is_some() { plain } else { stem.join("mod.rs") });
        }
        self.current.pop();
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.module().mentioned.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_paths_in(call.tokens.clone());
    }
}

fn attributes_and_name(item: &Item) -> (&[Attribute], Option<&Ident>) {
    match item {
        Item::Const(item) => (&item.attrs, Some(&item.ident)),
        Item::Enum(item) => (&item.attrs, Some(&item.ident)),
        Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
        Item::Impl(item) => (&item.attrs, None),
        Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
        Item::Mod(item) => (&item.attrs, None),
        Item::Static(item) => (&item.attrs, Some(&item.ident)),
        Item::Struct(item) => (&item.attrs, Some(&item.ident)),
        Item::Trait(item) => (&item.attrs, Some(&item.ident)),
        Item::Type(item) => (&item.attrs, Some(&item.ident)),
        Item::Use(item) => (&item.attrs, None),
        _ => (&[], None),
    }
}

fn is_cfg_test(attribute: &Attribute) -> bool {
    attribute.path().is_ident("cfg") && attribute.parse_args::<Ident>().is_ok_and(|condition| condition == "test")
}
