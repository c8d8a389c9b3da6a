//! What a route's cache has done with a request.

use std::rc::Rc;

use http::header::{IF_MODIFIED_SINCE, IF_NONE_MATCH};
use http::{HeaderMap, HeaderValue};

#[derive(Default)]
pub struct CacheUse {
    /// `None` if the route has no cache, or the request did not reach it.
    pub result: Option<CacheResult>,
    /// Set while the cache is calling the upstream.
    pub validators: Option<Rc<Validators>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheResult {
    Hit,
    /// It got an expired copy, while another request was fetching a new one.
    Updating,
    /// It waited for another request's call to the upstream.
    Collapsed,
    /// The upstream said that the expired copy is still good.
    Revalidated,
    Miss,
    /// The cache does not serve requests of this kind.
    Bypass,
}

impl CacheResult {
    pub const ALL: [Self; 6] =
        [Self::Hit, Self::Updating, Self::Collapsed, Self::Revalidated, Self::Miss, Self::Bypass];

    /// Its name in the metrics and the access log.
    pub fn name(self) -> &'static str {
        match self {
            Self::Hit => "hit",
            Self::Updating => "updating",
            Self::Collapsed => "collapsed",
            Self::Revalidated => "revalidated",
            Self::Miss => "miss",
            Self::Bypass => "bypass",
        }
    }

    /// As a `Cache-Status` header (RFC 9211).
    pub fn header(self) -> HeaderValue {
        match self {
            Self::Hit => const { HeaderValue::from_static("tidegate; hit") },
            Self::Updating => const { HeaderValue::from_static("tidegate; hit; detail=updating") },
            Self::Collapsed => const { HeaderValue::from_static("tidegate; fwd=miss; collapsed") },
            Self::Revalidated => const { HeaderValue::from_static("tidegate; fwd=stale; fwd-status=304") },
            Self::Miss => const { HeaderValue::from_static("tidegate; fwd=miss") },
            Self::Bypass => const { HeaderValue::from_static("tidegate; fwd=bypass") },
        }
    }
}

/// Those of the cache's own copy. They replace the client's, because a 304 for the client's copy cannot fill the cache.
#[derive(Default)]
pub struct Validators {
    pub tag: Option<HeaderValue>,
    pub last_modified: Option<HeaderValue>,
}

impl Validators {
    pub fn is_empty(&self) -> bool {
        self.tag.is_none() && self.last_modified.is_none()
    }

    pub fn apply(&self, request: &mut HeaderMap) {
        for (name, value) in [(IF_NONE_MATCH, &self.tag), (IF_MODIFIED_SINCE, &self.last_modified)] {
            match value {
                Some(value) => request.insert(name, value.clone()),
                None => request.remove(name),
            };
        }
    }
}
