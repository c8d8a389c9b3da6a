//! Converts a key made of nginx's variables into the parts of a Tidegate key.

use serde_json::{Value, json};

use super::notes::Notes;
use super::syntax::Directive;

#[derive(Default)]
pub struct Key {
    pub parts: Vec<String>,
    /// The key contains `$server_name`, so each server has its own counters.
    pub is_per_server: bool,
    /// nginx does not count a request whose key is empty.
    pub may_be_empty: bool,
    pub exempt: Vec<String>,
}

/// Reads the key in the first argument of the directive `user`. `http` has the `map` and `geo` blocks.
pub fn read(user: &Directive, http: &[Directive], notes: &Notes) -> Key {
    let (text, exempt) = exempting_map(user.arg(0), http).unwrap_or((user.arg(0), Vec::new()));
    let mut key = Key { may_be_empty: text.starts_with('$'), exempt, ..Key::default() };
    for piece in text.split('$').skip(1) {
        let piece = piece.trim_start_matches('{');
        let (name, rest) =
            piece.split_at(piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len()));
        let part = match (name, name.split_once('_')) {
            ("binary_remote_addr" | "remote_addr", _) => Some("ip".to_owned()),
            ("host" | "http_host", _) => Some("host".to_owned()),
            ("request_method", _) => Some("method".to_owned()),
            ("server_name", _) => None,
            (_, Some(("http", header))) => Some(format!("header:{}", header.replace('_', "-"))),
            (_, Some(("arg", field))) => Some(format!("query:{field}")),
            (_, Some(("cookie", cookie))) => Some(format!("cookie:{cookie}")),
            _ => {
                notes.add(user, format_args!("${name} has no equivalent in a key; the client's address stands in"));
                Some("ip".to_owned())
            }
        };
        key.is_per_server |= part.is_none();
        key.may_be_empty &= part.as_ref().is_some_and(|part| part.contains(':')) && matches!(rest, "" | "}");
        key.parts.extend(part.filter(|part| !key.parts.contains(part)));
    }
    key
}

impl Key {
    pub fn write_to(&self, limit: &mut Value) {
        if !self.parts.is_empty() {
            limit["key"] = json!(self.parts);
        }
        if self.may_be_empty {
            limit["skip_missing_key"] = true.into();
        }
    }
}

/// Recognises nginx's usual allow list, where a `geo` marks networks and a `map` gives them an empty key. Returns the
/// key for all other clients, and the exempt networks.
fn exempting_map<'a>(variable: &str, http: &'a [Directive]) -> Option<(&'a str, Vec<String>)> {
    let map = http.iter().find(|map| map.name == "map" && map.arg(1) == variable)?;
    let geo = http.iter().find(|geo| geo.name == "geo" && geo.args == [map.arg(0)])?;
    let value_in = |table: &'a Directive, wanted: &str| {
        let row = |name: &str| table.block.iter().find(|row| row.name == name);
        row(wanted).or_else(|| row("default")).map_or("", |row| row.arg(0))
    };
    let networks = || geo.block.iter().filter(|row| row.name != "default");
    let is_address =
        |row: &Directive| row.name.split('/').next().is_some_and(|ip| ip.parse::<std::net::IpAddr>().is_ok());
    let key = value_in(map, value_in(geo, "default"));
    if key.is_empty() || !networks().all(|row| is_address(row) && value_in(map, row.arg(0)).is_empty()) {
        return None;
    }
    map.handle_whole();
    geo.handle_whole();
    Some((key, networks().map(|row| row.name.clone()).collect()))
}
