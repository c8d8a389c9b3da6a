//! A request, in a form that can be built afresh for each connection that it is tried on.

use std::rc::Rc;

use http::{Extensions, HeaderMap, HeaderValue, Method, Uri};

use crate::config::header_edits::RequestValues;
use crate::config::upstreams::Protocol;
use crate::http::client::HeadWriter;
use crate::http::grpc;
use crate::http::request_body::RequestBody;
use crate::upstream::Server;
use crate::upstream::pool::{Pool, SignIn};
use crate::upstream::timeline::Recorder;

pub struct Outgoing<'a> {
    pub method: &'a Method,
    /// The path and query.
    pub target: &'a Uri,
    /// The server's base path goes before `target`. A health check names its whole path.
    pub is_under_base_path: bool,
    pub client_host: Option<&'a HeaderValue>,
    pub add_headers: &'a dyn AddHeaders,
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

/// Gives every header but `Host`, the upstream's own and those that belong to the connection.
pub trait AddHeaders {
    fn add_to(&self, headers: &mut HeaderMap);

    /// Whether [`Self::write`] gives the same headers. It is quicker, since it needs no map.
    fn can_write(&self) -> bool {
        false
    }

    fn write(&self, _head: &mut HeadWriter) {}
}

impl<F: Fn(&mut HeaderMap)> AddHeaders for F {
    fn add_to(&self, headers: &mut HeaderMap) {
        self(headers);
    }
}
