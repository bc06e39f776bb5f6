//! The modules of each crate are layers, as docs/architecture.md describes them.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use crate::command::{ROOT, read};

const PLANNER_LAYERS: [&str; 11] = [
    "bin_packing",
    "plan",
    "state",
    "eviction",
    "simulation",
    "packing",
    "provisioning",
    "disruption",
    "reconcile",
    "pipeline",
    "commands",
];
/// Stands for the items that a crate's root file defines itself.
const CRATE_ROOT: &str = "(root)";

type ModulePath = Vec<String>;

/// The source of each module of a crate. The root has the empty path.
struct Sources(BTreeMap<ModulePath, String>);

fn tokens(source: &str) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod tests").next().unwrap().lines();
    let code = Vec::from_iter(code.filter(|line| !line.trim_start().starts_with("//"))).join(" ");
    let spaced = code.replace(|c: char| !(c.is_alphanumeric() || "_:{},".contains(c)), " ; ").replace("::", " :: ");
    let spaced = spaced.replace('{', " { ").replace('}', " } ").replace(',', " , ");
    spaced.split_whitespace().map(String::from).collect()
}

/// Reads one path, or a tree of them such as `a::{b, c::d}`, and returns each path in full.
fn read_tree<'t>(
    prefix: &[String],
    tokens: &mut std::iter::Peekable<impl Iterator<Item = &'t String>>,
) -> Vec<ModulePath> {
    let mut path = prefix.to_vec();
    while let Some(token) = tokens.next_if(|token| !["}", ","].contains(&token.as_str())) {
        if token == "{" {
            let mut paths = Vec::new();
            while tokens.next_if(|token| *token == "}").is_none() && tokens.peek().is_some() {
                if tokens.next_if(|token| [",", ";"].contains(&token.as_str())).is_none() {
                    paths.extend(read_tree(&path, tokens));
                }
            }
            return paths;
        }
        path.push(token.clone());
        if tokens.next_if(|token| *token == "::").is_none() {
            break;
        }
    }
    vec![path]
}

/// The paths in the source that begin with one of these words.
fn paths_from(source: &str, starts: &[&str]) -> Vec<ModulePath> {
    let (tokens, mut paths) = (tokens(source), Vec::new());
    let mut tokens = tokens.iter().peekable();
    while let Some(token) = tokens.peek() {
        match starts.contains(&token.as_str()) {
            true => paths.extend(read_tree(&[], &mut tokens).into_iter().filter(|path| path.len() > 1)),
            false => drop(tokens.next()),
        }
    }
    paths
}

impl Sources {
    fn of(name: &str) -> Self {
        fn walk(folder: &Path, module: &[String], found: &mut BTreeMap<ModulePath, String>) {
            for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                let name = path.file_stem().unwrap().to_str().unwrap();
                let own = (!["lib", "main", "mod"].contains(&name)).then(|| name.to_string());
                let own = Vec::from_iter(module.iter().cloned().chain(own));
                if path.is_dir() {
                    walk(&path, &own, found);
                } else if path.extension().is_some_and(|extension| extension == "rs") {
                    found.insert(own, std::fs::read_to_string(path).unwrap());
                }
            }
        }
        let mut found = BTreeMap::new();
        walk(&Path::new(ROOT).join("crates").join(name).join("src"), &[], &mut found);
        Self(found)
    }

    fn with(mut self, module: &str, line: &str) -> Self {
        self.0.get_mut(&Vec::from_iter(module.split("::").map(String::from))).unwrap().insert_str(0, line);
        self
    }

    /// The imports among the modules directly under `parent`, as (from, to) pairs.
    fn imports(&self, parent: &[&str]) -> BTreeSet<(String, String)> {
        let top = BTreeSet::from_iter(self.0.keys().filter_map(|module| Some(module.first()?.as_str())));
        let re_exports = paths_from(&self.0[&Vec::new()], &Vec::from_iter(top.iter().copied()));
        let child = |path: &[String]| path.get(parent.len()).filter(|_| path[..parent.len()] == *parent).cloned();
        let mut imports = BTreeSet::new();
        for (module, source) in &self.0 {
            for path in paths_from(source, &["crate", "super"]) {
                let ups = path.iter().take_while(|word| *word == "super").count();
                let mut path =
                    if ups == 0 { path[1..].to_vec() } else { [&module[..module.len() - ups], &path[ups..]].concat() };
                if !top.contains(path[0].as_str()) {
                    let re_export = re_exports.iter().find(|own| own.last() == path.first());
                    path = re_export.cloned().unwrap_or(vec![CRATE_ROOT.into()]);
                }
                imports.extend(child(module).zip(child(&path)).filter(|(from, to)| from != to));
            }
        }
        imports.extend(top.iter().filter(|_| parent.is_empty()).map(|module| (CRATE_ROOT.into(), module.to_string())));
        imports
    }

    /// The imports among top-level modules that are part of a cycle.
    fn cycles(&self) -> Vec<String> {
        let mut imports = self.imports(&[]);
        loop {
            let before = imports.clone();
            imports
                .retain(|(from, to)| before.iter().any(|own| own.0 == *to) && before.iter().any(|own| own.1 == *from));
            if imports == before {
                return imports.iter().map(|(from, to)| format!("{from} imports {to}")).collect();
            }
        }
    }

    fn upward_imports(&self) -> Vec<String> {
        let layer = |name: &str| PLANNER_LAYERS.iter().position(|own| *own == name).unwrap_or(usize::MAX);
        let imports = self.imports(&[]).into_iter().filter(|(from, _)| from != CRATE_ROOT);
        let upward = imports.filter(|(from, to)| layer(from) <= layer(to) || layer(from) == usize::MAX);
        upward.map(|(from, to)| format!("{from} imports {to}")).collect()
    }
}

#[test]
fn no_crate_has_a_cycle_among_its_top_level_modules() {
    for entry in std::fs::read_dir(format!("{ROOT}/crates")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert_eq!(Sources::of(&name).cycles(), [""; 0], "in {name}");
    }
}

#[test]
fn each_layer_of_the_planner_imports_only_from_those_before_it() {
    assert_eq!(Sources::of("planner").upward_imports(), [""; 0]);
}

#[test]
fn the_components_of_the_simulator_do_not_import_each_other() {
    assert_eq!(Sources::of("simulator").imports(&["components"]), BTreeSet::new());
}

#[test]
fn providers_do_not_depend_on_the_engine_or_the_planner() {
    let manifest = read("crates/providers/Cargo.toml");
    assert!(!manifest.lines().any(|line| line.starts_with("engine") || line.starts_with("planner")));
}

#[test]
fn an_added_upward_import_is_found_however_it_is_written() {
    for line in [
        "use crate::reconcile::status;",
        "use crate::{\n    plan::mode::PlanMode,\n    reconcile::{nodes, status},\n};",
        "use super::super::reconcile::status;",
        "fn f() { crate::reconcile::status::report(); }",
    ] {
        let planner = Sources::of("planner").with("state::node", line);
        assert_eq!(planner.upward_imports(), ["state imports reconcile"], "{line}");
        assert!(planner.cycles().contains(&"state imports reconcile".into()), "{line}");
    }
    assert!(
        Sources::of("model")
            .with("symbol", "use crate::Snapshot;")
            .cycles()
            .contains(&"symbol imports snapshot".into())
    );
    let simulator = Sources::of("simulator").with("components::kubelet", "use super::cloud::Cloud;");
    assert_eq!(simulator.imports(&["components"]).len(), 1);
}
