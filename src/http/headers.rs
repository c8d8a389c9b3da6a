//! Header names, the rules for hop-by-hop headers, and ways to build headers without allocating.

use std::cell::RefCell;
use std::time::{Duration, UNIX_EPOCH};

use bytes::BytesMut;
use http::header::{CONNECTION, TE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use smallvec::SmallVec;

use crate::base::clock;
use crate::base::free_list::{self, FreeList};
use crate::config::header_edits::{HeaderEdits, RequestValues};
use crate::policy::{Micros, SECOND};

pub static X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub static X_REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
pub static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
static KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");

/// The most header lines in an HTTP/1 head. hyper reserves room for this many each time that it parses one.
pub const MAX_COUNT: usize = 2_000;
/// A smaller map would have to grow for an answer's headers.
const MIN_SPARE_CAPACITY: usize = 12;
/// A larger map is not worth its memory as a spare.
const MAX_SPARE_CAPACITY: usize = 200;

thread_local! {
    static SCRATCH: RefCell<BytesMut> = RefCell::new(BytesMut::new());
    static SPARE_MAPS: FreeList<HeaderMap, 256> = const { FreeList::none() };
}

/// Where headers go: a map, or straight into a request's head when nothing is going to edit them.
pub trait Fields {
    fn add(&mut self, name: &HeaderName, value: &HeaderValue);

    /// `text` must be valid in a header.
    fn add_text(&mut self, name: &HeaderName, text: &str);
}

impl Fields for HeaderMap {
    fn add(&mut self, name: &HeaderName, value: &HeaderValue) {
        self.append(name, value.clone());
    }

    fn add_text(&mut self, name: &HeaderName, value: &str) {
        self.append(name, text(value));
    }
}

/// A value cut from a buffer that many share. What `write` leaves must be valid in a header.
pub fn value(write: impl FnOnce(&mut BytesMut)) -> HeaderValue {
    SCRATCH.with_borrow_mut(|scratch| {
        if scratch.capacity() < 256 {
            *scratch = BytesMut::with_capacity(4096);
        }
        write(scratch);
        let mut value =
            HeaderValue::from_maybe_shared(scratch.split().freeze()).unwrap_or(const { HeaderValue::from_static("") });
        // Keeps it out of HTTP/2's header table, where it would crowd out values that recur and pin the whole buffer.
        value.set_sensitive(true);
        value
    })
}

pub fn text(text: &str) -> HeaderValue {
    value(|out| out.extend_from_slice(text.as_bytes()))
}

pub fn number(number: u64) -> HeaderValue {
    value(|text| put_number(text, number))
}

/// The value of `Date` at a time from the process's clock.
pub fn date(time: Micros) -> HeaderValue {
    thread_local!(static LAST: RefCell<(u64, HeaderValue)> = const { RefCell::new((0, HeaderValue::from_static(""))) });
    let now = clock::wall_time(time) / SECOND;
    LAST.with_borrow_mut(|(second, text)| {
        if *second != now
            && let Ok(fresh) = httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_secs(now)).try_into()
        {
            (*second, *text) = (now, fresh);
        }
        text.clone()
    })
}

pub fn list<'a>(items: impl Iterator<Item = &'a str>) -> HeaderValue {
    value(|text| {
        for item in items {
            text.extend_from_slice(if text.is_empty() { b"" } else { b", " });
            text.extend_from_slice(item.as_bytes());
        }
    })
}

