//! Finds the files that a path such as `teams/*.yaml` stands for.

use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub struct Wildcard(String);

impl Wildcard {
    /// `written` is relative to `folder`, whose own name holds no wildcards.
    pub fn new(folder: &Path, written: &str) -> Result<Self, String> {
        // The search is repeated ten times a second, and a tree may be of any size.
        if written.contains("**") {
            return Err("`**` is not supported; write a `*` for each level of folders".to_owned());
        }
        let pattern = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(written);
        Ok(Self(pattern.to_string_lossy().into_owned()))
    }

    /// In alphabetical order.
    pub fn paths(&self) -> Result<Vec<PathBuf>, String> {
        let mut paths = Vec::new();
        for found in glob::glob(&self.0).map_err(|error| format!("not a valid pattern: {}", error.msg))? {
            let path = found.map_err(|error| format!("cannot read {}: {}", error.path().display(), error.error()))?;
            if !self.is_hidden(&path) && !path.is_dir() {
                paths.push(path);
            }
        }
        Ok(paths)
    }

    /// As in a shell, a wildcard does not match a leading dot. That leaves out editors' lock files, and the inner
    /// folders of a Kubernetes volume. The library's own option for this panics on a name that is not UTF-8.
    fn is_hidden(&self, path: &Path) -> bool {
        let mut levels = path.iter().rev().zip(Path::new(&self.0).iter().rev());
        levels.any(|(name, pattern)| {
            name.as_encoded_bytes().starts_with(b".") && !pattern.as_encoded_bytes().starts_with(b".")
        })
    }
}
