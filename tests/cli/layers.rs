//! The layout that docs/architecture.md shows: no import points up, and none forms a cycle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use regex::Regex;

/// Each may import from the rows before it, and not from its own row.
const LAYERS: &[&[&str]] = &[
    &["arch"],
    &["base"],
    &["lang"],
    &["event"],
    &["formats"],
    &["debuginfo"],
    &["kernel"],
    &["binary"],
    &["probe", "tracefs", "unwind"],
    &["decode", "embed", "look", "trace"],
    &["report"],
];

fn directory_of(layer: &str) -> PathBuf {
    match layer {
        "arch" => PathBuf::from(layer),
        _ => Path::new("src").join(layer),
    }
}

fn sources(directory: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    entries
        .flat_map(|path| {
            if path.is_dir() {
                sources(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

/// Each module's path, with the paths that its code names.
fn imports() -> Vec<(Vec<String>, Vec<String>)> {
    let path = Regex::new(r"\b(crate|super)((?:::\w+)+)").unwrap();
    let mut found = Vec::new();
    for file in LAYERS
        .concat()
        .iter()
        .flat_map(|layer| sources(&directory_of(layer)))
    {
        let module = file.strip_prefix("src").unwrap_or(&file).with_extension("");
        let mut module: Vec<String> = module
            .iter()
            .map(|part| part.to_str().unwrap().into())
            .collect();
        module.pop_if(|last| last == "mod");
        let text = std::fs::read_to_string(&file).unwrap();
        let code = text
            .split("#[cfg(test)]")
            .next()
            .unwrap()
            .lines()
            .filter(|line| !line.trim().starts_with("//"));
        for named in code.flat_map(|line| path.captures_iter(line)) {
            let start = if &named[1] == "crate" {
                &[]
            } else {
                &module[..module.len() - 1]
            };
            found.push((
                module.clone(),
                start
                    .iter()
                    .cloned()
                    .chain(named[2].split("::").skip(1).map(String::from))
                    .collect(),
            ));
        }
    }
    found
}

#[test]
fn no_import_points_up() {
    let row = |layer: &str| LAYERS.iter().position(|row| row.contains(&layer));
    let imports = imports();
    let across = imports
        .iter()
        .filter(|(from, to)| from[0] != to[0] && row(&to[0]).is_some());
    let wrong: Vec<_> = across
        .filter(|(from, to)| row(&to[0]) >= row(&from[0]))
        .collect();
    assert!(imports.len() > 500 && wrong.is_empty(), "{wrong:?}");
}

#[test]
fn no_sibling_modules_import_each_other() {
    let mut edges = BTreeMap::<String, BTreeSet<String>>::new();
    for (from, to) in imports() {
        let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
        if shared < from.len().min(to.len()) {
            edges
                .entry(from[..=shared].join("::"))
                .or_default()
                .insert(to[..=shared].join("::"));
        }
    }
    // What is left, once every module that leads nowhere has been taken away, is in a cycle or leads to one.
    while let Some(leaf) = edges
        .keys()
        .find(|from| edges[*from].iter().all(|to| !edges.contains_key(to)))
        .cloned()
    {
        edges.remove(&leaf);
    }
    assert!(edges.is_empty(), "{edges:#?}");
}
