//! `alerts`.

use http::HeaderMap;
use http::uri::PathAndQuery;

use crate::config::messages::Headers;
use crate::config::syntax::{As, Deserialize, Field, JsonSchema, Section};
use crate::config::tls::{ClientTls, ClientTlsKeys};
use crate::config::upstreams::{Origin, Upstream, Url};

#[derive(Clone, PartialEq)]
pub struct Receiver {
    pub is_alertmanager: bool,
    pub server: Upstream,
    /// The path of a webhook is often a secret.
    pub path: PathAndQuery,
    pub headers: HeaderMap,
}

/// # Alert receiver
///
/// Write either `webhook` or `alertmanager`. Each alert is sent when it begins and when it ends.
#[derive(Deserialize, JsonSchema)]
pub(in crate::config) struct ReceiverKeys {
    /// A URL that is sent `{text, alerts}` as JSON, with `alerts` in Alertmanager's format.
    #[serde(with = "As::<Option<Url>>")]
    webhook: Option<(Origin, PathAndQuery)>,
    /// The URL of a Prometheus Alertmanager.
    #[serde(with = "As::<Option<Url>>")]
    alertmanager: Option<(Origin, PathAndQuery)>,
    /// Headers to send, such as `Authorization`.
    #[serde(with = "As::<Headers>")]
    headers: HeaderMap,
    /// TLS settings for an `https://` URL.
    #[serde(with = "As::<ClientTlsKeys>")]
    #[schemars(extend("default" = {}))]
    tls: ClientTls,
}

impl Section for ReceiverKeys {
    type Value = Receiver;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        let is_alertmanager = field.required_one_of(&["webhook", "alertmanager"])?.0 == "alertmanager";
        let (origin, mut path) = self.webhook.or(self.alertmanager)?;
        if is_alertmanager {
            let base = path.path().trim_end_matches('/').trim_end_matches("/api/v2/alerts");
            path = format!("{base}/api/v2/alerts").parse().ok()?;
        }
        let server = Upstream { tls: self.tls, ..Upstream::at(origin) };
        Some(Receiver { is_alertmanager, server, path, headers: self.headers })
    }
}
