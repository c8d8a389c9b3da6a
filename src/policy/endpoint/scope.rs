//! Finds the part of a service that a run of failures came from.

use std::fmt;

use super::segments;

/// At least this share of the failures must lie within a scope for it to explain them.
const EXPLAINED: f64 = 0.8;

/// The requests with one shape of path, or with paths that start alike.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    method: Option<String>,
    segments: Vec<String>,
    is_prefix: bool,
}

impl Scope {
    pub fn of_request(method: &str, path: &str) -> Self {
        Self {
            method: Some(method.to_owned()),
            segments: segments(path).map(str::to_owned).collect(),
            is_prefix: false,
        }
    }

    /// The narrowest scope that explains `failures`, each of which is `None` if it was the whole server's.
    pub fn common_to(failures: &[Option<Self>]) -> Option<Self> {
        let needed = EXPLAINED * failures.len() as f64;
        let known = || failures.iter().flatten();
        let explains = |scope: &Self| known().filter(|failure| scope.contains(failure)).count() as f64 >= needed;
        let longest = known().map(|failure| failure.segments.len()).max()?;
        let prefixes = (1..=longest).rev().flat_map(|length| known().filter_map(move |failure| failure.prefix(length)));
        let paths = known().cloned().chain(prefixes).map(|scope| Self { method: None, ..scope }).find(explains)?;
        let with_methods = known().map(|failure| Self { method: failure.method.clone(), ..paths.clone() });
        with_methods.chain([paths.clone()]).find(explains)
    }

    pub fn covers(&self, method: &str, path: &str) -> bool {
        self.matches(Some(method), segments(path))
    }

    pub fn contains(&self, request: &Self) -> bool {
        self.matches(request.method.as_deref(), request.segments.iter().map(String::as_str))
    }

    /// Its first `length` segments, unless it has no more than those.
    pub fn shortened_to(self, length: usize) -> Self {
        self.prefix(length).filter(|_| length < self.segments.len()).unwrap_or(self)
    }

    fn prefix(&self, length: usize) -> Option<Self> {
        Some(Self { method: self.method.clone(), segments: self.segments.get(..length)?.to_vec(), is_prefix: true })
    }

    fn matches<'a>(&self, method: Option<&str>, mut path: impl Iterator<Item = &'a str>) -> bool {
        (self.method.is_none() || self.method.as_deref() == method)
            && self.segments.iter().all(|segment| path.next() == Some(segment))
            && (self.is_prefix || path.next().is_none())
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(method) = &self.method {
            write!(out, "{method} ")?;
        }
        write!(out, "/{}{}", self.segments.join("/"), if self.is_prefix { "/..." } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn common(requests: &[&str]) -> Option<String> {
        let scope = |request: &&str| request.split_once(' ').map(|(method, path)| Scope::of_request(method, path));
        Some(Scope::common_to(&requests.iter().map(scope).collect::<Vec<_>>())?.to_string())
    }

    #[test]
    fn the_narrowest_scope_that_explains_the_failures_is_chosen() {
        assert_eq!(common(&["GET /orders/1", "GET /orders/2"]).unwrap(), "GET /orders/*");
        assert_eq!(common(&["GET /api/users/ann", "GET /api/users/bob"]).unwrap(), "GET /api/users/...");
        assert_eq!(common(&["GET /cart", "POST /cart"]).unwrap(), "/cart");
        assert_eq!(common(&["GET /a", "GET /a", "GET /stray", "GET /a", "GET /a"]).unwrap(), "GET /a");
    }

    #[test]
    fn scattered_failures_and_those_of_the_whole_server_have_no_scope() {
        assert_eq!(common(&["GET /a", "GET /b", "GET /a"]), None);
        assert_eq!(common(&["refused", "GET /a", "refused"]), None);
    }

    #[test]
    fn a_whole_path_does_not_cover_the_paths_below_it() {
        let products = Scope::of_request("GET", "/products");
        assert!(products.covers("GET", "/products") && !products.covers("GET", "/products/1"));
        assert!(!products.covers("POST", "/products") && !Scope::of_request("GET", "/").covers("GET", "/a"));
    }
}
