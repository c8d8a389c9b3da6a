//! `server` blocks, and the hosts that each takes.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::locations::{Kind, Location, usable_regex};
use super::scope::Scope;
use super::sockets::Chosen;
use super::syntax::Directive;
use super::{Importer, Obstacle, access, merged};
use crate::config::pattern::parse_host;

const MAX_ROUTES: usize = 5_000;

impl<'a> Importer<'a> {
    pub(super) fn add_servers(&mut self, http: &Scope<'a>, chosen: &Chosen<'a>) -> Result<()> {
        let (mut taken, mut lost_name) = (HashSet::new(), None);
        let mut hosts = Vec::new();
        for (index, server) in chosen.servers.iter().enumerate() {
            let (own, pattern) = self.hosts_of(server);
            hosts.push(own.into_iter().filter(|host| taken.insert(host.clone())).collect::<Vec<_>>());
            lost_name = lost_name.or(pattern.filter(|_| index != chosen.default && access::restricts(server)));
        }
        // The default server's routes match any host, so its own names need listing only if a pattern could match them.
        let names_default = lost_name.is_some() || taken.iter().any(|host| host.starts_with('*'));
        let mut labels = HashSet::new();
        for (index, (server, hosts)) in chosen.servers.iter().zip(hosts).enumerate() {
            let label = hosts.first().filter(|_| chosen.servers.len() > 1).map_or("", String::as_str);
            self.server_label = if labels.insert(label.to_owned()) { label.to_owned() } else { index.to_string() };
            if !hosts.is_empty() && (index != chosen.default || names_default) {
                self.add_server(server, http, &json!({"host": hosts}))?;
            } else if index != chosen.default {
                server.handle_whole();
                self.notes.add(server, "left out: it has no name of its own that can be carried over");
            }
            if index == chosen.default && lost_name.is_none() {
                self.add_server(server, http, &json!({}))?;
            }
        }
        if let Some(name) = lost_name {
            let obstacle = Obstacle::guard(name, "its hosts would escape this server's rules by the default server");
            self.notes.add(name, format_args!("{}, so hosts that no server names are closed", obstacle.why));
            self.output.add_route("other hosts closed", super::respond(obstacle.status));
        }
        Ok(())
    }

    /// The server's hosts, and any `server_name` with a pattern that could not be converted.
    fn hosts_of(&self, server: &'a Directive) -> (Vec<String>, Option<&'a Directive>) {
        let (mut hosts, mut pattern) = (Vec::new(), None);
        for line in server.block.iter().filter(|line| line.name == "server_name") {
            line.is_handled.set(true);
            for name in
                line.args.iter().map(|name| name.to_ascii_lowercase()).filter(|name| !matches!(&**name, "" | "_"))
            {
                let name = name.trim_end_matches('.');
                match name.strip_prefix('.') {
                    Some(bare) if parse_host(bare).is_ok() => hosts.extend([bare.to_owned(), format!("*{name}")]),
                    _ if parse_host(name).is_ok() => hosts.push(name.to_owned()),
                    _ => {
                        self.notes.add(line, format_args!("{name} is not carried over; list its hosts by name"));
                        pattern = Some(line);
                    }
                }
            }
        }
        (hosts, pattern)
    }

    fn add_server(&mut self, server: &'a Directive, http: &Scope<'a>, place: &Value) -> Result<()> {
        let (scope, mut entries) = (http.enter(&server.block), Vec::new());
        let too_many = || format!("{}: more than {MAX_ROUTES} routes would be needed", server.at);
        ensure!(locations_in(server) <= MAX_ROUTES, too_many());
        // The server's own `rewrite` and `return` come before any location.
        for rewrite in scope.own("rewrite") {
            let place = merged(place, &json!({"match": {"regex": usable_regex(rewrite.arg(0)).0}}));
            let name = format!("{} rewrite", self.server_label);
            self.close(&name, &place, &Obstacle::new(rewrite, "it has no equivalent outside a location"), rewrite);
        }
        let root = Location::root(server, scope, self.notes);
        root.list(&[], &mut entries, MAX_ROUTES);
        if !root.scope.own("return").is_empty() {
            entries.drain(..entries.len() - 1);
        } else if root.inner.iter().any(|inner| inner.is_prefix() && inner.text == "/") {
            entries.pop();
        }
        for named in root.inner.iter().filter(|inner| inner.kind == Kind::Named) {
            named.directive.is_handled.set(false);
        }
        for entry in &entries {
            ensure!(self.output.routes().max(entries.len()) <= MAX_ROUTES, too_many());
            self.add_location(entry, &root, place);
        }
        Ok(())
    }
}

fn locations_in(directive: &Directive) -> usize {
    usize::from(directive.name == "location") + directive.block.iter().map(locations_in).sum::<usize>()
}
