//! The `upstream` block that a `proxy_pass` names, with the timeouts, retries and TLS settings that apply to it.

use serde_json::{Value, json};

use super::proxying::Destination;
use super::request::Request;
use super::scope::Scope;
use super::syntax::Directive;
use super::times::{self, read_time};
use super::{Importer, Obstacle, absolute_path, keys};
use crate::policy::{Micros, SECOND};

/// The default of `proxy_read_timeout`, and of Tidegate's `timeout`.
const DEFAULT_TIMEOUT: Micros = 60 * SECOND;
const MAX_TRIES: u64 = 11;

impl<'a> Importer<'a> {
    pub(super) fn upstream_of(
        &self,
        destination: &Destination,
        scope: &Scope<'a>,
        pass: &'a Directive,
        request: &mut Request<'a>,
    ) -> Result<Value, Obstacle<'a>> {
        let Destination { scheme, host, .. } = destination;
        let block = self.http.iter().find(|block| block.name == "upstream" && block.arg(0).eq_ignore_ascii_case(host));
        let mut upstream =
            block.map_or_else(|| json!({"servers": [url_of(scheme, host)]}), |block| self.pool(block, scheme));
        if scheme == "https" {
            if upstream["servers"].to_string().contains("unix:") {
                return Err(Obstacle::new(pass, "TLS over a Unix socket has no equivalent"));
            }
            self.add_tls(scope, pass, request, &mut upstream);
            // nginx expects the block's name in the certificate, whatever the servers are called.
            if block.is_some() && scope.is("proxy_ssl_verify", "on") && scope.one("proxy_ssl_name").is_none() {
                upstream["tls"]["server_name"] = host.as_str().into();
            }
        }
        if let Some(timeout) = scope.one("proxy_connect_timeout") {
            upstream["connect_timeout"] = times::written(read_time(timeout)?).into();
        }
        self.add_tries(scope, &mut upstream)?;
        Ok(upstream)
    }

    /// nginx tries each server once, and gives each try the whole `proxy_read_timeout`.
    fn add_tries(&self, scope: &Scope<'a>, upstream: &mut Value) -> Result<(), Obstacle<'a>> {
        let one_try = scope.one("proxy_read_timeout").map_or(Ok(DEFAULT_TIMEOUT), read_time)?;
        let servers = upstream["servers"].as_array().map_or(0, Vec::len) as u64;
        let most = scope.one("proxy_next_upstream_tries").and_then(|tries| tries.arg(0).parse().ok());
        let mut tries = most.filter(|most| *most > 0).unwrap_or(servers).min(servers).min(MAX_TRIES);
        let causes = scope.one("proxy_next_upstream").filter(|_| servers > 1);
        if let Some(line) = causes.filter(|line| !line.has("error")) {
            self.notes.add(line, "if a server cannot be reached, Tidegate still tries another");
        }
        if let Some(line) = causes.filter(|line| line.has("non_idempotent")) {
            self.notes.add(line, "a POST or PATCH that may have arrived is not sent again");
        }
        if causes.is_some_and(|line| line.has("off")) {
            tries = 1;
        }
        let mut all_tries = one_try;
        if tries > 1 {
            let words = causes.iter().flat_map(|line| &line.args);
            let statuses: Vec<u16> = words.filter_map(|cause| cause.strip_prefix("http_")?.parse().ok()).collect();
            upstream["retries"] =
                json!({"count": tries - 1, "statuses": statuses, "per_try_timeout": times::written(one_try)});
            if causes.is_none_or(|line| line.has("timeout")) {
                let last_start = scope.one("proxy_next_upstream_timeout").map_or(Ok(0), read_time)?;
                let last_start = if last_start == 0 { Micros::MAX } else { last_start };
                all_tries += last_start.min(one_try * (tries - 1));
            }
        }
        if all_tries != DEFAULT_TIMEOUT {
            upstream["timeout"] = times::written(all_tries).into();
        }
        upstream["idle_timeout"] = times::written(one_try).into();
        Ok(())
    }

    fn add_tls(&self, scope: &Scope, pass: &Directive, request: &mut Request, upstream: &mut Value) {
        let verifies = scope.is("proxy_ssl_verify", "on");
        if !verifies {
            self.notes.add(pass, "Tidegate verifies the server's certificate; for a private CA, add `tls: {ca}`");
        }
        let files = [("cert", "proxy_ssl_certificate"), ("key", "proxy_ssl_certificate_key")];
        for (key, name) in files.into_iter().chain(verifies.then_some(("ca", "proxy_ssl_trusted_certificate"))) {
            if let Some(file) = scope.one(name) {
                upstream["tls"][key] = absolute_path(self.folder, file).into();
            }
        }
        let Some(line) = scope.one("proxy_ssl_name") else { return };
        match request.expand(line.arg(0)).as_literal() {
            Some(name) => upstream["tls"]["server_name"] = name.split(':').next().into(),
            None => self.notes.add(line, "its variable has no equivalent, so the server's own name is used"),
        }
    }

    fn pool(&self, block: &Directive, scheme: &str) -> Value {
        let (mut upstream, mut servers) = (json!({"servers": []}), Vec::new());
        block.is_handled.set(true);
        for line in &block.block {
            match &*line.name {
                "server" if line.has("down") => {}
                "server" if line.has("backup") => {
                    self.notes.add(line, "a backup server is left out; make it an upstream in the route's `fallback`");
                }
                "server" => servers.push(self.server(line, scheme)),
                "least_conn" => upstream["balance"] = "least_loaded".into(),
                "ip_hash" => upstream["hash_by"] = json!(["ip"]),
                "hash" => upstream["hash_by"] = keys::read(line, self.http, self.notes).parts.into(),
                _ => continue,
            }
            line.is_handled.set(true);
        }
        upstream["servers"] = servers.into();
        upstream
    }

    fn server(&self, line: &Directive, scheme: &str) -> Value {
        // Tidegate looks every name up again, and has its own outlier detection.
        let known = ["weight", "resolve", "max_fails", "fail_timeout"];
        let options = line.args.iter().skip(1).filter_map(|option| option.split('=').next());
        for option in options.filter(|option| !known.contains(option)) {
            self.notes.add(line, format_args!("its option `{option}` is not carried over"));
        }
        // Without a port it is 80, whatever the scheme.
        let has_port = line.arg(0).rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
        let url = url_of(scheme, &format!("{}{}", line.arg(0), if has_port { "" } else { ":80" }));
        let weight = line.option("weight").and_then(|weight| weight.parse::<u32>().ok());
        weight.map_or_else(|| json!(url), |weight| json!({"url": url, "weight": weight}))
    }
}

fn url_of(scheme: &str, host: &str) -> String {
    if host.starts_with("unix:") { host.to_owned() } else { format!("{scheme}://{host}") }
}
