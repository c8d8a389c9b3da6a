//! Caches the last good responses to GETs, to serve when their upstream cannot answer.
//!
//! A copy's key is a keyed hash of everything that may have affected the response. The key includes a generation number
//! for the path. A write changes that number, which drops every copy of the path at once, including those that are
//! still being received.

mod copy;
mod rules;

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_ENCODING, ETAG, VARY};
use http::{HeaderMap, HeaderName};
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};
use siphasher::sip128::{Hasher128, SipHasher13};
use smallvec::SmallVec;

use crate::base::system::budget::Purpose;
use crate::config::degradation::{self as config, Stale};
use crate::http::body::{self, Ending, Watcher};
use crate::http::routing::keys::Routed;
use crate::http::routing::{Request, path};
use crate::http::{Response, headers};
use crate::policy::Micros;
use copy::Copy;

/// What the cache itself spends on an item.
const OVERHEAD: u64 = 200;
const MAX_VARY_KEPT: usize = 32;

pub struct StaleCache {
    pub config: config::StaleCache,
    items: Cache<u128, Item, ByBytes, foldhash::fast::RandomState>,
    hasher: SipHasher13,
}

/// The parts of a request that decide which copies it may be served.
#[derive(Clone, Copy)]
pub struct Asked<'a> {
    pub routed: Routed<'a>,
    pub upstream: &'a str,
    /// The headers that are sent to the upstream.
    pub sent: &'a HeaderMap,
    pub rules: &'a Stale,
}

#[derive(Clone)]
enum Item {
    Path(PathIndex),
    Copy(Arc<Copy>),
}

/// What is known of one path.
#[derive(Clone)]
pub struct PathIndex {
    path: u128,
    generation: u64,
    /// The headers that its answers have named in `Vary`.
    vary: Option<Arc<[HeaderName]>>,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<u128, Item> for ByBytes {
    fn weight(&self, _: &u128, item: &Item) -> u64 {
        OVERHEAD + if let Item::Copy(copy) = item { copy.bytes.capacity() as u64 } else { 0 }
    }
}

impl StaleCache {
    pub fn new(config: config::StaleCache) -> Self {
        // Each shard gets an equal part of the cache's size, and that part must hold the largest entry.
        let shards = 1 << (config.max_size / (4 * config.max_entry_size).max(1)).clamp(1, 32).ilog2();
        let mut options = OptionsBuilder::new();
        options
            .shards(shards)
            .weight_capacity(config.max_size)
            .estimated_items_capacity((config.max_size >> 12) as usize);
        let options = options.build().expect("every option is given");
        let (items, secret) = (
            Cache::with_options(options, ByBytes, Default::default(), DefaultLifecycle::default()),
            RandomState::new(),
        );
        Self { config, items, hasher: SipHasher13::new_with_keys(secret.hash_one(0), secret.hash_one(1)) }
    }

    pub fn bytes(&self) -> u64 {
        self.items.weight()
    }

    /// Call this before the request is sent.
    pub fn path_index(&self, request: &Request) -> PathIndex {
        let path = self.path_key(request);
        if let Some(Item::Path(path_index)) = self.items.get(&path) {
            return path_index;
        }
        let path_index = PathIndex { path, generation: fastrand::u64(..), vary: None };
        self.items.insert(path, Item::Path(path_index.clone()));
        path_index
    }

    /// Drops the copies of the request's path, whatever their query or caller.
    pub fn forget(&self, request: &Request) {
        self.items.remove(&self.path_key(request));
    }

    /// Caches a good response as it streams through. Some other responses, such as a 404, drop the cached one.
    pub fn observe(self: &Arc<Self>, mut path_index: PathIndex, asked: Asked, response: &mut Response, now: Micros) {
        let (status, head) = (response.status(), response.headers());
        if let (304, Some(tag)) = (status.as_u16(), head.get(ETAG)) {
            return self.copies_for(&path_index, asked).for_each(|copy| copy.confirm(tag, now));
        }
        if !matches!(status.as_u16(), 200 | 203 | 204 | 301 | 308 | 401 | 403 | 404 | 410) {
            return;
        }
        // A `Vary` that cannot be read may name anything.
        let vary = headers::items(head, &VARY).filter(|name| !name.is_empty());
        let vary: Option<Vec<HeaderName>> =
            vary.map(|name| HeaderName::from_bytes(name).ok().filter(|name| name != "*")).collect();
        let length = http_body::Body::size_hint(response.body()).lower();
        let is_keepable = status.is_success()
            && response.body().is_framed()
            && length <= self.config.max_entry_size
            && !headers::has_item(&asked.routed.request.headers, &CACHE_CONTROL, "no-store");
        let Some((terms, vary)) = rules::terms(head).zip(vary).filter(|_| is_keepable) else {
            return self.keys_for(&path_index, asked).for_each(|key| _ = self.items.remove(&key));
        };
        let known = path_index.vary.as_deref().unwrap_or_default();
        if vary.iter().any(|name| !known.contains(name)) {
            // Names are only ever added. An upstream may list one in some responses only, and keys must not change back
            // and forth.
            let kept = known.iter().filter(|name| !vary.contains(name)).take(MAX_VARY_KEPT).cloned();
            path_index.vary = Some(kept.chain(vary.iter().cloned()).collect());
            // Skip this if a write has invalidated the path in the meantime.
            if matches!(self.items.get(&path_index.path), Some(Item::Path(now)) if now.generation == path_index.generation)
            {
                _ = self.items.replace(path_index.path, Item::Path(path_index.clone()), false);
            }
        }
        let coding = head
            .get(CONTENT_ENCODING)
            .filter(|coding| *coding != "identity")
            .map(|coding| coding.as_bytes().to_ascii_lowercase());
        let key = self.copy_key(&path_index, asked, !terms.is_public, &coding.unwrap_or_default());
        let copy = Copy::begin(response, terms, now);
        response.body_mut().watch(Tap { copies: self.clone(), key, copy: Some(copy) });
    }

