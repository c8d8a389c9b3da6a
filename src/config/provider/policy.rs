//! The settings of a Kubernetes `TrafficPolicy`. Its CRD is generated from these types.

use std::marker::PhantomData;
use std::sync::Arc;

use http::{HeaderValue, StatusCode};
use serde_json::Value;

use super::values;
use crate::config::auth::{Forward, ForwardKeys, KeySource, ProviderName, RequiredValue, Requirement};
use crate::config::breakers::{Breaker, BreakerKeys};
use crate::config::cache::Cache;
use crate::config::compress::Compress;
use crate::config::concurrency::{Concurrency, ConcurrencyKeys};
use crate::config::degradation::{Step, Steps};
use crate::config::in_flight::InFlightLimit;
use crate::config::jwt::{Jwt, JwtKeys};
use crate::config::keys::KeyPart;
use crate::config::kubernetes::ObjectName;
use crate::config::limits::{Limit, LimitKeys};
use crate::config::routes::FallbackTrigger;
use crate::config::scope::{BreakerName, FlagName, InFlightLimitName, LimitName, Scope};
use crate::config::syntax::{
    As, Deserialize, Field, Group, JsonSchema, Map, NeedsOne, NonEmpty, OneOf, Plain, Schema, SchemaGenerator, Section,
    Switch, Syntax, schema,
};
use crate::config::upstreams::{Balance, BalanceKeys, HealthCheck, Retries, RetryKeys};
use crate::config::values::{Duration, Networks, Size, Status, Whole};
use crate::config::{Config, Problem, Provenance};
use crate::policy::Micros;
use crate::policy::concurrency::Priority;
use crate::policy::rate::MAX_COUNT;

/// The keys that describe a Service's upstream, and so cannot differ between the routes that share it.
pub const UPSTREAM_KEYS: [&str; 5] = ["timeout", "retries", "health_check", "balance", "hash_by"];

/// # Traffic policy
///
/// These keys stand beside `targetRefs` in the `spec` of a Kubernetes [TrafficPolicy](traffic-policy.md). A name refers
/// to an entry in the gateway's file.
#[derive(Deserialize, JsonSchema)]
pub struct PolicyKeys {
    /// The auth providers, of which a caller must satisfy one. `none` lets in a request that has no credential.
    #[serde(with = "As::<Option<NonEmpty<NameOr<ProviderName, PolicyProviderKeys>>>>")]
    pub auth: Option<Vec<Entry<PolicyProvider>>>,
    /// Claims or columns, each with the value that the caller must have for it. A list means any one of its values.
    #[serde(with = "As::<Map<NonEmpty<RequiredValue>>>")]
    pub require: Vec<Requirement>,
    /// Only clients in these networks may call.
    #[serde(with = "As::<Option<Networks>>")]
    pub allow: Option<Networks>,
    /// Clients in these networks may not call, even if `allow` covers them.
    #[serde(with = "As::<Option<Networks>>")]
    pub deny: Option<Networks>,
    /// Rate limits. All of the policy's targets share each limit's counters.
    #[serde(with = "As::<Vec<NameOr<LimitName, LimitKeys>>>")]
    pub rate_limits: Vec<Entry<Limit>>,
    /// Limits on how many requests one caller may have in progress.
    #[serde(with = "As::<Vec<NameOr<InFlightLimitName, Plain<InFlightLimit>>>>")]
    pub in_flight_limits: Vec<Entry<InFlightLimit>>,
    /// How many requests each request counts as, in each of its rate limits.
    #[serde(with = "As::<Option<Whole<u64, 1, MAX_COUNT>>>")]
    pub cost: Option<u64>,
    /// The status for a request that a rate limit or an in-flight limit refuses, instead of 429.
    #[serde(with = "As::<Option<Status<400>>>")]
    pub rate_limited_status: Option<StatusCode>,
    /// The largest request body. A larger one gets a 413.
    #[serde(with = "As::<Option<Size>>")]
    pub max_body_size: Option<u64>,
    /// When to stop sending requests to a failing Service.
    #[serde(with = "As::<Option<NameOr<BreakerName, BreakerKeys>>>")]
    pub circuit_breaker: Option<Entry<Breaker>>,
    /// Limits the requests in flight. On a Gateway or a Service it counts for each Service port, and on a route for each
    /// of its matches.
    #[serde(with = "As::<Option<ConcurrencyKeys>>")]
    pub concurrency: Option<Concurrency>,
    /// Under overload, requests with a higher priority are served first.
    #[serde(with = "As::<Option<OneOf<Priority>>>")]
    pub priority: Option<Priority>,
    /// Overrides `fair_by` under `concurrency`.
    #[serde(with = "As::<Option<Vec<KeyPart>>>")]
    pub fair_by: Option<Vec<KeyPart>>,
    /// While one of these flags is on, requests go straight to `fallback`.
    #[serde(with = "As::<Vec<FlagName>>")]
    pub degrade_on: Vec<String>,
    /// What to try, in order, when a request fails. Write an `upstream` as `SERVICE:PORT`, with the number of a port, for
    /// a Service in the policy's namespace. A step cannot be a `queue`.
    #[serde(with = "As::<Option<Steps>>")]
    pub fallback: Option<Vec<Step>>,
    /// The kinds of failure that lead to `fallback`. By default, all but `rate_limited`.
    #[serde(with = "As::<Option<Vec<OneOf<FallbackTrigger>>>>")]
    pub fallback_when: Option<Vec<FallbackTrigger>>,
    /// Answers GET and HEAD requests from copies of earlier responses, while those are fresh.
    #[serde(with = "As::<Option<Cache>>")]
    pub cache: Option<Arc<Cache>>,
    /// Compresses responses, for clients that accept it.
    #[serde(with = "As::<Option<Switch<Compress>>>")]
    pub compress: Option<Option<Arc<Compress>>>,
    /// On a Gateway or a Service: how long to wait for the response headers, unless a rule has its own `timeouts`.
    #[serde(with = "As::<Option<Duration>>")]
    pub timeout: Option<Micros>,
    /// On a Gateway or a Service: how many times to retry a failed request, unless a rule has its own `retry`.
    #[serde(with = "As::<Option<RetryKeys>>")]
    pub retries: Option<Retries>,
    /// On a Gateway or a Service: checks each pod regularly, and stops using those that fail.
    #[serde(with = "As::<Option<Plain<HealthCheck>>>")]
    pub health_check: Option<HealthCheck>,
    #[serde(rename = "balancing", with = "Group::<BalanceKeys>")]
    #[schemars(flatten)]
    pub balance: Balance,
    /// `balance` is more than its default.
    #[serde(skip)]
    pub has_balance: bool,
}

