//! Carries the ACME library's requests over the gateway's own HTTP client.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;

use anyhow::{anyhow, bail};
use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{Request, Response};
use http_body_util::BodyExt;
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient};
use parking_lot::Mutex;
use tokio::task::spawn_local;
use tokio_util::task::AbortOnDropHandle;

use crate::config::tls::ClientTls;
use crate::config::upstreams::{self as config, Origin};
use crate::features::resilience::retry_after;
use crate::policy::{MINUTE, Micros, SECOND};
use crate::upstream::Upstream;

const TIMEOUT: Micros = 30 * SECOND;

/// It lasts for one order, so nothing stays connected between renewals. Use it on a local runtime.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    tls: ClientTls,
    dns_servers: Vec<SocketAddr>,
    /// An authority's URLs may lead to more than one server.
    servers: Mutex<HashMap<Origin, Arc<Upstream>>>,
    asked_wait: Mutex<Option<Micros>>,
}

impl Client {
    pub fn new(tls: &ClientTls, dns_servers: &[SocketAddr]) -> Self {
        let (tls, dns_servers) = (tls.clone(), dns_servers.to_vec());
        Self(Arc::new(Inner { tls, dns_servers, servers: Mutex::default(), asked_wait: Mutex::default() }))
    }

    /// The `Retry-After` of the last answer. The library does not pass it on with an error.
    pub fn asked_wait(&self) -> Option<Micros> {
        *self.0.asked_wait.lock()
    }

    async fn send(self, request: Request<BodyWrapper<Bytes>>) -> anyhow::Result<Response<Bytes>> {
        let (mut head, body) = request.into_parts();
        let (origin, path) = Origin::of_url(&head.uri.to_string()).map_err(|why| anyhow!("a bad URL: {why}"))?;
        if !origin.https {
            bail!("the authority named {origin}, which is not HTTPS");
        }
        head.uri = path.into();
        let request = Request::from_parts(head, body.collect().await?.to_bytes().into());
        let answer = self.server(&origin).fetch(request, TIMEOUT).await;
        let mut response = answer.map_err(|cause| anyhow!("cannot reach {origin}: {cause}"))?;

        // A `Retry-After` that cannot be parsed is reported as the longest possible wait.
        let asked_wait = retry_after(&response.clone().map(Into::into));
        *self.0.asked_wait.lock() = asked_wait.filter(|wait| *wait != Micros::MAX);
        if asked_wait.is_some_and(|wait| wait > MINUTE) {
            // The library would give up on an order that is still being processed, or overflow its clock.
            response.headers_mut().remove(RETRY_AFTER);
        }
        let media_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        if !response.status().is_success() && !media_type.is_some_and(|media_type| media_type.contains("json")) {
            bail!("{origin} answered {}", response.status());
        }
        Ok(response)
    }

    fn server(&self, origin: &Origin) -> Arc<Upstream> {
        let start = || {
            let config = config::Upstream { tls: self.0.tls.clone(), ..config::Upstream::at(origin.clone()) };
            Upstream::own("acme", &config, &self.0.dns_servers)
        };
        self.0.servers.lock().entry(origin.clone()).or_insert_with(start).clone()
    }
}

impl HttpClient for Client {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        // The library wants a future that is `Send`. The gateway's client is not, but a handle on its task is.
        let task = AbortOnDropHandle::new(spawn_local(self.clone().send(request)));
        Box::pin(async move {
            let answer = task.await.unwrap_or_else(|stopped| Err(stopped.into()));
            let (parts, body) = answer.map_err(|why| Error::Other(why.into()))?.into_parts();
            Ok(BytesResponse { parts, body: Box::new(body) })
        })
    }
}
