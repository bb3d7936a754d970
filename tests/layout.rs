//! The folders of `src` import one way, in the order that docs/architecture.md lists them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use regex::Regex;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn documented_order() -> Vec<String> {
    let page = std::fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let row = Regex::new(r"(?m)^\| `src/(\w+)` \|").unwrap();
    row.captures_iter(&page).map(|found| found[1].to_owned()).collect()
}

/// The folders that some code names, other than in comments.
fn folders_named_in(code: &str, depth: usize) -> BTreeSet<String> {
    let path = Regex::new(&format!(r"(?:\bcrate::|(?:super::){{{depth}}})(\{{[a-z_, ]+\}}|\{{|[a-z_]+)")).unwrap();
    let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
    let lists = lines.flat_map(|line| path.captures_iter(line)).map(|found| found.get(1).unwrap().as_str());
    lists.flat_map(|list| list.trim_matches(['{', '}']).split(", ")).map(str::to_owned).collect()
}

#[test]
fn every_folder_is_listed() {
    let mut expected: BTreeSet<String> = documented_order().into_iter().collect();
    expected.extend(["lib.rs".into(), "main.rs".into()]);
    let entries = std::fs::read_dir(root().join("src")).unwrap();
    let found: BTreeSet<String> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    assert_eq!(found, expected);
}

#[test]
fn a_folder_imports_only_from_those_above_it() {
    let order = documented_order();
    let mut wrong = Vec::new();
    for (rank, folder) in order.iter().enumerate() {
        let files = glob::glob(&format!("{}/src/{folder}/**/*.rs", root().display())).unwrap();
        for file in files.map(Result::unwrap) {
            let below_src = file.strip_prefix(root().join("src")).unwrap();
            let depth = below_src.components().count() - usize::from(file.ends_with("mod.rs"));
            let code = std::fs::read_to_string(&file).unwrap();
            // A test module is one level deeper than its file.
            let (code, tests) = code.split_once("\nmod tests {").unwrap_or((&code, ""));
            for named in folders_named_in(code, depth).union(&folders_named_in(tests, depth + 1)) {
                if !order[..=rank].contains(named) {
                    wrong.push(format!("{} imports {named}", below_src.display()));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// Each import that leads from one folder into another beside it, at any depth.
fn imports_between_siblings() -> BTreeSet<(PathBuf, PathBuf)> {
    let src = root().join("src");
    let path = Regex::new(r"\b(crate|super(?:::super)*)((?:::[a-z_0-9]+)+)").unwrap();
    let mut found = BTreeSet::new();
    for file in glob::glob(&format!("{}/**/*.rs", src.display())).unwrap().map(Result::unwrap) {
        let folder = file.parent().unwrap();
        let module = if file.ends_with("mod.rs") { folder } else { &file };
        let code = std::fs::read_to_string(&file).unwrap();
        let lines = code.lines().take_while(|line| *line != "mod tests {");
        for import in
            lines.filter(|line| !line.trim_start().starts_with("//")).flat_map(|line| path.captures_iter(line))
        {
            let steps_up = import[1].matches("super").count();
            let start = if steps_up == 0 { &src } else { module.ancestors().nth(steps_up).unwrap() };
            let target = start.join(import[2][2..].replace("::", "/"));
            let shared = folder.iter().zip(&target).take_while(|(one, other)| one == other).count();
            let [from, to] = [folder, &target].map(|whole| whole.iter().take(shared + 1).collect::<PathBuf>());
            if from.parent() == to.parent() && from != to && to.is_dir() {
                found.insert((from, to));
            }
        }
    }
    found
}

#[test]
fn no_folders_import_each_other_in_a_circle() {
    let mut imports = imports_between_siblings();
    assert!(imports.contains(&(root().join("src/planner/join"), root().join("src/planner/time"))));
    // Only a circle, and what leads to one, outlasts taking away the imports of folders that import nothing.
    loop {
        let importers: BTreeSet<PathBuf> = imports.iter().map(|(from, _)| from.clone()).collect();
        if imports.extract_if(.., |(_, to)| !importers.contains(to)).count() == 0 {
            break;
        }
    }
    assert!(imports.is_empty(), "{imports:#?}");
}

#[test]
fn imports_are_found_by_either_path() {
    let code = "use crate::{plan};\n// crate::shell\nuse super::super::server::Server;\nuse super::near;";
    assert_eq!(folders_named_in(code, 2), ["plan".to_owned(), "server".to_owned()].into());
}
