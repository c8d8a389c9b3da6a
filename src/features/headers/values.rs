//! The header values that `from` and `template` take from a request.

use http::HeaderValue;

use crate::config::header_edits::RequestValue;
use crate::config::keys::KeyPart;
use crate::features::phases::Exchange;
use crate::http::headers;
use crate::http::routing::conditions;
use crate::http::routing::keys::Routed;
use crate::http::routing::template::Variables;

pub fn request_values<'a>(exchange: &Exchange<'a>) -> impl Fn(&RequestValue) -> Option<HeaderValue> + use<'a> {
    let (request, route) = (exchange.request, exchange.route);
    move |value| {
        let bytes = match value {
            RequestValue::Part(KeyPart::Ip) if request.client.address == request.peer.address => {
                return Some(request.peer.address_text.clone());
            }
            RequestValue::Part(KeyPart::Header(name)) => conditions::header(request, name)?,
            RequestValue::Part(part) => {
                Routed { request, route_name: route.name(), pattern: &route.config.pattern }.value(part)?
            }
            RequestValue::Template(template) => Variables::new(&route.config, request).fill_text(template).into(),
        };
        (!bytes.is_empty()).then(|| as_header(&bytes))
    }
}

/// A decoded value may hold a line break. Such bytes are percent-encoded, and so are spaces at either end, which the
/// receiver would trim: ` admin` must not become `admin`.
fn as_header(bytes: &[u8]) -> HeaderValue {
    headers::value(|text| {
        for (index, &byte) in bytes.iter().enumerate() {
            if byte.is_ascii_control() || (byte == b' ' && (index == 0 || index + 1 == bytes.len())) {
                text.extend_from_slice(percent_encoding::percent_encode_byte(byte).as_bytes());
            } else {
                text.extend_from_slice(&[byte]);
            }
        }
    })
}
