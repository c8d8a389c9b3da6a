//! `proxy_pass`, the `upstream` that it names, and what is done to a request on its way there.

use serde_json::{Value, json};

use super::locations::Location;
use super::scope::Scope;
use super::syntax::Directive;
use super::{Importer, Obstacle, absolute_path, headers, keys};
use crate::config::pattern::parse_host;

impl<'a> Importer<'a> {
    pub(super) fn add_proxying(
        &mut self,
        location: &Location<'a>,
        scope: &Scope<'a>,
        pass: &'a Directive,
        route: &mut Value,
    ) -> Result<(), Obstacle<'a>> {
        if let Some(edit) = headers::lost_edit(scope) {
            return Err(Obstacle::new(edit, "it may protect something, and has no equivalent"));
        }
        let url = pass.arg(0).split_once("://").filter(|(_, rest)| !rest.contains('$') && !rest.starts_with("unix:"));
        let (scheme, rest) = url.ok_or_else(|| Obstacle::new(pass, "variables and Unix sockets have no equivalent"))?;
        let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let block = self.http.iter().find(|block| block.name == "upstream" && block.arg(0).eq_ignore_ascii_case(host));
        let mut upstream =
            block.map_or_else(|| json!({"servers": [format!("{scheme}://{host}")]}), |block| self.pool(block, scheme));
        if scheme == "https" {
            self.add_tls(scope, pass, &mut upstream);
        }
        let is_host = |header: &&&Directive| header.arg(0).eq_ignore_ascii_case("host");
        match scope.all("proxy_set_header").iter().find(is_host).map(|header| (header, header.arg(1))) {
            None | Some((_, "$proxy_host")) => upstream["host"] = host.into(),
            Some((_, "$host" | "$http_host")) if scheme != "https" => {}
            Some((header, value)) if matches!(value.split(':').next(), Some("$host" | "$http_host")) => {
                self.notes.add(header, "this Host is not carried over")
            }
            Some((header, value)) if value.contains('$') => {
                let own = scope.of_server("server_name").first().map(|names| names.arg(0));
                let own = own.filter(|name| value == "$server_name" && parse_host(name).as_deref() == Ok(name));
                let lost = || Obstacle::new(header, "without it the upstream would get whatever Host the client sends");
                upstream["host"] = own.ok_or_else(lost)?.into();
            }
            Some((_, value)) => upstream["host"] = value.into(),
        }
        route["upstream"] = self.output.define("upstreams", host, upstream).0.into();
        let replacement = self.rewritten_prefix(location)?.or((!path.is_empty()).then_some(path));
        if let Some(replacement) = replacement {
            route["replace_prefix"] = replacement.into();
        }
        if let Some(timeout) = scope.one("proxy_read_timeout").map(|timeout| timeout.arg(0)) {
            route["timeout"] = format!("{timeout}{}", if timeout.parse::<u64>().is_ok() { "s" } else { "" }).into();
        }
        let most = scope.one("client_max_body_size").map_or("1m", |size| size.arg(0));
        if most != "0" {
            route["max_body_size"] = most.into();
        }
        headers::add_request_edits(scope, route, self.notes);
        headers::hide_response_headers(scope, route);
        Ok(())
    }

    fn add_tls(&self, scope: &Scope, pass: &Directive, upstream: &mut Value) {
        let verifies = scope.one("proxy_ssl_verify").is_some_and(|verify| verify.arg(0) == "on");
        if !verifies {
            self.notes.add(pass, "Tidegate verifies the server's certificate; for a private CA, add `tls: {ca}`");
        }
        let files = [("cert", "proxy_ssl_certificate"), ("key", "proxy_ssl_certificate_key")];
        for (key, name) in files.into_iter().chain(verifies.then_some(("ca", "proxy_ssl_trusted_certificate"))) {
            if let Some(file) = scope.one(name) {
                upstream["tls"][key] = absolute_path(self.folder, file).into();
            }
        }
        match scope.one("proxy_ssl_name") {
            Some(name) if name.arg(0).contains('$') => name.is_handled.set(false),
            Some(name) => upstream["tls"]["server_name"] = name.arg(0).into(),
            None => {}
        }
    }

    fn pool(&self, block: &Directive, scheme: &str) -> Value {
        let (mut upstream, mut servers) = (json!({"servers": []}), Vec::new());
        block.is_handled.set(true);
        for line in &block.block {
            match &*line.name {
                "server" if line.has("down") => {}
                "server" if line.has("backup") || line.arg(0).starts_with("unix:") => continue,
                "server" => {
                    // Without a port it is 80, whatever the scheme.
                    let has_port = line.arg(0).rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
                    let url = format!("{scheme}://{}{}", line.arg(0), if has_port { "" } else { ":80" });
                    let weight = line.option("weight").and_then(|weight| weight.parse::<u32>().ok());
                    servers.push(weight.map_or_else(|| json!(url), |weight| json!({"url": url, "weight": weight})));
                    if line.args.len() > 1 + usize::from(weight.is_some()) {
                        self.notes.add(line, "of its options, only `weight` is carried over");
                    }
                }
                "least_conn" => upstream["balance"] = "least_loaded".into(),
                "ip_hash" => upstream["hash_by"] = json!(["ip"]),
                "hash" => upstream["hash_by"] = keys::read(line, self.http, self.notes).parts.into(),
                "keepalive" | "zone" => {}
                _ => continue,
            }
            line.is_handled.set(true);
        }
        if servers.len() > 1 {
            // nginx tries the next server when one fails.
            upstream["retries"] = (servers.len() - 1).min(10).into();
        }
        upstream["servers"] = servers.into();
        upstream
    }

    /// Only `rewrite ^/prefix/(.*)$ /other/$1 break` has an equivalent.
    fn rewritten_prefix(&self, location: &Location<'a>) -> Result<Option<&'a str>, Obstacle<'a>> {
        let rewrites = location.scope.own("rewrite");
        let Some(rewrite) = rewrites.first() else { return Ok(None) };
        let prefix = rewrite.arg(0).trim_start_matches('^').trim_end_matches('$').strip_suffix("(.*)");
        let is_own_prefix =
            location.is_prefix() && prefix.is_some_and(|prefix| prefix.replace('\\', "") == location.text);
        let replacement = rewrite.arg(1).strip_suffix("$1").filter(|path| path.starts_with('/') && !path.contains('$'));
        match replacement {
            Some(replacement) if is_own_prefix && rewrite.arg(2) == "break" => Ok(Some(replacement)),
            _ => Err(Obstacle::new(rewrite, "only one that replaces the location's prefix has an equivalent")),
        }
    }
}
