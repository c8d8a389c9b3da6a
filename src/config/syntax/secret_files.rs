//! The files that `${file:PATH}` reads.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::PathBuf;

use crate::config::files::{Files, text_of};

const MAX_BYTES: u64 = 1 << 20;
/// Hiding a shorter text would garble messages, in which it also occurs by chance.
const SHORTEST_HIDDEN: usize = 4;

/// `None` for a file that is missing or empty.
type Content = Result<Option<String>, String>;

/// Each file is read once in a load, so that all of its uses agree.
#[derive(Clone, Default)]
pub struct SecretFiles(HashMap<PathBuf, Content>);

impl SecretFiles {
    /// The file's text, without the line breaks at its end.
    pub fn read(&mut self, path: PathBuf, files: &mut Files) -> Content {
        let read = |path: &PathBuf| match files.read_regular(path, MAX_BYTES) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.to_string()),
            Ok(bytes) => match text_of(&bytes).trim_end_matches(['\r', '\n']) {
                text if text.contains(char::REPLACEMENT_CHARACTER) => Err("it is not UTF-8 text".to_owned()),
                text if text.trim().is_empty() => Ok(None),
                text => Ok(Some(text.to_owned())),
            },
        };
        self.0.entry(path).or_insert_with_key(read).clone()
    }

    /// For text that may repeat a value, such as a parser's error.
    pub fn hide_in(&self, mut message: String) -> String {
        for secret in self.0.values().flatten().flatten().map(|secret| secret.trim()) {
            if secret.len() >= SHORTEST_HIDDEN {
                message = message.replace(secret, "…");
            }
        }
        message
    }
}
