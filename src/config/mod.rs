//! The file → validated types. Loading opens no socket, and fails with every problem found, each with its line.

pub mod breakers;
pub mod concurrency;
pub mod cors;
pub mod degradation;
mod document;
mod environment;
pub mod files;
pub mod flags;
pub mod fleet;
pub mod forecasting;
pub mod in_flight;
pub mod jwt;
pub mod keys;
pub mod kubernetes;
mod layers;
pub mod limits;
pub mod listeners;
pub mod matching;
pub mod messages;
pub mod pattern;
pub mod plan;
mod problem;
mod reader;
pub mod routes;
pub mod scaling;
pub mod sentinel;
pub mod sources;
pub mod stores;
pub mod tier_file;
pub mod tls;
mod top;
pub mod upstreams;
mod values;

use std::path::{Path, PathBuf};

use files::Files;
pub use layers::{Format, Layer};
use problem::Problem;
pub use problem::{Problems, hint};
use reader::{Field, Reader};
pub use top::{AccessLog, Admin, Config, RateLimitHeaders};
pub use values::{Networks, Secret, Statuses, parse_duration, parse_socket_address};

/// A config's text and where it came from.
#[derive(Clone, PartialEq, Eq)]
pub struct Source {
    /// What messages call it.
    pub name: String,
    /// What its paths are relative to.
    pub folder: PathBuf,
    pub text: String,
}

impl Source {
    pub fn read(path: &Path, files: &mut Files) -> Result<Self, Problems> {
        let name = path.display().to_string();
        let unreadable =
            |why| Problems::new(&[(name.clone(), 0)], vec![Problem::at(0, format!("cannot read the file: {why}"))]);
        let text = files::text_of(&files.read(path, files::MAX_FILE_BYTES).map_err(unreadable)?).into_owned();
        Ok(Self { name, folder: path.parent().unwrap_or(path).to_owned(), text })
    }

    /// The config and its warnings. `files` learns of every file that it names.
    pub fn load(&self, files: &mut Files) -> Result<(Config, Problems), Problems> {
        self.load_under(&[], files)
    }

    /// The same, with rules from elsewhere laid over it in order.
    pub fn load_under(&self, layers: &[Layer], files: &mut Files) -> Result<(Config, Problems), Problems> {
        let (mut texts, mut errors, mut warnings) = (vec![(self.name.clone(), 0)], Vec::new(), Vec::new());
        let mut root =
            document::parse(&self.text, 0, &mut errors).map_err(|fatal| Problems::new(&texts, vec![fatal]))?;
        for (index, layer) in layers.iter().enumerate() {
            let lines_before = (index + 1) * layers::LINES_APART;
            texts.push((layer.name.clone(), lines_before));
            let laid = layer.lay_over(&root, lines_before, &mut errors, &mut warnings);
            root = laid.map_err(|fatal| Problems::new(&texts, vec![fatal]))?;
        }
        let (folder, files_so_far) = (self.folder.clone(), std::mem::take(files).into());
        let reader = Reader { folder, files: files_so_far, errors: errors.into(), warnings: warnings.into() };
        let config = Field::root(&reader, &root).section(top::read);
        *files = reader.files.take();
        match (config, reader.errors.take()) {
            (Some(config), errors) if errors.is_empty() => Ok((config, Problems::new(&texts, reader.warnings.take()))),
            (_, errors) => Err(Problems::new(&texts, errors)),
        }
    }
}
