//! What a route serves when its upstream cannot: `fallback` steps, optional `parts`, and the `stale_cache`.

mod fallback;
mod parts;
mod stale_cache;

pub(super) use fallback::Steps;
pub use fallback::{Queue, Stale, Step};
pub use parts::Part;
pub(super) use parts::Parts;
pub use stale_cache::StaleCache;
pub(super) use stale_cache::StaleCacheKeys;

use super::pattern::{PathTemplate, Pattern};
use super::syntax::{Field, Syntax};

pub(super) struct UpstreamPath;

impl Syntax for UpstreamPath {
    type Value = PathTemplate;
    const NAME: &str = "path";

    fn read(field: &Field) -> Option<Self::Value> {
        field.parse(|text| PathTemplate::parse(text, None))
    }
}

/// Each `{name}` in the `path` of a step or a part must be a parameter of the route.
pub(super) fn check_path_parameters(route: &Field, pattern: &Pattern) {
    let steps = route.child("fallback").map(|steps| steps.items()).unwrap_or_default();
    let parts = route.entries_of("parts").into_iter().map(|(_, part)| part);
    for path in steps.into_iter().chain(parts).filter_map(|section| section.child("path")) {
        path.parse(|text| PathTemplate::parse(text, Some(pattern)));
    }
}
