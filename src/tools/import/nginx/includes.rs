//! Reads a config with every `include` replaced by what it names. One that cannot be read stays in its place.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::notes::Notes;
use super::syntax::{self, Directive};
use crate::config::files::{self, Files};

const MAX_BYTES: u64 = 4 << 20;
const MAX_FILES: usize = 5_000;
/// Files that ship with nginx, and are known to hold no access rule.
const HARMLESS: [&str; 7] = [
    "mime.types",
    "proxy_params",
    "fastcgi_params",
    "fastcgi.conf",
    "uwsgi_params",
    "scgi_params",
    "options-ssl-nginx.conf",
];

struct Reader<'a> {
    folder: &'a Path,
    notes: &'a Notes,
    /// The files being read, outermost first.
    open: Vec<PathBuf>,
    bytes: u64,
    files: usize,
}

/// The folder that relative paths start from. It is that of `nginx.conf`, even when `file` is a site in a subfolder.
pub fn folder_of(file: &Path) -> &Path {
    let folder = file.parent().unwrap_or(file);
    let is_site = ["conf.d", "http.d", "sites-available", "sites-enabled"].iter().any(|name| folder.ends_with(name));
    folder.parent().filter(|_| is_site).unwrap_or(folder)
}

pub fn read(file: &Path, notes: &Notes) -> Result<Vec<Directive>> {
    let bytes = Files::default().read(file, MAX_BYTES).with_context(|| format!("cannot read {}", file.display()))?;
    Reader { folder: folder_of(file), notes, open: Vec::new(), bytes: 0, files: 0 }.file(file, &bytes, 0)
}

impl Reader<'_> {
    fn file(&mut self, path: &Path, bytes: &[u8], depth: usize) -> Result<Vec<Directive>> {
        self.bytes += bytes.len() as u64;
        ensure!(self.bytes <= MAX_BYTES, "{}: the files come to more than {} MiB", path.display(), MAX_BYTES >> 20);
        let directives = syntax::parse(&files::text_of(bytes), &path.to_string_lossy(), depth)?;
        self.open.push(identity(path));
        let expanded = self.expand(directives, depth);
        self.open.pop();
        expanded
    }

    fn expand(&mut self, directives: Vec<Directive>, depth: usize) -> Result<Vec<Directive>> {
        let mut expanded = Vec::new();
        for mut directive in directives {
            directive.block = self.expand(directive.block, depth + 1)?;
            if directive.name != "include" || self.include(&directive, depth, &mut expanded)? {
                expanded.push(directive);
            }
        }
        Ok(expanded)
    }

    /// Returns true if a file that may hold access rules could not be read.
    fn include(&mut self, include: &Directive, depth: usize, out: &mut Vec<Directive>) -> Result<bool> {
        let (at, mut is_missing) = (&include.at, false);
        let paths = self.paths(include.arg(0)).with_context(|| format!("{at}: not a pattern of file names"))?;
        if paths.is_empty() {
            self.notes.add(include, format_args!("no file matches {}", include.arg(0)));
        }
        self.files += paths.len().max(1);
        ensure!(self.files <= MAX_FILES, "{at}: more than {MAX_FILES} files are included");
        for path in paths {
            ensure!(!self.open.contains(&identity(&path)), "{at}: {} includes itself", path.display());
            let bytes = match path.metadata() {
                Ok(file) if !file.is_file() => Err(std::io::Error::other("it is not a regular file")),
                _ => Files::default().read(&path, MAX_BYTES),
            };
            match bytes {
                Ok(bytes) => out.extend(self.file(&path, &bytes, depth + 1)?),
                Err(why) => {
                    self.notes.add(include, format_args!("cannot read {}: {why}", path.display()));
                    is_missing |= !HARMLESS.iter().any(|name| path.ends_with(name));
                }
            }
        }
        Ok(is_missing)
    }

    fn paths(&self, written: &str) -> Result<Vec<PathBuf>> {
        if !written.contains(['*', '?', '[']) {
            return Ok(vec![self.folder.join(written)]);
        }
        // To nginx `**` is `*`, and does not walk a tree.
        let mut pattern: Vec<char> = written.chars().collect();
        pattern.dedup_by(|a, b| (*a, *b) == ('*', '*'));
        let pattern =
            Path::new(&glob::Pattern::escape(&self.folder.to_string_lossy())).join(String::from_iter(pattern));
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let found = glob::glob_with(&pattern.to_string_lossy(), options)?.take(MAX_FILES + 1);
        Ok(found.map(|path| path.unwrap_or_else(|unreadable| unreadable.path().to_owned())).collect())
    }
}

fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}
