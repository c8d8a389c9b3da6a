//! `server` blocks, and the hosts and listeners that each takes.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::journey::Site;
use super::locations::{Kind, Location};
use super::request::Request;
use super::routes::{Origin, answer_route, too_many_classes};
use super::scope::Scope;
use super::script::Outcome;
use super::sockets::{Chosen, Listener};
use super::syntax::Directive;
use super::{Importer, access, merged, respond};
use crate::config::nginx_text::Text;
use crate::config::pattern::parse_host;

const MAX_ROUTES: usize = 5_000;

/// The listeners for each server, by its index, and each list of hosts. No hosts stands for those that no server names.
type Placements<'a> = BTreeMap<(usize, Vec<String>), Vec<&'a Listener>>;

impl<'a> Importer<'a> {
    pub(super) fn add_servers(&mut self, http: &Scope<'a>, chosen: &'a Chosen<'a>) -> Result<()> {
        let mut placements = Placements::new();
        for listener in &chosen.listeners {
            self.place_servers(listener, &chosen.servers, &mut placements);
        }
        let (has_several, mut labels) = (placements.len() > 1, HashMap::new());
        let placed: HashSet<usize> = placements.keys().map(|(index, _)| *index).collect();
        for ((index, hosts), listeners) in placements {
            let server = chosen.servers[index];
            let mut label = self.hosts_of(server).0.into_iter().next().unwrap_or_default();
            if chosen.listeners.len() > listeners.len() {
                label = format!("{label} {}", listeners[0].port);
            }
            if *labels.entry(label.clone()).or_insert(index) != index {
                label = format!("{label} {index}");
            }
            self.server_label = if has_several { label } else { String::new() };
            let hosts = if hosts.is_empty() { json!({}) } else { json!({"host": hosts}) };
            self.add_server(server, http, &hosts, Request::new(self.definitions, self.notes, listeners))?;
        }
        for index in
            chosen.listeners.iter().flat_map(|listener| &listener.servers).filter(|index| !placed.contains(index))
        {
            chosen.servers[*index].handle_whole();
            self.notes.add(chosen.servers[*index], "left out: it has no name of its own that can be carried over");
        }
        Ok(())
    }

    fn place_servers(&mut self, listener: &'a Listener, servers: &[&'a Directive], placements: &mut Placements<'a>) {
        let (mut taken, mut lost_name, mut named) = (HashSet::new(), None, Vec::new());
        for &index in &listener.servers {
            let (mut hosts, pattern) = self.hosts_of(servers[index]);
            hosts.retain(|host| taken.insert(host.clone()));
            named.extend((!hosts.is_empty()).then_some((index, hosts)));
            lost_name =
                lost_name.or(pattern.filter(|_| index != listener.default && access::restricts(servers[index])));
        }
        // The default server's routes match any host, so its own names need listing only if a pattern could match them.
        if lost_name.is_none() && !taken.iter().any(|host| host.starts_with('*')) {
            named.retain(|(index, _)| *index != listener.default);
        }
        if let Some(name) = lost_name {
            let text = "its hosts would escape this server's rules by the default server, so hosts that no server \
                        names are closed";
            self.notes.add(name, text);
            let selection =
                Request::new(self.definitions, self.notes, vec![listener]).selection(self.output.listeners());
            self.output.add_route("other hosts closed", merged(&selection, &respond(403)));
        } else {
            named.push((listener.default, Vec::new()));
        }
        for placement in named {
            placements.entry(placement).or_default().push(listener);
        }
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

    fn add_server(
        &mut self,
        server: &'a Directive,
        http: &Scope<'a>,
        hosts: &Value,
        mut start: Request<'a>,
    ) -> Result<()> {
        let too_many = || format!("{}: more than {MAX_ROUTES} routes would be needed", server.at);
        ensure!(locations_in(server) <= MAX_ROUTES, too_many());
        let site = self.site(server, http);
        let scope = &site.root.scope;
        let name = scope.own("server_name").first().map_or("", |names| names.arg(0)).trim_start_matches('.');
        start.variables.insert("server_name".to_owned(), Text::literal(&name.to_ascii_lowercase()));
        let selection = merged(hosts, &json!({"match": {"starts_with": "/"}}));
        let origin = Origin { block: server, name: format!("{} server", self.server_label), selection };

        // The server's own `if`, `rewrite` and `return` come before any location.
        let classes = start.classes(|request| access::check_readable(scope).and_then(|()| request.run(&server.block)));
        for (request, outcome) in classes.unwrap_or_else(|| vec![(start, Err(too_many_classes(server)))]) {
            match outcome {
                Err(obstacle) => self.add_classes(&origin, &request, |_, _| Err(obstacle.clone())),
                Ok(Outcome { answer: Some(answer), .. }) => {
                    self.add_classes(&origin, &request, |_, request| Ok(vec![answer_route(&answer, scope, request)?]));
                }
                Ok(Outcome { restart, .. }) if request.is_rewritten => {
                    self.add_classes(&origin, &request, |importer, request| {
                        let location = site.find(request, restart.unwrap_or(server))?;
                        importer.routes_of(&site, &location, request)
                    });
                }
                Ok(_) => {
                    for entry in &site.entries {
                        ensure!(self.output.routes().max(site.entries.len()) <= MAX_ROUTES, too_many());
                        self.add_location(entry, &site, &request, hosts);
                    }
                }
            }
            ensure!(self.output.routes() <= MAX_ROUTES, too_many());
        }
        self.note_unreached(&site.root);
        Ok(())
    }

    fn site(&self, server: &'a Directive, http: &Scope<'a>) -> Site<'a> {
        let (root, mut entries) = (Location::root(server, http.enter(&server.block), self.notes), Vec::new());
        root.list(&[], &mut entries, MAX_ROUTES);
        if root.inner.iter().any(|inner| inner.is_prefix() && inner.text == "/") {
            entries.pop();
        }
        Site { root, entries }
    }

    fn note_unreached(&self, outer: &Location) {
        for location in &outer.inner {
            let is_internal = location.kind == Kind::Named || location.scope.one("internal").is_some();
            // One that is `internal` and nothing more is a way to refuse its paths.
            let answers = location.directive.block.iter().any(|line| line.name != "internal");
            if is_internal && answers && !location.is_reached.get() {
                location.directive.handle_own_lines();
                self.notes
                    .add(location.directive, "left out: Tidegate follows no X-Accel-Redirect or `error_page` to it");
            }
            self.note_unreached(location);
        }
    }
}

fn locations_in(directive: &Directive) -> usize {
    usize::from(directive.name == "location") + directive.block.iter().map(locations_in).sum::<usize>()
}
