//! `limit_req` and `limit_conn`, with their zones.

use serde_json::{Value, json};

use super::keys::{self, Key};
use super::scope::Scope;
use super::syntax::Directive;
use super::{Importer, Obstacle};
use crate::policy::rate::Rate;
use crate::policy::{HOUR, MILLISECOND};

impl<'a> Importer<'a> {
    pub(super) fn add_limits(&mut self, scope: &Scope<'a>, route: &mut Value) -> Result<(), Obstacle<'a>> {
        let is_dry = |name| scope.is(name, "on");
        let status = |name| scope.one(name).map_or(503, |status| status.arg(0).parse().unwrap_or(0));
        let (rate_status, flight_status) = (status("limit_req_status"), status("limit_conn_status"));
        let (mut by_rate, mut in_flight) = (Vec::new(), Vec::new());
        for rule in scope.all("limit_req") {
            by_rate.push(self.rate_limit(rule, scope, is_dry("limit_req_dry_run"))?);
        }
        for rule in scope.all("limit_conn").iter().filter(|_| !is_dry("limit_conn_dry_run")) {
            in_flight.push(self.in_flight_limit(rule, scope)?);
            if !by_rate.is_empty() && rate_status != flight_status {
                self.notes.add(rule, format_args!("refuses with {rate_status}, as `limit_req` does on its route"));
            }
        }
        let status = if by_rate.is_empty() { flight_status } else { rate_status };
        if status != 429 && by_rate.len() + in_flight.len() > 0 {
            route["rate_limited_status"] = json!(status);
        }
        for (key, names) in [("rate_limits", by_rate), ("in_flight_limits", in_flight)] {
            if !names.is_empty() {
                route[key] = names.into();
            }
        }
        Ok(())
    }

    fn rate_limit(&mut self, rule: &'a Directive, scope: &Scope, is_shadow: bool) -> Result<String, Obstacle<'a>> {
        let name = rule.option("zone").unwrap_or_default();
        let (zone, key) = self.zone("limit_req_zone", name, rule, scope)?;
        let written = zone.option("rate").unwrap_or("1r/s");
        let rate = if written.contains('/') { written.replace("r/", "/") } else { format!("{written}/s") };
        let rate: Rate = rate.parse().map_err(|_| Obstacle::new(zone, "its rate cannot be read"))?;
        let number = |option| {
            let number = rule.option(option).map_or(Ok(0), str::parse::<u32>);
            number.map(u64::from).map_err(|_| Obstacle::new(rule, format!("its {option} is not a number")))
        };
        let burst = number("burst")?;
        let at_once = if rule.has("nodelay") { burst } else { number("delay")?.min(burst) };
        // nginx's `burst` does not count the first request.
        let mut limit = json!({"rate": rate.to_string(), "burst": at_once + 1});
        if at_once == 0 && burst > 0 {
            (limit["burst"], limit["algorithm"]) = ((burst + 1).into(), "leaky_bucket".into());
        } else if at_once < burst {
            let wait = (burst - at_once).saturating_mul(rate.period.length()).div_ceil(rate.count * MILLISECOND);
            limit["max_wait"] = format!("{}ms", wait.min(HOUR / MILLISECOND)).into();
        }
        key.write_to(&mut limit);
        if !key.exempt.is_empty() {
            limit["exempt"] = json!(key.exempt);
        }
        if is_shadow {
            limit["shadow"] = true.into();
        }
        Ok(self.define_limit("rate_limits", name, &key, limit, rule))
    }

    fn in_flight_limit(&mut self, rule: &'a Directive, scope: &Scope) -> Result<String, Obstacle<'a>> {
        let (_, key) = self.zone("limit_conn_zone", rule.arg(0), rule, scope)?;
        let most: u32 = rule.arg(1).parse().map_err(|_| Obstacle::new(rule, "its limit is not a number"))?;
        let mut limit = json!({"limit": most});
        key.write_to(&mut limit);
        if !key.exempt.is_empty() {
            self.notes.add(rule, "no address is exempt from an in-flight limit");
        }
        Ok(self.define_limit("in_flight_limits", rule.arg(0), &key, limit, rule))
    }

    fn zone(
        &self,
        kind: &str,
        name: &str,
        rule: &'a Directive,
        scope: &Scope,
    ) -> Result<(&'a Directive, Key), Obstacle<'a>> {
        let is_named = |zone: &&Directive| zone.option("zone").and_then(|zone| zone.split(':').next()) == Some(name);
        let Some(zone) = self.http.iter().filter(|zone| zone.name == kind).find(is_named) else {
            return Err(Obstacle::new(rule, format!("no {kind} is named {name}; import nginx.conf itself")));
        };
        zone.is_handled.set(true);
        let key = keys::read(zone, self.http, self.notes);
        let uses_address = key.parts.iter().any(|part| part == "ip") || !key.exempt.is_empty();
        if uses_address && !self.real_ip.holds_in(scope) {
            let why = "the client's address would not be the one that nginx uses; give all servers the same \
                       `set_real_ip_from`, with `real_ip_header X-Forwarded-For`, and import again";
            return Err(Obstacle::guard(rule, why));
        }
        Ok((zone, key))
    }

    fn define_limit(&mut self, section: &'static str, zone: &str, key: &Key, limit: Value, rule: &Directive) -> String {
        let wanted = if key.is_per_server { format!("{zone} {}", self.server_label) } else { zone.to_owned() };
        let (name, is_variant) = self.output.define(section, &wanted, limit);
        if is_variant {
            self.notes.add(rule, format_args!("uses its zone with other numbers, so it counts apart, as {name}"));
        }
        name
    }
}
