//! `rules_from`.

use http::HeaderValue;
use http::uri::PathAndQuery;

use super::layers::Format;
use super::stores::Consul;
use super::syntax::{
    As, Choice, Deserialize, Field, JsonSchema, Located, OneOf, Schema, SchemaGenerator, Section, Syntax,
};
use super::tls::{ClientTls, ClientTlsKeys};
use super::upstreams::{Origin, Upstream, Url};
use super::values::Secret;

#[derive(Clone, PartialEq)]
pub struct RuleSource {
    /// The key or data ID. It leaves out the server's address, so the saved rules still apply if the server moves.
    pub name: String,
    pub format: Format,
    pub place: Place,
}

#[derive(Clone, PartialEq)]
pub enum Place {
    Consul { agent: Consul, key: String },
    Nacos(Nacos),
}

#[derive(Clone, PartialEq)]
pub struct Nacos {
    pub server: Upstream,
    /// Such as `/nacos`.
    pub context_path: String,
    pub data_id: String,
    pub group: String,
    /// Empty for the public one.
    pub namespace: String,
    pub login: Option<(String, Secret)>,
}

impl Choice for Format {
    fn choices() -> Vec<(&'static str, Self)> {
        vec![
            ("tidegate", Self::Tidegate),
            ("yaml", Self::Tidegate),
            ("sentinel_flow", Self::SentinelFlow),
            ("sentinel_gateway_flow", Self::SentinelGatewayFlow),
            ("sentinel_degrade", Self::SentinelDegrade),
        ]
    }
}

pub(super) struct RuleSources;

impl Syntax for RuleSources {
    type Value = Vec<RuleSource>;
    const IS_REQUIRED: bool = false;

    fn read(field: &Field) -> Option<Self::Value> {
        let mut sources = Vec::<RuleSource>::new();
        for (item, source) in field.read::<Vec<Located<SourceKeys>>>()? {
            if sources.iter().any(|earlier| earlier.name == source.name) {
                item.report("an earlier source has the same key or data ID");
            }
            sources.push(source);
        }
        Some(sources)
    }

    fn absent() -> Option<Self::Value> {
        Some(Vec::new())
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        Vec::<SourceKeys>::schema(generator)
    }
}

/// # Rule source
///
/// Write either `consul` or `nacos`. A source may set `upstreams`, `rate_limits`, `circuit_breakers`, `flags`, `routes`
/// and `defaults`. It cannot read files or environment variables.
///
/// An entry replaces the file's entry of the same name. The exception is a route with no `upstream` or `respond`: it
/// changes only the keys that it has, and adds to the route's `rate_limits`.
#[derive(Deserialize, JsonSchema)]
pub(super) struct SourceKeys {
    /// Reads the rules from a key in Consul.
    #[serde(with = "As::<Option<ConsulKeys>>")]
    consul: Option<RuleSource>,
    /// Reads the rules from a configuration in Nacos.
    #[serde(with = "As::<Option<NacosKeys>>")]
    nacos: Option<RuleSource>,
}

impl Section for SourceKeys {
    type Value = RuleSource;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        field.required_one_of(&["consul", "nacos"])?;
        self.consul.or(self.nacos)
    }
}

/// # Consul source
///
/// The key is watched with blocking queries.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ConsulKeys {
    /// The URL of a Consul agent, such as `http://127.0.0.1:8500`.
    #[serde(with = "As::<Origin>")]
    url: Origin,
    /// The key that holds the rules.
    #[serde(with = "As::<String>")]
    key: String,
    /// What the text holds: Tidegate's YAML, or a JSON array of one kind of Alibaba Sentinel rule.
    #[serde(with = "As::<OneOf<Format>>")]
    #[schemars(extend("default" = "tidegate"))]
    format: Format,
    /// The Consul ACL token.
    #[serde(with = "As::<Option<HeaderValue>>")]
    token: Option<HeaderValue>,
    /// TLS settings for an `https://` URL.
    #[serde(with = "As::<ClientTlsKeys>")]
    #[schemars(extend("default" = {}))]
    tls: ClientTls,
}

impl Section for ConsulKeys {
    type Value = RuleSource;

    fn validate(self, _: &Field) -> Option<Self::Value> {
        let key = self.key.trim_start_matches('/').to_owned();
        let agent = Consul::new(self.url, self.tls, self.token);
        Some(RuleSource { name: format!("consul:{key}"), format: self.format, place: Place::Consul { agent, key } })
    }
}

/// # Nacos source
///
/// The configuration is read twice a second, through the v1 or the v3 HTTP API. This is tested against r-nacos 0.8; v3
/// is tested only against a mock.
#[derive(Deserialize, JsonSchema)]
pub(super) struct NacosKeys {
    /// The URL of the server, such as `http://127.0.0.1:8848`. If it has no path, `/nacos` is used.
    #[serde(with = "As::<Url>")]
    url: (Origin, PathAndQuery),
    /// The data ID of the configuration that holds the rules.
    #[serde(with = "As::<String>")]
    data_id: String,
    /// The group of that configuration.
    #[serde(with = "As::<String>")]
    #[schemars(extend("default" = "DEFAULT_GROUP"))]
    group: String,
    /// The namespace of that configuration.
    #[serde(with = "As::<String>")]
    #[schemars(extend("default" = "public"))]
    namespace: String,
    /// What the text holds: Tidegate's YAML, or a JSON array of one kind of Alibaba Sentinel rule.
    #[serde(with = "As::<OneOf<Format>>")]
    #[schemars(extend("default" = "tidegate"))]
    format: Format,
    /// The user to log in as. It needs `password`.
    #[serde(with = "As::<Option<String>>")]
    username: Option<String>,
    /// That user's password.
    #[serde(with = "As::<Option<Secret>>")]
    password: Option<Secret>,
    /// TLS settings for an `https://` URL.
    #[serde(with = "As::<ClientTlsKeys>")]
    #[schemars(extend("default" = {}))]
    tls: ClientTls,
}

impl Section for NacosKeys {
    type Value = RuleSource;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        field.all_or_none_of(&["username", "password"]);
        let Self { url: (origin, path), data_id, group, namespace, format, username, password, tls } = self;
        let namespace = if namespace == "public" { String::new() } else { namespace };
        let context_path = if path == "/" { "/nacos" } else { path.path().trim_end_matches('/') }.to_owned();
        let name = format!("nacos:{}", format!("{namespace}/{group}/{data_id}").trim_start_matches('/'));
        let server = Upstream { tls, ..Upstream::at(origin) };
        let nacos = Nacos { server, context_path, data_id, group, namespace, login: username.zip(password) };
        Some(RuleSource { name, format, place: Place::Nacos(nacos) })
    }
}
