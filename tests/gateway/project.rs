//! The project's own rules: imports run one way, and every config that it shows is valid.

use std::path::{Path, PathBuf};

use regex_lite::Regex;

use crate::support::*;

pub fn files_under(folder: impl AsRef<Path>, extension: &str) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(Path::new(ROOT).join(folder)).unwrap().map(|entry| entry.unwrap().path());
    let expand = |path: PathBuf| if path.is_dir() { files_under(&path, extension) } else { vec![path] };
    paths.flat_map(expand).filter(|path| path.extension().is_some_and(|own| own == extension)).collect()
}

pub fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

pub fn configs_in_docs() -> impl Iterator<Item = String> {
    let pages = files_under("docs", "md").into_iter().chain(["README.md".into()]).map(read);
    pages.flat_map(|page| {
        page.split("```yaml\n").skip(1).map(|block| block.split("```").next().unwrap().to_owned()).collect::<Vec<_>>()
    })
}

/// A file's or a folder's module path, such as `["http", "routing"]` for `http/routing/mod.rs`.
fn module_of(path: &str) -> Vec<&str> {
    path.trim_end_matches(".rs").split('/').filter(|name| !["", "mod"].contains(name)).collect()
}

/// The paths that a tree such as `a::{b, c::{d, e}}` names.
fn paths_in(tree: &str) -> Vec<Vec<&str>> {
    let (mut paths, mut path, mut groups) = (Vec::new(), Vec::new(), Vec::new());
    for token in Regex::new(r"\w+|[{},]").unwrap().find_iter(tree) {
        match token.as_str() {
            "{" => groups.push(path.len()),
            end @ ("," | "}") => {
                let shared = *groups.last().unwrap();
                if path.len() > shared {
                    paths.push(path.clone());
                }
                path.truncate(shared);
                if end == "}" {
                    groups.pop();
                    path.truncate(groups.last().copied().unwrap_or(0));
                }
            }
            name => path.push(name),
        }
    }
    paths.push(path);
    paths.retain(|path| !path.is_empty());
    paths
}

/// What a module names through `crate::` and `super::`, as paths from the crate's root.
fn imports<'a>(module: &[&'a str], text: &'a str) -> Vec<Vec<&'a str>> {
    // Inside a module of unit tests, `super` is the file itself.
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let pattern = Regex::new(r"\b(crate::|(?:super::)+)((?:\w+::)*(?:\{[^;]*\}|\w+))").unwrap();
    let mut found = Vec::new();
    for import in pattern.captures_iter(text) {
        let base = match &import[1] {
            "crate::" => &[][..],
            _ if import.get(0).unwrap().start() >= code.len() => continue,
            parents => &module[..module.len() - parents.matches("super").count()],
        };
        found.extend(paths_in(import.get(2).unwrap().as_str()).iter().map(|path| [base, path].concat()));
    }
    found
}

#[test]
fn a_module_imports_only_from_those_above_it_in_the_architecture_table() {
    let page = read("docs/architecture.md");
    let table = page.split("| module | its job |\n").nth(1).unwrap().lines().skip(1);
    let mut layers = Vec::new();
    for (rank, row) in table.take_while(|line| line.starts_with('|')).enumerate() {
        for path in row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2) {
            assert!(Path::new(ROOT).join("src").join(path).exists(), "the table lists {path}, which does not exist");
            layers.push((module_of(path), rank));
        }
    }
    let rank = |path: &[&str]| {
        let closest = layers.iter().filter(|(layer, _)| path.starts_with(layer)).max_by_key(|(layer, _)| layer.len());
        closest.unwrap_or_else(|| panic!("{} is not in the table", path.join("::"))).1
    };
    for path in files_under("src", "rs").iter().filter(|path| !path.ends_with("lib.rs") && !path.ends_with("main.rs")) {
        let relative = path.strip_prefix(Path::new(ROOT).join("src")).unwrap().to_str().unwrap();
        let (module, text) = (module_of(relative), read(path));
        for import in imports(&module, &text) {
            assert!(rank(&import) <= rank(&module), "{relative} imports {}", import.join("::"));
        }
        // A generator that is seeded, or handed in, gives the same numbers on every run.
        let text = text.replace("fastrand::Rng::with_seed", "").replace("&mut fastrand::Rng", "");
        for impure in ["tokio", "hyper", "Instant", "SystemTime", "std::fs", "std::net", "::now()", "fastrand::"] {
            assert!(module[0] != "policy" || !text.contains(impure), "{relative} uses {impure}");
        }
    }
}

#[test]
fn what_is_particular_to_linux_is_in_one_folder() {
    let folder = Path::new(ROOT).join("src/base/os");
    for path in files_under("src", "rs").iter().filter(|path| !path.starts_with(&folder)) {
        let text = read(path);
        for word in ["target_os", "target_vendor", "inotify", "os::linux"] {
            assert!(!text.contains(word), "{} uses {word}", path.display());
        }
    }
}

#[test]
fn there_are_at_most_fourteen_top_level_modules() {
    assert!(read("src/lib.rs").lines().filter(|line| line.contains("mod ") && line.ends_with(';')).count() <= 14);
}

#[test]
fn every_config_in_the_docs_is_valid() {
    let folder = Folder::new();
    let authority = Authority::new(&folder, "ca");
    for name in ["shop", "api", "gateway"] {
        authority.issue(name, &["example.com"]);
    }
    folder
        .write("api-keys.csv", "key,tier\n")
        .write("closed.html", "")
        .write("billing.token", "x")
        .write("keys.csv", "key,consumer\n")
        .write("htpasswd", "");

    let shipped = ["config", "examples/sale"].into_iter().flat_map(|folder| files_under(folder, "yaml"));
    let configs: Vec<String> = configs_in_docs().chain(shipped.map(read)).collect();
    assert!(configs.len() > 5);
    for mut config in configs {
        if !config.lines().any(|line| line.starts_with("routes:")) {
            config += "routes: {all: {respond: {}}}\n";
        }
        let output = folder
            .write("tidegate.yaml", &config)
            .command(BINARY, &["check"])
            .env("ADMIN_TOKEN", "x")
            .output()
            .unwrap();
        assert!(output.status.success(), "{config}\n{}", String::from_utf8_lossy(&output.stderr));
    }
}