pub fn put_number(text: &mut BytesMut, number: u64) {
    text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// An empty map, with the room that an earlier request left in it.
pub fn spare_map() -> HeaderMap {
    free_list::take(&SPARE_MAPS).unwrap_or_else(|| HeaderMap::with_capacity(MIN_SPARE_CAPACITY))
}

pub fn recycle(mut map: HeaderMap) {
    if (MIN_SPARE_CAPACITY..=MAX_SPARE_CAPACITY).contains(&map.capacity()) {
        map.clear();
        free_list::keep(&SPARE_MAPS, map);
    }
}

/// The items of a comma-separated header, over all of its lines.
pub fn items<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a> {
    let lines = headers.get_all(name).into_iter();
    lines
        .flat_map(|line| line.as_bytes().split(|byte| *byte == b','))
        .map(<[u8]>::trim_ascii)
        .filter(|item| !item.is_empty())
}

pub fn has_item(headers: &HeaderMap, name: &HeaderName, wanted: &str) -> bool {
    items(headers, name).any(|item| item.eq_ignore_ascii_case(wanted.as_bytes()))
}

/// One that has a value, and that is passed on.
pub fn has_idempotency_key(headers: &HeaderMap) -> bool {
    let has_value = |key: &HeaderValue| !matches!(key.as_bytes(), b"" | b"\"\"");
    headers.get(&IDEMPOTENCY_KEY).is_some_and(has_value) && !has_item(headers, &CONNECTION, IDEMPOTENCY_KEY.as_str())
}

pub fn bearer_token(authorization: &HeaderValue) -> Option<&[u8]> {
    credentials(authorization, "bearer")
}

/// What follows the scheme, if the scheme is this one.
pub fn credentials<'a>(authorization: &'a HeaderValue, scheme: &str) -> Option<&'a [u8]> {
    let (sent, rest) = authorization.as_bytes().split_at_checked(scheme.len())?;
    let is_whole_word = rest.first().is_some_and(u8::is_ascii_whitespace);
    (is_whole_word && sent.eq_ignore_ascii_case(scheme.as_bytes())).then(|| rest.trim_ascii())
}

/// Whether these credentials sign in the connection, and not just the request (RFC 4559, 6).
pub fn is_connection_based(authorization: &HeaderValue) -> bool {
    let credentials = authorization.as_bytes().trim_ascii_start();
    // "nego" covers Negotiate, Nego2 and NegoEx.
    ["ntlm", "nego", "kerberos", "spnego", "gss", "pku2u"].iter().any(|scheme| {
        credentials.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme.as_bytes()))
    })
}

/// How long the server says that it keeps an idle connection open.
pub fn keep_alive_timeout(response: &HeaderMap) -> Option<Micros> {
    // Few servers send it, and a look through the names costs less than hashing this one.
    response.keys().find(|name| name.as_str() == "keep-alive")?;
    let mut parameters = items(response, &KEEP_ALIVE).filter_map(|item| str::from_utf8(item).ok()?.split_once('='));
    let (_, seconds) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("timeout"))?;
    Some(seconds.trim_matches([' ', '"']).parse::<u64>().ok()?.saturating_mul(SECOND))
}

/// Headers that describe one connection, whether or not `Connection` names them (RFC 9110, 7.6.1).
pub fn is_hop_by_hop(name: &str) -> bool {
    matches!(
        name,
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "te"
            | "transfer-encoding"
            | "upgrade"
            | "proxy-authenticate"
            | "proxy-authorization"
    )
}

/// The same two headers ask for an upgrade and agree to it.
pub fn add_upgrade(protocol: &HeaderValue, headers: &mut HeaderMap) {
    headers.remove(TE);
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, protocol.clone());
}

/// A TRACE is sent back to its client as the upstream got it, so it is given no value that may be a secret.
pub fn edit_request(edits: &HeaderEdits, method: &Method, values: RequestValues, headers: &mut HeaderMap) {
    if method == Method::TRACE { withhold(edits, headers) } else { edits.apply(values, headers) }
}

/// Makes the removals, and sets nothing. The client's own values for the names in `set` stop here all the same.
pub fn withhold(edits: &HeaderEdits, headers: &mut HeaderMap) {
    edits.apply_removals(headers);
    let is_gateways = |name: &str| name.starts_with("x-forwarded-") || matches!(name, "host" | "x-request-id" | "via");
    for name in edits.set_names().filter(|name| !is_gateways(name.as_str())) {
        headers.remove(name);
    }
}

/// False for a transfer coding that hyper does not undo, and that would be passed on unlabelled.
pub fn is_only_chunked(headers: &HeaderMap) -> bool {
    let mut codings = items(headers, &TRANSFER_ENCODING);
    codings.next().is_none_or(|coding| coding.eq_ignore_ascii_case(b"chunked")) && codings.next().is_none()
}

/// Removes what belongs to the connection that a response came on.
pub fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let mut to_remove: SmallVec<[HeaderName; 4]> =
        headers.keys().filter(|name| is_hop_by_hop(name.as_str())).cloned().collect();
    if to_remove.is_empty() {
        return;
    }
    let named = items(headers, &CONNECTION).filter(|item| !item.eq_ignore_ascii_case(b"keep-alive"));
    to_remove.extend(named.filter_map(|item| HeaderName::from_bytes(item).ok()));
    for name in &to_remove {
        headers.remove(name);
    }
}
