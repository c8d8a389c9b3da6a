//! Where nginx takes the client's address from. nginx can set this for each location, but Tidegate has one setting for
//! all routes.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::notes::Notes;
use super::scope::Scope;

#[derive(Default, PartialEq)]
pub struct RealIp {
    /// The trusted proxies. If there are none, the connection's address is used.
    proxies: Vec<String>,
    header: String,
    is_recursive: bool,
}

impl RealIp {
    pub fn of(scope: &Scope) -> Self {
        let mut proxies: Vec<String> =
            scope.all("set_real_ip_from").iter().map(|source| source.arg(0).to_owned()).collect();
        proxies.retain(|proxy| is_network(proxy));
        proxies.sort();
        proxies.dedup();
        let header = scope.one("real_ip_header").map_or("x-real-ip", |header| header.arg(0)).to_ascii_lowercase();
        let is_recursive = scope.is("real_ip_recursive", "on");
        if proxies.is_empty() { Self::default() } else { Self { proxies, header, is_recursive } }
    }

    /// Takes the setting of the first server that trusts any proxy.
    pub fn choose(servers: &[Scope], notes: &Notes) -> Self {
        for server in servers {
            for source in server.all("set_real_ip_from") {
                if !is_network(source.arg(0)) {
                    notes.add(source, "only addresses and networks are carried over");
                } else if !Self::of(server).has_equivalent() {
                    notes.add(
                        source,
                        "Tidegate reads the client's address from X-Forwarded-For; have this proxy send it",
                    );
                }
            }
        }
        servers.iter().map(Self::of).find(|own| !own.proxies.is_empty()).unwrap_or_default()
    }

    /// Whether the config gives a request in `scope` the address that nginx would.
    pub fn holds_in(&self, scope: &Scope) -> bool {
        self.has_equivalent() && *self == Self::of(scope)
    }

    pub fn trusts_any(&self) -> bool {
        !self.proxies.is_empty()
    }

    pub fn settings(&self) -> Value {
        if self.proxies.is_empty() {
            return json!({});
        }
        let mut settings = json!({"trusted_proxies": self.proxies});
        if self.header == "proxy_protocol" {
            settings["trusted_hops"] = 0.into();
        } else if !self.is_recursive {
            settings["trusted_hops"] = 1.into();
        }
        settings
    }

    fn has_equivalent(&self) -> bool {
        matches!(&*self.header, "" | "x-forwarded-for" | "proxy_protocol")
    }
}

pub fn is_network(text: &str) -> bool {
    text.parse::<IpNet>().is_ok() || text.parse::<IpAddr>().is_ok()
}
