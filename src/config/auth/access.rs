//! Who may call a route: its `auth`, `require`, `allow` and `deny`.

use crate::config::root::Config;
use crate::config::syntax::{As, Deserialize, Field, JsonSchema, Map, NeedsOne, NonEmpty, Section, Syntax};
use crate::config::values::Networks;

pub const NO_AUTH: &str = "none";

#[derive(Clone, Default, PartialEq)]
pub struct Access {
    /// A caller needs any one of these.
    pub providers: Vec<String>,
    /// `none` is among them, so a request with no credential passes.
    pub admits_anonymous: bool,
    pub requirements: Vec<Requirement>,
    pub allow: Option<Networks>,
    /// The route's own list, and that of `defaults`.
    pub deny: Vec<Networks>,
    /// Clients in these networks need no credential. Only Ingresses set it.
    pub exempt: Option<Networks>,
}

/// A claim or column, and the values of which it must hold one.
pub type Requirement = (String, Vec<String>);

impl Access {
    pub fn checks_address(&self) -> bool {
        self.allow.is_some() || !self.deny.is_empty()
    }

    pub fn is_open(&self) -> bool {
        self.providers.is_empty() && !self.checks_address()
    }

    /// Fills in what a route does not write itself. `route` is where a mistake is reported.
    pub(in crate::config) fn inherit(&mut self, defaults: &Self, route: &Field) {
        if !route.has("auth") {
            (self.providers, self.admits_anonymous) = (defaults.providers.clone(), defaults.admits_anonymous);
            self.requirements.extend(defaults.requirements.iter().cloned());
        }
        self.allow = self.allow.take().or_else(|| defaults.allow.clone());
        self.deny.extend(defaults.deny.iter().cloned());
        if !self.requirements.is_empty() && (self.admits_anonymous || !route.has("auth") && self.providers.is_empty()) {
            route.report("`require` needs an `auth` without `none`");
        }
    }
}

#[derive(Deserialize, JsonSchema)]
pub(in crate::config) struct AccessKeys {
    /// The auth providers, of which a caller must satisfy one. `none` lets in a request that has no credential. A
    /// route's `auth` replaces the `auth` and `require` under `defaults`.
    #[serde(with = "As::<Option<NonEmpty<ProviderName>>>")]
    auth: Option<Vec<String>>,
    /// Claims or columns, each with the value that the caller must have for it. A list means any one of its values.
    #[serde(with = "As::<Map<NonEmpty<RequiredValue>>>")]
    require: Vec<Requirement>,
    /// Only clients in these networks may call. A route's list replaces the one under `defaults`.
    #[serde(with = "As::<Networks>")]
    allow: Networks,
    /// Clients in these networks may not call, even if `allow` covers them. A route's list is added to the one under
    /// `defaults`.
    #[serde(with = "As::<Networks>")]
    deny: Networks,
}

impl Section for AccessKeys {
    type Value = Access;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        // A key that has lost its value, as when its list is commented out, must not leave the route open.
        for entry in field.node.entries().iter().filter(|entry| matches!(&*entry.key, "auth" | "require" | "allow")) {
            let value = field.value_of(entry);
            if value.node.is_null() || (&*entry.key == "allow" && value.items().is_empty()) {
                value.report("this has no value; give it one, or remove the key");
            }
        }
        let (anonymous, providers): (Vec<_>, _) = self.auth.into_iter().flatten().partition(|name| name == NO_AUTH);
        Some(Access {
            providers,
            admits_anonymous: !anonymous.is_empty(),
            requirements: self.require,
            allow: field.has("allow").then_some(self.allow),
            deny: if self.deny.is_empty() { Vec::new() } else { vec![self.deny] },
            exempt: None,
        })
    }
}

pub(in crate::config) struct ProviderName;

impl Syntax for ProviderName {
    type Value = String;
    const NAME: &str = "name";

    fn read(field: &Field) -> Option<Self::Value> {
        if field.text()?.trim().eq_ignore_ascii_case(NO_AUTH) {
            return Some(NO_AUTH.to_owned());
        }
        field.reference("auth provider", &field.scope().auth)
    }
}

impl NeedsOne for ProviderName {
    const IF_EMPTY: &str = "name an auth provider, or write `none`";
}

pub(in crate::config) struct RequiredValue;

impl Syntax for RequiredValue {
    type Value = String;

    fn read(field: &Field) -> Option<Self::Value> {
        if field.node.is_null() { field.error(Self::IF_EMPTY) } else { field.string() }
    }
}

impl NeedsOne for RequiredValue {
    const IF_EMPTY: &str = "give the value that callers must have";
}

pub(in crate::config) fn check_use(config: &Config, file: &Field) {
    for (name, field) in file.entries_of("auth") {
        let mut rules = config.routes.values().map(|route| &route.access).chain([&config.defaults.access]);
        if name.eq_ignore_ascii_case(NO_AUTH) {
            field.report("`none` stands for no authentication, so it cannot be a provider's name");
        } else if !rules.any(|access| access.providers.contains(&name)) {
            field.warn("no route names this provider in its `auth`, so it protects nothing");
        }
    }
}
