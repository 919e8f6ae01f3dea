//! Imports form no cycle, between the top-level modules or inside them.
//!
//! In each module, its own file and each of its children count as one unit. A name that is
//! re-exported counts as an import of the file that defines it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{Item, ItemMod, ItemUse, UseTree, Visibility};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");

/// From the crate's root.
type ModulePath = Vec<String>;

/// What one file names.
#[derive(Default)]
struct File {
    /// The module that is being read, which is deeper than the file inside `mod name { … }`.
    scope: ModulePath,
    children: BTreeSet<String>,
    /// The path behind each name that a `use` brings in, and so offers to others.
    uses: BTreeMap<String, ModulePath>,
    paths: Vec<ModulePath>,
}

impl File {
    fn parse(module: ModulePath, code: &str) -> Self {
        let syntax = syn::parse_file(code).unwrap();
        let children = syntax.items.iter().filter_map(|item| match item {
            Item::Mod(child) => Some(child.ident.to_string()),
            _ => None,
        });
        let mut file = Self { scope: module, children: children.collect(), ..Self::default() };
        file.visit_file(&syntax);
        file
    }

    /// A path that starts outside this crate, or at a name that is no module, is `None`.
    fn absolute(&self, path: &[String]) -> Option<ModulePath> {
        let ups = path.iter().take_while(|it| *it == "super").count();
        let (base, rest) = match path.first()?.as_str() {
            "crate" => (&[][..], &path[1..]),
            "self" => (&self.scope[..], &path[1..]),
            "super" => (&self.scope[..self.scope.len() - ups], &path[ups..]),
            first if self.children.contains(first) => (&self.scope[..], path),
            first => (&self.uses.get(first)?[..], &path[1..]),
        };
        Some(base.iter().chain(rest.iter().filter(|it| *it != "self")).cloned().collect())
    }

    fn add_use(&mut self, mut path: Vec<String>, tree: &UseTree, is_export: bool) {
        let (name, alias) = match tree {
            UseTree::Path(it) => {
                path.push(it.ident.to_string());
                return self.add_use(path, &it.tree, is_export);
            }
            UseTree::Group(it) => {
                return it.items.iter().for_each(|it| self.add_use(path.clone(), it, is_export));
            }
            UseTree::Glob(_) => return self.paths.extend(self.absolute(&path)),
            UseTree::Name(it) => (&it.ident, None),
            UseTree::Rename(it) => (&it.ident, Some(it.rename.to_string())),
        };
        path.push(name.to_string());
        let Some(path) = self.absolute(&path) else { return };
        self.paths.extend((!is_export).then(|| path.clone()));
        self.uses.extend(alias.or(path.last().cloned()).map(|name| (name, path)));
    }
}

impl Visit<'_> for File {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_use(Vec::new(), &item.tree, !matches!(item.vis, Visibility::Inherited));
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        if item.ident != "tests" {
            self.scope.push(item.ident.to_string());
            visit::visit_item_mod(self, item);
            self.scope.pop();
        }
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let names: Vec<_> = path.segments.iter().map(|it| it.ident.to_string()).collect();
        if names.len() > 1 || self.uses.contains_key(&names[0]) {
            self.paths.extend(self.absolute(&names));
        }
        visit::visit_path(self, path);
    }
}

#[derive(Default)]
struct Crate(BTreeMap<ModulePath, File>);

impl Crate {
    fn read(&mut self, path: &Path) {
        if let Ok(entries) = fs::read_dir(path) {
            return entries.for_each(|entry| self.read(&entry.unwrap().path()));
        }
        let module = path.strip_prefix(SOURCE).unwrap().with_extension("");
        let names =
            module.iter().filter_map(|it| it.to_str()).filter(|it| !["mod", "lib"].contains(it));
        let module: ModulePath = names.map(Into::into).collect();
        // The simulator is one test, whose parts all share one world.
        let is_test =
            module.iter().any(|it| ["tests", "races", "simulator", "bin"].contains(&&**it));
        if path.extension().is_some_and(|it| it == "rs") && !is_test {
            self.add(module, &fs::read_to_string(path).unwrap());
        }
    }

    fn add(&mut self, module: ModulePath, code: &str) {
        self.0.insert(module.clone(), File::parse(module, code));
    }

    /// The file that defines what `path` names. `None` if it names a module.
    fn definer(&self, path: &[String]) -> Option<ModulePath> {
        let depth = (0..=path.len()).rfind(|depth| self.0.contains_key(&path[..*depth]))?;
        let (module, [name, rest @ ..]) = path.split_at(depth) else { return None };
        match self.0[module].uses.get(name).filter(|origin| !path.starts_with(origin)) {
            Some(origin) => self.definer(&[origin, rest].concat()),
            None => Some(module.to_vec()),
        }
    }

    /// Each import as the two units, in the innermost module that holds both files.
    fn imports(&self) -> BTreeSet<(String, String)> {
        let mut imports = BTreeSet::new();
        for (from, file) in &self.0 {
            for to in file.paths.iter().filter_map(|it| self.definer(it)).filter(|to| to != from) {
                let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
                let unit = |file: &[String]| {
                    [&file[..shared], &[file.get(shared).cloned().unwrap_or("mod".into())]]
                        .concat()
                        .join("/")
                };
                imports.insert((unit(from), unit(&to)));
            }
        }
        imports
    }

    /// What is left once every import that cannot be on a cycle is taken away.
    fn cycles(&self) -> BTreeSet<(String, String)> {
        let mut left = self.imports();
        loop {
            let (sources, targets): (BTreeSet<_>, BTreeSet<_>) = left.iter().cloned().unzip();
            let count = left.len();
            left.retain(|(from, to)| targets.contains(from) && sources.contains(to));
            if left.len() == count {
                return left;
            }
        }
    }
}

fn wakegate() -> Crate {
    let mut wakegate = Crate::default();
    wakegate.read(SOURCE.as_ref());
    wakegate
}

#[test]
fn imports_form_no_cycle() {
    let cycles: Vec<_> =
        wakegate().cycles().iter().map(|(from, to)| format!("{from} -> {to}")).collect();
    assert!(cycles.is_empty(), "{cycles:#?}");
}

/// Blank lines part the groups of modules in `src/lib.rs`.
#[test]
fn a_top_level_module_imports_only_from_later_groups() {
    let root = fs::read_to_string(Path::new(SOURCE).join("lib.rs")).unwrap();
    let group =
        |module: &str| root.split("\n\n").position(|it| it.contains(&format!("mod {module};")));
    let imports = wakegate().imports();
    let top_level: Vec<_> = imports.iter().filter(|(from, _)| !from.contains('/')).collect();
    for (from, to) in &top_level {
        assert!(from == "mod" || group(from).is_some(), "{from} is in no group");
        assert!(group(from) < group(to), "{from} imports {to}, which is not below it");
    }
    assert!(top_level.len() > root.matches("mod ").count(), "hardly any import was found");
}

#[test]
fn a_cycle_is_found_through_braces_and_re_exports_but_a_re_export_is_none() {
    let with = |code| {
        let mut sample = Crate::default();
        sample.add(vec!["a".into()], "mod b; mod c; pub use b::B; pub use c::C;");
        sample
            .add(vec!["a".into(), "b".into()], "use super::{c::{self}, Other}; fn f() { c::g() }");
        sample.add(vec!["a".into(), "c".into()], code);
        sample.cycles().len()
    };
    assert_eq!(with("pub struct C;"), 0);
    assert_eq!(with("use super::B;"), 2);
    assert_eq!(with("fn g() { crate::a::b::f() }"), 2);
}