    /// The latest copy that this request may have.
    pub fn find(&self, asked: Asked, now: Micros) -> Option<Response> {
        let Item::Path(path_index) = self.items.get(&self.path_key(asked.routed.request))? else { return None };
        self.copies_for(&path_index, asked).max_by_key(|copy| copy.received())?.serve(asked.rules.max_age, now)
    }

    fn copies_for(&self, path_index: &PathIndex, asked: Asked) -> impl Iterator<Item = Arc<Copy>> {
        self.keys_for(path_index, asked).filter_map(|key| match self.items.get(&key)? {
            Item::Copy(copy) => Some(copy),
            Item::Path(_) => None,
        })
    }

    fn path_key(&self, request: &Request) -> u128 {
        let mut hasher = self.hasher;
        request.host_name().hash(&mut hasher);
        path::segments(request.target.path()).for_each(|segment| path::canonical(segment).hash(&mut hasher));
        hasher.finish128().as_u128()
    }

    /// Every key that a copy for this request could be under.
    fn keys_for(&self, path_index: &PathIndex, asked: Asked) -> impl Iterator<Item = u128> {
        let codings = rules::accepted_codings(&asked.routed.request.headers);
        codings.flat_map(move |coding| {
            [true, false].map(|is_private| self.copy_key(path_index, asked, is_private, &coding))
        })
    }

    /// A private key includes the caller's identity, so that no other caller gets the copy.
    fn copy_key(&self, path_index: &PathIndex, asked: Asked, is_private: bool, coding: &[u8]) -> u128 {
        let (Asked { routed, upstream, sent, rules }, mut hasher) = (asked, self.hasher);
        let request = routed.request;
        let target = request.target.path_and_query().map(|target| target.as_str());
        (
            path_index.path,
            path_index.generation,
            routed.route_name,
            upstream,
            &request.host,
            request.peer.https,
            target,
            coding,
        )
            .hash(&mut hasher);
        (is_private, &path_index.vary, request.peer.certificate.as_ref().filter(|_| is_private)).hash(&mut hasher);
        rules::site(sent).collect::<SmallVec<[_; 4]>>().hash(&mut hasher);
        let counts = |name: &HeaderName| {
            path_index.vary.as_ref().is_some_and(|vary| vary.contains(name))
                || (is_private && !rules::is_harmless(name) && !rules.ignore_headers.contains(name))
        };
        // The client's own headers count too, because a route's parts are sent other headers than its main target.
        for headers in [sent, &request.headers] {
            let mut counted: SmallVec<[_; 8]> = headers.iter().filter(|(name, _)| counts(name)).collect();
            counted.sort_by_key(|(name, _)| name.as_str());
            counted.hash(&mut hasher);
        }
        hasher.finish128().as_u128()
    }
}

struct Tap {
    copies: Arc<StaleCache>,
    key: u128,
    /// `None` once it has grown too large, or memory is short.
    copy: Option<Copy>,
}

impl Watcher for Tap {
    fn data(&mut self, data: &Bytes) {
        let most = self.copies.config.max_entry_size;
        self.copy.take_if(|copy| (copy.body_length() + data.len()) as u64 > most);
        if let Some(copy) = &mut self.copy
            && !body::append(Purpose::SpareCopy, &mut copy.bytes, data)
        {
            self.copy = None;
        }
    }

    fn end(self: Box<Self>, ending: Ending) {
        match (self.copy, ending) {
            (Some(mut copy), Ending::Complete(None)) => {
                copy.bytes.shrink_to_fit();
                self.copies.items.insert(self.key, Item::Copy(Arc::new(copy)));
            }
            (None, _) => _ = self.copies.items.remove(&self.key),
            _ => {}
        }
    }
}
