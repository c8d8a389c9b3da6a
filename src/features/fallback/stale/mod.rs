//! The copies of responses to GETs. A route's `cache` serves them while they are fresh, and its `stale` step serves them
//! when their upstream cannot answer.
//!
//! A copy's key is a keyed hash of everything that may have affected the response. The key includes a generation number
//! for the path. A write changes that number, which drops every copy of the path at once, including those that are
//! still being received.

mod copy;
pub mod rules;
pub mod terms;
mod writer;

use std::convert::Infallible;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::ops::Range;
use std::sync::Arc;

use http::header::{CACHE_CONTROL, ETAG, VARY};
use http::{HeaderMap, HeaderName};
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};
use siphasher::sip128::{Hasher128, SipHasher13};
use smallvec::SmallVec;

pub use copy::Copy;
pub use writer::CopyWriter;

use crate::config::degradation as config;
use crate::http::routing::keys::Routed;
use crate::http::routing::{Request, path};
use crate::http::{Response, content, headers};
use crate::policy::Micros;
use terms::Terms;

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
    /// The path that is sent to the upstream, if the route changes it.
    pub sent_path: Option<&'a str>,
    pub ignore_headers: &'a [HeaderName],
}

/// A request's two keys. A copy is kept under one of them, combined with its content coding.
#[derive(Clone, Copy)]
pub struct Keys {
    /// For a response that is marked `public`.
    pub public: u128,
    /// For any other. It includes the caller's identity, so that no other caller gets the copy.
    pub private: u128,
}

/// Who could be served the last response to a request. It tells which requests should wait for the same call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    Everyone,
    SameCaller,
    Nobody,
}