impl PolicyKeys {
    /// The keys may name what `config` defines, except that the only upstreams they may name are `upstreams`.
    pub fn read(keys: &Value, name: &str, upstreams: &[String], config: &Config) -> Result<Self, Vec<Problem>> {
        // The token may be verified by another policy on the same route.
        let scope = Scope { has_jwt: true, ..Scope::of_provider(config, upstreams) };
        values::read::<Self>(keys, Provenance::Provider { name: name.to_owned() }, scope)
    }
}

impl Section for PolicyKeys {
    type Value = Self;

    fn validate(mut self, field: &Field) -> Option<Self> {
        // A key that has lost its value, as in a template, must not leave its targets open.
        for (key, value) in field.entries() {
            if value.node.is_null() || (key == "allow" && value.items().is_empty()) {
                value.report("this has no value; give it one, or remove the key");
            }
        }
        if self.fallback.iter().flatten().any(|step| matches!(step, Step::Queue(_))) {
            field.forbid(&["fallback"], super::template::NO_QUEUE);
        }
        self.has_balance = field.has("balance") || field.has("hash_by");
        Some(self)
    }
}

pub enum Entry<T> {
    /// It is defined in the gateway's file.
    Named(String),
    Own(Arc<T>),
}

/// A name with the syntax `N`, or a whole section with the syntax `S`.
struct NameOr<N, S>(PhantomData<(N, S)>);

impl<N: Syntax<Value = String>, S: Syntax> Syntax for NameOr<N, S> {
    type Value = Entry<S::Value>;

    fn read(field: &Field) -> Option<Self::Value> {
        if field.is_map() { S::read(field).map(Arc::new).map(Entry::Own) } else { N::read(field).map(Entry::Named) }
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        schema::or_scalar(S::schema(generator), N::NAME)
    }
}

impl<N: NeedsOne<Value = String>, S: Syntax> NeedsOne for NameOr<N, S> {
    const IF_EMPTY: &str = N::IF_EMPTY;
}

/// Each `secret` is the name of a Secret.
pub enum PolicyProvider {
    ApiKeys(KeysInSecret),
    Jwt(Jwt),
    Forward(Box<Forward>),
    Basic(PasswordsInSecret),
}

/// # Auth provider in a policy
///
/// Write one of these keys. Credentials come from Opaque Secrets in the policy's namespace, not from files.
#[derive(Deserialize, JsonSchema)]
struct PolicyProviderKeys {
    /// Callers send an API key.
    #[serde(with = "As::<Option<Plain<KeysInSecret>>>")]
    api_keys: Option<KeysInSecret>,
    /// Callers send a JSON Web Token. Here `secret` names Secrets, whose entry `jwt-secret` holds the shared secret.
    #[serde(with = "As::<Option<JwtKeys>>")]
    jwt: Option<Jwt>,
    /// Another service decides.
    #[serde(with = "As::<Option<ForwardKeys>>")]
    forward: Option<Box<Forward>>,
    /// Callers send a user name and a password.
    #[serde(with = "As::<Option<Plain<PasswordsInSecret>>>")]
    basic: Option<PasswordsInSecret>,
}

impl Section for PolicyProviderKeys {
    type Value = PolicyProvider;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        match field.required_one_of(&["api_keys", "jwt", "forward", "basic"])? {
            ("api_keys", _) => self.api_keys.map(PolicyProvider::ApiKeys),
            ("forward", _) => self.forward.map(PolicyProvider::Forward),
            ("basic", _) => self.basic.map(PolicyProvider::Basic),
            _ => self.jwt.map(PolicyProvider::Jwt),
        }
    }
}

/// # API keys in a Secret
#[derive(Deserialize, JsonSchema)]
pub struct KeysInSecret {
    /// The Secret whose entry `keys.csv` holds the keys, with the columns `key` and `consumer`.
    #[serde(with = "As::<ObjectName>")]
    pub secret: String,
    /// Where callers put their key. With a list, they may use any one of the places.
    #[serde(with = "As::<Vec<KeySource>>")]
    #[schemars(extend("default" = "header:X-Api-Key"))]
    pub from: Vec<KeySource>,
}

/// # Passwords in a Secret
#[derive(Deserialize, JsonSchema)]
pub struct PasswordsInSecret {
    /// The Secret whose entry `auth` holds an htpasswd file.
    #[serde(with = "As::<ObjectName>")]
    pub secret: String,
    /// The name that a browser may show when it asks for the password.
    #[serde(with = "As::<HeaderValue>")]
    #[schemars(extend("default" = "restricted"))]
    pub realm: HeaderValue,
}
