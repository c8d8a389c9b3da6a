//! Turns the config file into validated types. Loading opens no socket, and reports every problem with its line.
//!
//! Each section has its own file, in which each key is declared once. `syntax/mod.rs` says how to declare one.

pub mod acme;
mod admin;
pub mod auth;
pub mod breakers;
pub mod cache;
pub mod compress;
pub mod concurrency;
pub mod cookies;
pub mod cors;
pub mod csv_file;
pub mod degradation;
pub mod files;
pub mod flags;
pub mod fleet;
pub mod forecasting;
pub mod header_edits;
pub mod in_flight;
mod include;
pub mod jwt;
pub mod keys;
pub mod kubernetes;
mod layers;
pub mod limits;
pub mod listeners;
pub mod matching;
pub mod messages;
pub mod nginx_text;
pub mod pattern;
pub mod plan;
mod problem;
mod provenance;
pub mod provider;
pub mod reference;
mod root;
pub mod routes;
pub mod scaling;
mod scope;
pub mod sentinel;
pub mod sources;
pub mod stores;
mod syntax;
pub mod template;
pub mod tier_file;
pub mod tls;
pub mod tracing;
pub mod upstreams;
mod values;
mod wildcard;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub use admin::Admin;
use files::Files;
use include::Includes;
pub use layers::{Format, Layer};
pub use problem::{Problem, Problems, hint};
use provenance::Position;
pub use provenance::Provenance;
pub use root::{AccessLog, Config, RateLimitHeaders};
use scope::Scope;
pub use syntax::json::parse_yaml;
use syntax::yaml::{self, DuplicateKeys};
use syntax::{Field, Reader};
pub use values::{
    KNOWN_METHODS, Networks, Secret, Statuses, parse_duration, parse_duration_or_zero, parse_size, parse_socket_address,
};

/// A config's text and where it came from.
#[derive(Clone, PartialEq, Eq)]
pub struct Source {
    /// What messages call it.
    pub name: String,
    /// What its paths are relative to.
    pub folder: PathBuf,
    pub text: String,
    pub includes: Includes,
}

impl Source {
    /// A config that the program itself has written, and that includes no files.
    pub fn generated(name: &str, folder: PathBuf, text: String) -> Self {
        Self { name: name.to_owned(), folder, text, includes: Includes::default() }
    }

    pub fn read(path: &Path, files: &mut Files) -> Result<Self, Problems> {
        let name = path.display().to_string();
        let unreadable = |why| {
            let problem = Problem::at(&Position::whole(Provenance::File), format!("cannot read the file: {why}"));
            Problems::new(&name, [problem])
        };
        let text = files::text_of(&files.read(path, files::MAX_FILE_BYTES).map_err(unreadable)?).into_owned();
        let includes = Includes::read(path, &text, files).map_err(|errors| Problems::new(&name, errors))?;
        Ok(Self { name, folder: path.parent().unwrap_or(path).to_owned(), text, includes })
    }

    /// The text of the file, and then of each included file.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&*self.text).chain(self.includes.texts())
    }

    /// Each text that is YAML as a tree, with merge keys applied and `${NAME}` left as it is.
    pub fn as_written(&self) -> Vec<serde_json::Value> {
        self.texts().filter_map(|text| parse_yaml(text, yaml::MAX_WEIGHT >> 20).ok()).collect()
    }

    /// Returns the config and its warnings. Every file that the config names is added to `files`.
    pub fn load(&self, files: &mut Files) -> Result<(Config, Problems), Problems> {
        self.load_under(&[], files)
    }

    /// Like `load`, but first merges in the rules of each rule source, in order.
    pub fn load_under(&self, layers: &[Layer], files: &mut Files) -> Result<(Config, Problems), Problems> {
        let fatal = |problem| Problems::new(&self.name, [problem]);
        let (mut errors, mut warnings) = (Vec::new(), Vec::new());
        let duplicates = DuplicateKeys::Report(&mut errors);
        let mut root = yaml::parse(&self.text, Provenance::File, yaml::MAX_WEIGHT, duplicates).map_err(fatal)?;
        root = self.includes.merge_into(root, &self.name, &mut errors, &mut warnings).map_err(fatal)?;
        for (order, layer) in layers.iter().enumerate() {
            root = layer.merge_into(&root, order, &mut errors, &mut warnings).map_err(fatal)?;
        }
        let reader = Rc::new(Reader {
            folder: self.folder.clone(),
            scope: Scope::of_file(&root),
            files: std::mem::take(files).into(),
            secret_files: Default::default(),
            errors: BTreeSet::from_iter(errors).into(),
            warnings: warnings.into(),
        });
        let config = Field::root(reader.clone(), root).read::<Config>();
        *files = reader.files.take();
        match (config, reader.errors.take()) {
            (Some(config), errors) if errors.is_empty() => {
                Ok((config, Problems::new(&self.name, reader.warnings.take())))
            }
            (_, errors) => Err(Problems::new(&self.name, errors)),
        }
    }
}