#[derive(Clone)]
enum Item {
    Path(PathIndex),
    Copy(Arc<Copy>),
    /// Says that the last response was not for all who have this key.
    NotShared,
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
        let path = self.path_key(request.host_name().as_ref(), request.target.path());
        let new = || PathIndex { path, generation: fastrand::u64(..), vary: None };
        // Workers that miss together must agree on the generation, or each would make its own call.
        match self.items.get_or_insert_with(&path, || Ok::<_, Infallible>(Item::Path(new()))) {
            Ok(Item::Path(path_index)) => path_index,
            Ok(_) => new(),
        }
    }

    /// Drops the copies of a path, whatever their query or caller. `host` is a name as routes match it.
    pub fn forget(&self, host: &str, path: &str) {
        self.items.remove(&self.path_key(host, path));
    }

    pub fn forget_all(&self) {
        self.items.clear();
    }

    /// Begins a copy of the response, if it `is_wanted` and may be kept. Otherwise some responses, such as a 404, drop
    /// the request's copies. `call` is from the request to the response's head.
    pub fn writer(
        self: &Arc<Self>,
        mut path_index: PathIndex,
        asked: Asked,
        response: &Response,
        is_wanted: bool,
        call: Range<Micros>,
    ) -> Option<CopyWriter> {
        let (status, head, request) = (response.status(), response.headers(), &asked.routed.request.headers);
        if let (304, Some(tag)) = (status.as_u16(), head.get(ETAG)) {
            for copy in self.copies(self.keys(&path_index, asked), request) {
                copy.confirm(tag, call.end);
            }
            return None;
        }
        // A `Vary` that cannot be read may name anything.
        let vary: Option<Vec<HeaderName>> = headers::items(head, &VARY)
            .map(|name| HeaderName::from_bytes(name).ok().filter(|name| name != "*"))
            .collect();
        let is_keepable = is_wanted
            && response.body().is_framed()
            && http_body::Body::size_hint(response.body()).lower() <= self.config.max_entry_size
            && !headers::has_item(request, &CACHE_CONTROL, "no-store");
        let Some((terms, vary)) = Terms::of(head).zip(vary).filter(|_| is_keepable) else {
            if matches!(status.as_u16(), 200 | 203 | 204 | 301 | 308 | 401 | 403 | 404 | 410) {
                for key in self.copy_keys(self.keys(&path_index, asked), request) {
                    self.items.remove(&key);
                }
            }
            return None;
        };
        self.learn_vary(&mut path_index, &vary);
        let keys = self.keys(&path_index, asked);
        let key = if terms.is_public { keys.public } else { keys.private };
        let key = key ^ self.coding_key(content::coding(head).unwrap_or_default());
        Some(CopyWriter { store: self.clone(), keys, key, copy: Some(Copy::begin(response, terms, call)) })
    }

    /// Names are only ever added. An upstream may list one in some responses only, and keys must not change back and
    /// forth.
    fn learn_vary(&self, path_index: &mut PathIndex, vary: &[HeaderName]) {
        let known = path_index.vary.as_deref().unwrap_or_default();
        if vary.iter().all(|name| known.contains(name)) {
            return;
        }
        let kept = known.iter().filter(|name| !vary.contains(name)).take(MAX_VARY_KEPT).cloned();
        path_index.vary = Some(kept.chain(vary.iter().cloned()).collect());
        // Skip this if a write has invalidated the path in the meantime.
        if matches!(self.items.get(&path_index.path), Some(Item::Path(now)) if now.generation == path_index.generation)
        {
            _ = self.items.replace(path_index.path, Item::Path(path_index.clone()), false);
        }
    }

    /// The latest copy that the request may have, however old.
    pub fn latest(&self, keys: Keys, request: &HeaderMap) -> Option<Arc<Copy>> {
        self.copies(keys, request).max_by_key(|copy| copy.received())
    }

    /// If nothing is known, the response may turn out to be for everyone.
    pub fn sharing(&self, keys: Keys) -> Sharing {
        if self.items.get(&!keys.public).is_none() {
            Sharing::Everyone
        } else if self.items.get(&!keys.private).is_none() {
            Sharing::SameCaller
        } else {
            Sharing::Nobody
        }
    }

    /// The notes are kept beside the copies, under the inverse of each key.
    pub fn note_sharing(&self, keys: Keys, sharing: Sharing) {
        for (key, is_shared) in
            [(keys.public, sharing == Sharing::Everyone), (keys.private, sharing != Sharing::Nobody)]
        {
            if is_shared {
                self.items.remove(&!key);
            } else {
                self.items.insert(!key, Item::NotShared);
            }
        }
    }

    fn copies(&self, keys: Keys, request: &HeaderMap) -> impl Iterator<Item = Arc<Copy>> {
        self.copy_keys(keys, request).filter_map(|key| match self.items.get(&key)? {
            Item::Copy(copy) => Some(copy),
            Item::Path(_) | Item::NotShared => None,
        })
    }

    /// Every key that a copy for this request could be under.
    fn copy_keys(&self, keys: Keys, request: &HeaderMap) -> impl Iterator<Item = u128> {
        let codings = rules::accepted_codings(request).map(|coding| self.coding_key(coding));
        codings.flat_map(move |coding| [keys.private ^ coding, keys.public ^ coding])
    }

    fn coding_key(&self, coding: &[u8]) -> u128 {
        let mut hasher = self.hasher;
        hasher.write(&coding.iter().map(u8::to_ascii_lowercase).collect::<SmallVec<[u8; 16]>>());
        hasher.finish128().as_u128()
    }

    fn path_key(&self, host: &str, path: &str) -> u128 {
        let mut hasher = self.hasher;
        host.hash(&mut hasher);
        for segment in path::segments(path) {
            path::canonical(segment).hash(&mut hasher);
        }
        hasher.finish128().as_u128()
    }

    pub fn keys(&self, path_index: &PathIndex, asked: Asked) -> Keys {
        let (Asked { routed, upstream, sent, sent_path, ignore_headers }, mut hasher) = (asked, self.hasher);
        let request = routed.request;
        let target = request.target.path_and_query().map(|target| target.as_str());
        (path_index.path, path_index.generation, &path_index.vary).hash(&mut hasher);
        (routed.route_name, upstream, &request.host, request.peer.https, target, sent_path).hash(&mut hasher);
        hash_headers([sent], rules::overrides_request, &mut hasher);
        rules::forwarded_site(sent).collect::<SmallVec<[_; 4]>>().hash(&mut hasher);
        // The client's own headers count too, because a route's parts are sent other headers than its main target.
        let both = [sent, &request.headers];
        if let Some(vary) = &path_index.vary {
            hash_headers(both, |name| vary.contains(name), &mut hasher);
        }
        let public = hasher.finish128().as_u128();

        rules::caller(request).hash(&mut hasher);
        hash_headers(both, |name| !rules::is_harmless(name) && !ignore_headers.contains(name), &mut hasher);
        Keys { public, private: hasher.finish128().as_u128() }
    }
}

fn hash_headers<const N: usize>(maps: [&HeaderMap; N], counts: impl Fn(&HeaderName) -> bool, hasher: &mut impl Hasher) {
    for headers in maps {
        let mut counted: SmallVec<[_; 8]> = headers.iter().filter(|(name, _)| counts(name)).collect();
        counted.sort_by_key(|(name, _)| name.as_str());
        counted.hash(hasher);
    }
}
