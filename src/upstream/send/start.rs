//! Builds a request for the connection that it has been given, and starts to send it.

use std::borrow::Cow;
use std::sync::Arc;

use http::header::{EXPECT, HOST};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderMap, HeaderValue, Request, Uri, Version};

use super::{Expectation, Outgoing};
use crate::base::clock;
use crate::config::upstreams as config;
use crate::http::client::{HeadWriter, Options};
use crate::http::headers::{self, Fields};
use crate::http::request_body::Reader;
use crate::http::{Cause, grpc};
use crate::upstream::Server;
use crate::upstream::pool::{Link, Sending};
use crate::upstream::timeline::OpenTry;

/// One try at a request.
pub(super) struct Try<'a> {
    pub config: &'a config::Upstream,
    pub server: &'a Arc<Server>,
    pub request: &'a Outgoing<'a>,
    pub recorded: Option<&'a OpenTry<'a>>,
}

impl Try<'_> {
    /// With `expects_continue`, the body is held back until the server asks for it.
    pub fn send(
        &self,
        link: &Link,
        mut body: Reader,
        expects_continue: bool,
    ) -> Result<(Sending, Option<Expectation>), Cause> {
        let (request, target) = (self.request, self.target()?);
        let connection = match link {
            Link::Http1(connection) => connection,
            Link::Http2(stream) => {
                return Ok((stream.send(self.for_http2(target.into_owned(), body)?), None));
            }
        };
        let (mut head, mut expectation) = (HeadWriter::new(request.method, &target), None);
        if self.is_unedited() && !expects_continue {
            head.add(&HOST, self.host());
            request.add_headers.write(&mut head);
        } else {
            let mut headers = self.headers(expects_continue);
            if let Some(protocol) = request.upgrade {
                headers::add_upgrade(protocol, &mut headers);
            }
            if expects_continue && headers.contains_key(EXPECT) {
                expectation = Some(Expectation::hold_body(&mut body, self.server.clone()));
            }
            head.add_all(headers, request.header_case);
        }
        let on_continue = expectation.as_ref().map(Expectation::on_continue);
        let options = Options { preserves_header_case: request.header_case.is_some(), on_continue };
        Ok((Sending::Http1(connection.send(head.finish(body), options)), expectation))
    }

    fn target(&self) -> Result<Cow<'_, Uri>, Cause> {
        if !self.request.is_under_base_path {
            return Ok(Cow::Borrowed(self.request.target));
        }
        let target = PathAndQuery::try_from(format!("{}{}", self.server.base_path, self.request.target));
        Ok(Cow::Owned(target.map_err(|_| Cause::TargetTooLong)?.into()))
    }

    fn host(&self) -> &HeaderValue {
        let passed_on = self.request.client_host.filter(|_| !self.server.origin.https || self.config.keeps_host);
        self.config.host.as_ref().or(passed_on).unwrap_or(&self.server.host)
    }

    fn is_unedited(&self) -> bool {
        let request = self.request;
        request.upgrade.is_none()
            && request.header_case.is_none()
            && request.grpc_deadline.is_none()
            && self.config.request_headers.is_empty()
            && self.recorded.is_none_or(|recorded| !recorded.is_sampled())
            && request.add_headers.can_write()
    }

    fn headers(&self, expects_continue: bool) -> HeaderMap {
        let (request, mut headers) = (self.request, headers::spare_map());
        headers.insert(HOST, self.host().clone());
        if expects_continue {
            headers.insert(EXPECT, HeaderValue::from_static("100-continue"));
        }
        request.add_headers.add_to(&mut headers);
        if let Some(deadline) = request.grpc_deadline
            && let Some(timeout) = headers.get_mut(&grpc::TIMEOUT)
        {
            *timeout = deadline.header(clock::now());
        }
        headers::edit_request(&self.config.request_headers, request.method, request.request_values, &mut headers);
        if let Some(recorded) = self.recorded {
            recorded.pass_on_span(&mut headers);
        }
        headers
    }

    /// Interim answers are not read over HTTP/2, so this expects none.
    fn for_http2(&self, target: Uri, body: Reader) -> Result<Request<Reader>, Cause> {
        let (server, mut headers, mut uri) = (self.server, self.headers(false), target.into_parts());
        uri.scheme = Some(if server.origin.https { Scheme::HTTPS } else { Scheme::HTTP });
        uri.authority = Authority::try_from(headers.remove(HOST).as_ref().unwrap_or(&server.host).as_bytes()).ok();
        let mut request = Request::new(body);
        *request.method_mut() = self.request.method.clone();
        *request.uri_mut() = Uri::from_parts(uri).map_err(|_| Cause::BadHost)?;
        *request.version_mut() = Version::HTTP_2;
        *request.headers_mut() = headers;
        Ok(request)
    }
}
