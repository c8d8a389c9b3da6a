//! A request, in a form that can be built afresh for each connection that it is tried on.

use std::rc::Rc;

use http::header::{CONNECTION, EXPECT, HOST, TE};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{Extensions, HeaderMap, HeaderValue, Method, Request, Uri, Version};

use crate::base::clock;
use crate::config::header_edits::RequestValues;
use crate::config::upstreams::Protocol;
use crate::http::request_body::{Reader, RequestBody};
use crate::http::{Cause, grpc, headers};
use crate::upstream::pool::{Pool, SignIn};
use crate::upstream::timeline::Recorder;
use crate::upstream::{Server, Upstream};

pub struct Outgoing<'a> {
    pub method: &'a Method,
    /// The path and query.
    pub target: &'a Uri,
    /// The server's base path goes before `target`. A health check names its whole path.
    pub is_under_base_path: bool,
    pub client_host: Option<&'a HeaderValue>,
    /// Adds every header but `Host`, the upstream's own and those that belong to the connection.
    pub add_headers: &'a dyn Fn(&mut HeaderMap),
    /// For the upstream's own `request_headers`.
    pub request_values: RequestValues<'a>,
    /// hyper's record of how the client spelled its headers' names, if that is to be kept.
    pub header_case: Option<&'a Extensions>,
    pub upload: &'a RequestBody,
    pub expects_continue: bool,
    /// Doing it twice does no harm.
    pub is_repeatable: bool,
    pub is_grpc: bool,
    pub grpc_deadline: Option<grpc::Deadline>,
    /// The protocol to switch to.
    pub upgrade: Option<&'a HeaderValue>,
    pub sign_in: Option<SignIn<'a>>,
    /// A hash of the route, by which endpoints with the same path are told apart.
    pub route: u64,
    /// Picks the server under consistent hashing.
    pub affinity: u64,
    pub recorder: Recorder<'a>,
}

impl Outgoing<'_> {
    pub(super) fn private_pool(&self, server: &Server) -> Option<Rc<Pool>> {
        let SignIn { pools, client, has_credentials } = self.sign_in?;
        let add = || has_credentials.then(|| pools.add(server, client));
        pools.find(server, client).or_else(add)
    }

    pub(super) fn protocol(&self, server: &Server, is_private: bool) -> Protocol {
        match server.connector.protocol {
            _ if self.upgrade.is_some() => Protocol::Http1,
            Protocol::Auto if self.is_grpc => Protocol::Http2,
            // Servers refuse to sign in an HTTP/2 connection.
            Protocol::Auto if is_private || !server.origin.https => Protocol::Http1,
            configured => configured,
        }
    }
}

impl Upstream {
    pub(super) fn build(
        &self,
        server: &Server,
        outgoing: &Outgoing<'_>,
        body: Reader,
        is_http2: bool,
        expects_continue: bool,
    ) -> Result<Request<Reader>, Cause> {
        let mut headers = headers::spare_map();
        let passed_on = outgoing.client_host.filter(|_| !server.origin.https);
        headers.insert(HOST, self.config.host.as_ref().or(passed_on).unwrap_or(&server.host).clone());
        if expects_continue {
            headers.insert(EXPECT, HeaderValue::from_static("100-continue"));
        }
        (outgoing.add_headers)(&mut headers);
        if let Some(deadline) = outgoing.grpc_deadline
            && let Some(timeout) = headers.get_mut(&grpc::TIMEOUT)
        {
            *timeout = deadline.header(clock::now());
        }
        headers::edit_request(&self.config.request_headers, outgoing.method, outgoing.request_values, &mut headers);

        let mut request = Request::new(body);
        *request.uri_mut() = if outgoing.is_under_base_path {
            let target = PathAndQuery::try_from(format!("{}{}", server.base_path, outgoing.target));
            target.map_err(|_| Cause::TargetTooLong)?.into()
        } else {
            outgoing.target.clone()
        };
        if is_http2 {
            let mut uri = std::mem::take(request.uri_mut()).into_parts();
            uri.scheme = Some(if server.origin.https { Scheme::HTTPS } else { Scheme::HTTP });
            uri.authority = Authority::try_from(headers.remove(HOST).as_ref().unwrap_or(&server.host).as_bytes()).ok();
            *request.uri_mut() = Uri::from_parts(uri).map_err(|_| Cause::BadHost)?;
            *request.version_mut() = Version::HTTP_2;
        } else {
            add_connection_headers(outgoing, &mut headers);
        }
        *request.method_mut() = outgoing.method.clone();
        *request.headers_mut() = headers;
        Ok(request)
    }
}

fn add_connection_headers(outgoing: &Outgoing<'_>, out: &mut HeaderMap) {
    if let Some(protocol) = outgoing.upgrade {
        headers::add_upgrade(protocol, out);
    } else if out.contains_key(TE) {
        out.insert(CONNECTION, HeaderValue::from_static("TE"));
    }
}
