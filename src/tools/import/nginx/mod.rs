//! Converts an nginx config into one that treats requests the same way. Whatever cannot be converted is reported with
//! its line. If leaving it out would change who gets in or what the upstream is sent, the location is closed.

mod access;
mod auth;
mod caching;
mod comparisons;
mod directives;
mod headers;
mod includes;
mod journey;
mod keys;
mod limits;
mod locations;
mod notes;
mod output;
mod proxying;
mod real_ip;
mod request;
mod response_edits;
mod routes;
mod scope;
mod script;
mod servers;
mod sockets;
mod syntax;
mod times;
mod upstreams;
mod variables;

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};

use super::{Imported, checked};
use notes::Notes;
use output::Output;
use real_ip::RealIp;
use scope::Scope;
use syntax::Directive;
use variables::Definitions;

struct Importer<'a> {
    http: &'a [Directive],
    definitions: &'a Definitions<'a>,
    notes: &'a Notes,
    /// The folder that relative paths start from.
    folder: &'a Path,
    real_ip: &'a RealIp,
    output: Output,
    /// Goes into generated names, to distinguish the current server from the others.
    server_label: String,
}

/// Why a location is closed.
#[derive(Clone, PartialEq)]
struct Obstacle<'a> {
    directive: &'a Directive,
    why: String,
    status: u16,
}

impl<'a> Obstacle<'a> {
    fn new(directive: &'a Directive, why: impl Into<String>) -> Self {
        Self { directive, why: why.into(), status: 501 }
    }

    /// An obstacle that may be an access rule.
    fn guard(directive: &'a Directive, why: &str) -> Self {
        Self { status: 403, ..Self::new(directive, why) }
    }
}

/// `path` is `nginx.conf`, or a file that its `http` block would include.
pub fn import(path: &Path, port: Option<u16>) -> Result<Imported> {
    let notes = Notes::default();
    let file = includes::read(path, &notes)?;
    let http = file.iter().find(|http| http.name == "http").inspect(|http| http.is_handled.set(true));
    let http = http.map_or(&file, |http| &http.block);
    let scope = Scope::default().enter(http);
    let chosen = sockets::choose(&scope, port, includes::folder_of(path), &notes);
    let chosen = chosen.with_context(|| path.display().to_string())?;
    let definitions = Definitions::of(http);
    let mut importer = Importer {
        http,
        definitions: &definitions,
        notes: &notes,
        folder: includes::folder_of(path),
        real_ip: &chosen.real_ip,
        output: Output::new(&chosen.listeners),
        server_label: String::new(),
    };
    importer.add_servers(&scope, &chosen)?;
    let config = importer.output.into_config(chosen.settings.clone());
    let yaml = checked(&config).map_err(|why| anyhow!("{}: the result would not be valid: {why}", path.display()))?;
    Ok(Imported { yaml, notes: notes.into_lines(&file) })
}

fn absolute_path(folder: &Path, file: &Directive) -> String {
    std::path::absolute(folder.join(file.arg(0))).unwrap_or_default().display().to_string()
}

fn respond(status: u16) -> Value {
    json!({"respond": {"status": status}})
}

/// Merges `more` into `base` recursively.
fn merged(base: &Value, more: &Value) -> Value {
    let Some(members) = more.as_object().filter(|_| base.is_object()) else { return more.clone() };
    let mut all = base.clone();
    for (name, value) in members {
        all[name] = merged(&base[name], value);
    }
    all
}
