//! A route's `fallback` steps and optional `parts`, and the size of the `stale_cache`.

use bytes::Bytes;
use http::HeaderName;

use super::messages;
use super::pattern::{PathTemplate, Pattern};
use super::reader::{Field, Section};
use super::routes::{self, Target};
use super::top::Scope;
use super::upstreams;
use super::values::{self, boolean, duration, size, whole};
use crate::policy::{DAY, Micros, SECOND};

#[derive(Clone)]
pub enum Step {
    Target(Target),
    Stale(Stale),
    Queue(Queue),
}

#[derive(Clone)]
pub struct Stale {
    pub max_age: Micros,
    pub ignore_headers: Vec<HeaderName>,
}

#[derive(Clone)]
pub struct Queue {
    /// The body of the 202.
    pub json: Option<Bytes>,
    pub max_age: Micros,
    pub max_requests: u64,
    pub concurrency: usize,
    pub prefer_async: bool,
}

#[derive(Clone)]
pub struct Part {
    pub name: String,
    pub target: Target,
    pub timeout: Micros,
    pub degrade_on: Vec<String>,
    /// As JSON.
    pub default: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StaleCache {
    pub max_size: u64,
    pub max_entry_size: u64,
}

impl Default for StaleCache {
    fn default() -> Self {
        Self { max_size: (*crate::base::system::MEMORY_LIMIT / 8).min(128 << 20), max_entry_size: 1 << 20 }
    }
}

impl Step {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Target(Target::Upstream { .. }) => "upstream",
            Self::Target(Target::Respond(_)) => "respond",
            Self::Stale(_) => "stale",
            Self::Queue(_) => "queue",
        }
    }
}

pub(super) fn read_steps(route: &Section, scope: &mut Scope, pattern: Option<&Pattern>) -> Vec<Step> {
    let mut kinds = Vec::new();
    route.list("fallback", |field| {
        let step = field.section(|step| read_step(step, scope, pattern))?;
        if !matches!(step, Step::Target(_)) && kinds.contains(&step.kind()) {
            return field.error(format_args!("a route has one `{}` step at most", step.kind()));
        }
        kinds.push(step.kind());
        Some(step)
    })
}

fn read_step(step: &Section, scope: &mut Scope, pattern: Option<&Pattern>) -> Option<Step> {
    let bare_queue = step.empty_field("queue").map(|field| ("queue", field));
    match bare_queue.or_else(|| step.required_one_of(&["upstream", "respond", "stale", "queue"]))? {
        ("upstream", _) => read_upstream(step, scope, pattern).map(Step::Target),
        ("respond", _) => routes::read_target(step, scope).map(Step::Target),
        ("stale", field) if field.is_map() => {
            field.section(|stale| read_stale(stale, stale.required("max_age", duration)))
        }
        ("stale", field) => read_stale(step, duration(&field)),
        (_, field) if !scope.has_state_dir => {
            field.error("a queue needs a top-level `state_dir`, on a disk that outlives this process")
        }
        (_, field) => field.section(read_queue).map(Step::Queue),
    }
}

fn read_upstream(section: &Section, scope: &mut Scope, pattern: Option<&Pattern>) -> Option<Target> {
    let path = section.optional("path", |path| path.parse(|text| PathTemplate::parse(text, pattern)));
    Some(Target::Upstream { name: section.required("upstream", |name| upstreams::read_reference(name, scope))?, path })
}

fn read_stale(section: &Section, max_age: Option<Micros>) -> Option<Step> {
    let ignore_headers = section.list("ignore_headers", values::header_name);
    Some(Step::Stale(Stale { max_age: max_age?, ignore_headers }))
}

fn read_queue(queue: &Section) -> Option<Queue> {
    Some(Queue {
        json: queue.optional("json", messages::json_text),
        max_age: queue.optional("max_age", duration).unwrap_or(DAY),
        max_requests: queue.optional("max_requests", whole(1..=u64::MAX >> 16)).unwrap_or(2_000_000),
        concurrency: queue.optional("concurrency", whole(1..=1_000)).unwrap_or(1),
        prefer_async: queue.optional("prefer_async", boolean).unwrap_or(false),
    })
}

pub(super) fn read_parts(parts: &Field, scope: &mut Scope, pattern: Option<&Pattern>) -> Vec<Part> {
    let mut read = |name: &str, part: &Section| {
        if !name.chars().all(|c| c.is_ascii_graphic() && c != ',') {
            part.field.error::<()>("a part's name goes into a header, so it is ASCII without spaces or commas");
        }
        let timeout = part.optional("timeout", duration).unwrap_or(SECOND);
        let degrade_on = part.list("degrade_on", |name| name.reference("flag", &scope.flags));
        let default = part.field("default").or(part.empty_field("default")).and_then(|json| messages::json_text(&json));
        Some(Part { name: name.to_owned(), target: read_upstream(part, scope, pattern)?, timeout, degrade_on, default })
    };
    parts.entries().iter().filter_map(|(name, part)| part.section(|part| read(name, part))).collect()
}

pub(super) fn read_stale_cache(cache: &Section) -> Option<StaleCache> {
    let usual = StaleCache::default();
    let max_size = cache.optional("max_size", size).unwrap_or(usual.max_size);
    match cache.optional("max_entry_size", size) {
        Some(entry) if entry > max_size / 2 => cache.field.error("`max_entry_size` can be half of `max_size` at most"),
        entry => Some(StaleCache { max_size, max_entry_size: entry.unwrap_or(usual.max_entry_size.min(max_size / 2)) }),
    }
}
