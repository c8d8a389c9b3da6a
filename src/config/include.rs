//! `include`: further files that add named entries, such as routes, to the gateway's own file.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use indexmap::IndexMap;

use super::files::{Files, MAX_FILE_BYTES, text_of};
use super::layers::SECTIONS;
use super::problem::{Problem, hint};
use super::provenance::{Position, Provenance};
use super::syntax::yaml::{self, DuplicateKeys, MapEntry, Node, Value};
use super::syntax::{Field, Reader, Syntax};
use super::wildcard::Wildcard;

/// Each file is looked at ten times a second, to notice a change.
const MAX_FILES: usize = 1_000;

/// The included files as they were read, so that the last good config can be loaded again after one has changed.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Includes {
    files: Vec<IncludedFile>,
    warnings: Vec<Problem>,
}

#[derive(Clone, PartialEq, Eq)]
struct IncludedFile {
    path: PathBuf,
    text: String,
}

/// A file's path, in which `*`, `?` and `[…]` are wildcards.
pub(super) struct IncludePattern;

impl Syntax for IncludePattern {
    type Value = String;
    const NAME: &str = "file path";

    fn read(field: &Field) -> Option<String> {
        field.string()
    }
}

impl Includes {
    /// Reads the files that `include` names in `text`, which is the content of `main_file`.
    pub(super) fn read(main_file: &Path, text: &str, files: &mut Files) -> Result<Self, Vec<Problem>> {
        // Most configs are spared a second parse. Mistakes in the YAML are reported when the config is loaded.
        let parse = || yaml::parse(text, Provenance::File, yaml::MAX_WEIGHT, DuplicateKeys::KeepLast).ok();
        let Some(root) = text.contains("include").then(parse).flatten() else { return Ok(Self::default()) };
        let folder = main_file.parent().unwrap_or(main_file).to_owned();
        let reader = Rc::new(Reader { folder, files: std::mem::take(files).into(), ..Reader::default() });

        let mut includes = Self::default();
        let mut seen = HashSet::<PathBuf>::from_iter(main_file.canonicalize());
        for pattern in Field::root(reader.clone(), root).child("include").iter().flat_map(Field::items) {
            for path in paths_named_by(&pattern).unwrap_or_default() {
                let is_new = path.canonicalize().map_or(true, |real_path| seen.insert(real_path));
                if is_new && let Err(why) = includes.add(path, &mut reader.files.borrow_mut()) {
                    pattern.report(why);
                    break;
                }
            }
        }
        *files = reader.files.take();
        includes.warnings = reader.warnings.take();
        let errors = reader.errors.take();
        if errors.is_empty() { Ok(includes) } else { Err(Vec::from_iter(errors)) }
    }

    fn add(&mut self, path: PathBuf, files: &mut Files) -> Result<(), String> {
        if self.files.len() == MAX_FILES {
            return Err(format!("more than {MAX_FILES} files are included"));
        }
        let bytes = files.read_regular(&path, MAX_FILE_BYTES);
        let bytes = bytes.map_err(|why| format!("cannot read {}: {why}", path.display()))?;
        if (self.texts().map(str::len).sum::<usize>() + bytes.len()) as u64 > MAX_FILE_BYTES {
            return Err(format!("the included files are larger than {} MiB together", MAX_FILE_BYTES >> 20));
        }
        self.files.push(IncludedFile { path, text: text_of(&bytes).into_owned() });
        Ok(())
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|file| &*file.path)
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(|file| &*file.text)
    }

    /// Adds each file's entries to the sections of `root`. `main_name` is what messages call the file of `root`.
    pub(super) fn merge_into(
        &self,
        root: Rc<Node>,
        main_name: &str,
        errors: &mut Vec<Problem>,
        warnings: &mut Vec<Problem>,
    ) -> Result<Rc<Node>, Problem> {
        warnings.extend(self.warnings.iter().cloned());
        if self.files.is_empty() {
            return Ok(root);
        }
        let (mut top_level, mut sections) = (IndexMap::new(), Sections::default());
        for entry in root.entries() {
            top_level.insert(entry.key.clone(), entry.clone());
            if SECTIONS.contains(&&*entry.key) {
                sections.add(entry, main_name, errors);
            }
        }
        let mut weight_left = yaml::MAX_WEIGHT;
        for (order, file) in self.files.iter().enumerate() {
            let provenance = Provenance::Included { order, path: file.path.clone() };
            let whole_file = Position::whole(provenance.clone());
            let tree = yaml::parse(&file.text, provenance, yaml::MAX_WEIGHT, DuplicateKeys::Report(errors))?;
            weight_left = weight_left.checked_sub(tree.weight()).ok_or_else(|| too_large(&whole_file))?;
            if !matches!(tree.value, Value::Map(_)) {
                errors.push(Problem::at(&tree.position, "expected sections such as `routes:`"));
            } else if tree.entries().is_empty() {
                warnings.push(Problem::at(&whole_file, "this file defines nothing"));
            }
            for entry in tree.entries().iter().filter(|entry| !entry.key.starts_with("x-")) {
                if SECTIONS.contains(&&*entry.key) {
                    top_level.entry(entry.key.clone()).or_insert_with(|| entry.clone());
                    sections.add(entry, main_name, errors);
                } else {
                    let message = format!("an included file cannot set this; {}", hint(&entry.key, &SECTIONS));
                    errors.push(Problem::at_key(&entry.position, &entry.key, message));
                }
            }
        }
        for (key, entries) in sections.0 {
            let section = &mut top_level[&key];
            section.node = Node::new(section.position.clone(), Value::Map(entries.into_values().collect()))?;
        }
        Node::new(root.position.clone(), Value::Map(top_level.into_values().collect()))
    }
}

fn paths_named_by(pattern: &Field) -> Option<Vec<PathBuf>> {
    let written = pattern.read::<IncludePattern>()?;
    if !written.contains(['*', '?', '[']) {
        return Some(vec![pattern.file_path()?]);
    }
    let wildcard = pattern.ok_or_report(Wildcard::new(&pattern.reader.folder, &written))?;
    let paths = pattern.ok_or_report(pattern.reader.files.borrow_mut().find(wildcard))?;
    if paths.is_empty() {
        pattern.warn("no file matches this");
    }
    Some(paths)
}

fn too_large(position: &Position) -> Problem {
    let most = yaml::MAX_WEIGHT >> 20;
    Problem::at(position, format!("with their aliases expanded, the included files are larger than {most} MiB"))
}

/// The entries of each section by name, in the order of the files.
#[derive(Default)]
struct Sections(IndexMap<Rc<str>, IndexMap<Rc<str>, MapEntry>>);

impl Sections {
    fn add(&mut self, section: &MapEntry, main_name: &str, errors: &mut Vec<Problem>) {
        let is_empty_list = matches!(&section.node.value, Value::List(items) if items.is_empty());
        if !matches!(section.node.value, Value::Map(_)) && !section.node.is_null() && !is_empty_list {
            errors.push(Problem::at_key(&section.position, &section.key, "expected `name: value` entries"));
        }
        let entries = self.0.entry(section.key.clone()).or_default();
        for entry in section.node.entries() {
            let Some(MapEntry { position: first, .. }) = entries.get(&entry.key) else {
                entries.insert(entry.key.clone(), entry.clone());
                continue;
            };
            let file = first.provenance.name().unwrap_or(main_name.into());
            let message = format!("this name is already defined at {file}:{}", first.line);
            errors.push(Problem::at_key(&entry.position, &format!("{}.{}", section.key, entry.key), message));
        }
    }
}
