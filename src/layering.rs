//! Tests that imports point one way, by reading the source. Test code may import anything.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex::Regex;

/// The crate's modules from the bottom up. Each may import only those in earlier rows.
const LAYERS: &[&[&str]] = &[
    &["cancel", "error", "sample", "warning"],
    &["audio", "runtime", "text"],
    &["config"],
    &["plan"],
    &["store"],
    &["load", "options"],
    &["families", "helpers"],
    &["engine"],
    &["measure"],
    &["doctor", "server"],
    &["cli"],
];

/// A path from the crate's root, such as `["runtime", "graph"]`.
type ModulePath = Vec<String>;

/// Each source file's module, with the paths that it names through `crate::` or `super::`.
fn imports() -> BTreeMap<ModulePath, BTreeSet<ModulePath>> {
    fn visit(
        dir: &Path,
        parent: &[String],
        found: &mut BTreeMap<ModulePath, BTreeSet<ModulePath>>,
    ) {
        for entry in std::fs::read_dir(dir).unwrap() {
            let path = entry.unwrap().path();
            let name = path.file_stem().unwrap().to_str().unwrap();
            let mut module = parent.to_vec();
            module.extend((name != "mod").then(|| name.to_owned()));
            if ["tests", "testing", "layering", "lib", "main"].contains(&name) {
                continue;
            } else if path.is_dir() {
                visit(&path, &module, found);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let paths = paths_in(&std::fs::read_to_string(&path).unwrap(), &module);
                found.insert(module, paths);
            }
        }
    }
    let mut found = BTreeMap::new();
    visit(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut found);
    found
}

fn paths_in(source: &str, module: &[String]) -> BTreeSet<ModulePath> {
    static PATH: std::sync::LazyLock<Regex> = std::sync::LazyLock::new(|| {
        Regex::new(r"\b((?:crate|super)(?:::\w+)*)(?:::\{([^;]*)\};)?").unwrap()
    });
    let code = source.split("mod tests {").next().unwrap().lines();
    let code = code.filter(|line| !line.trim_start().starts_with("//")).collect::<String>();
    let mut paths = BTreeSet::new();
    for found in PATH.captures_iter(&code).filter(|found| found[0].contains("::")) {
        for item in found.get(2).map_or("", |group| group.as_str()).split(',') {
            let mut path = module.to_vec();
            for segment in found[1].split("::").chain(item.trim().split("::")) {
                match segment {
                    "crate" => path.clear(),
                    "super" => drop(path.pop()),
                    "" | "self" => {}
                    name => path.push(name.to_owned()),
                }
            }
            paths.extend((!path.is_empty()).then_some(path));
        }
    }
    paths
}

fn layer_of(name: &str) -> usize {
    let name = if ["Error", "ErrorKind", "Result"].contains(&name) { "error" } else { name };
    let layer = LAYERS.iter().position(|row| row.contains(&name));
    layer.unwrap_or_else(|| panic!("`crate::{name}` is not a module in LAYERS"))
}

#[test]
fn no_layer_imports_one_beside_or_above_it() {
    let mut upward = Vec::new();
    for (module, paths) in imports() {
        for path in paths.iter().filter(|path| path[0] != module[0]) {
            if layer_of(&path[0]) >= layer_of(&module[0]) {
                upward.push(format!("{} imports {}", module.join("::"), path.join("::")));
            }
        }
    }
    assert!(upward.is_empty(), "{upward:#?}");
}

/// The imports that are on a circle of imports, or on a path from one circle to another.
fn in_circles<T: Ord + Copy>(mut edges: BTreeSet<(T, T)>) -> BTreeSet<(T, T)> {
    loop {
        let (importers, imported): (BTreeSet<_>, BTreeSet<_>) = edges.iter().copied().unzip();
        let count = edges.len();
        edges.retain(|(from, to)| imported.contains(from) && importers.contains(to));
        if edges.len() == count {
            return edges;
        }
    }
}

/// A file may import the modules that it is inside, although they import it.
#[test]
fn no_files_import_each_other_in_a_circle() {
    let imports = imports();
    let file_of = |path: &ModulePath| {
        (1..=path.len()).rev().find_map(|end| Some(imports.get_key_value(&path[..end])?.0))
    };
    let edges = imports
        .iter()
        .flat_map(|(from, paths)| paths.iter().filter_map(file_of).map(move |to| (from, to)))
        .filter(|(from, to)| !from.starts_with(to));
    let circles = in_circles(edges.collect()).into_iter();
    let circles: Vec<_> =
        circles.map(|(a, b)| format!("{} imports {}", a.join("::"), b.join("::"))).collect();
    assert!(circles.is_empty(), "{circles:#?}");
}

#[test]
fn a_circle_of_any_length_is_found() {
    let circle = [(1, 2), (2, 3), (3, 4), (4, 1)];
    let edges = circle.into_iter().chain([(0, 1), (3, 5), (5, 6), (0, 6)]);
    assert_eq!(in_circles(edges.collect()), circle.into());
}

#[test]
fn every_spelling_of_an_import_is_seen() {
    let source = "use crate::{cli, plan::Plan};\nuse super::graph::Graph;\n// crate::server\n\
                  pub(crate) fn f() { super::super::store::home() }\nmod tests { use crate::engine; }";
    let found = paths_in(source, &["runtime".into(), "head".into()]);
    let found: Vec<_> = found.iter().map(|path| path.join("::")).collect();
    assert_eq!(found, ["cli", "plan::Plan", "runtime::graph::Graph", "store::home"]);
}
