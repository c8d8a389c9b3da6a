//! `canary` and `canary-*`. A canary Ingress repeats the paths of another, and takes some of their requests.

use http::HeaderName;
use http::header::COOKIE;
use regex_lite::{Regex, escape};

use super::{Nginx, about};
use crate::config::routes::Condition;
use crate::providers::kubernetes::paths::bounded_regex;

pub const NAMES: [&str; 7] = [
    "canary",
    "canary-by-cookie",
    "canary-by-header",
    "canary-by-header-pattern",
    "canary-by-header-value",
    "canary-weight",
    "canary-weight-total",
];
const LEAST_TOTAL: u32 = 100;

pub struct Canary {
    /// The first that a request meets decides.
    pub choices: Vec<Choice>,
    /// Of the other requests, the canary gets `weight` in every `total`.
    pub weight: u32,
    pub total: u32,
}

pub struct Choice {
    /// The end of its route's name.
    pub name: &'static str,
    pub condition: (HeaderName, Condition),
    pub picks_canary: bool,
}

impl Nginx<'_> {
    pub fn is_canary(&self) -> bool {
        self.is_on("canary")
    }

    /// Also returns the warnings. A canary's other annotations do not count, because it takes on those of the Ingress
    /// whose paths it repeats.
    pub fn into_canary(self) -> Result<(Canary, Vec<String>), String> {
        let mut choices = self.header_choices()?;
        if let Some(cookie) = self.get("canary-by-cookie") {
            for (name, value, picks_canary) in [("cookie-always", "always", true), ("cookie-never", "never", false)] {
                let regex =
                    regex("canary-by-cookie", &format!(r"(?:^|;) *(?i:{}) *= *{value}(?:;|$)", escape(cookie)))?;
                choices.push(Choice { name, condition: (COOKIE, Condition::Regex(regex)), picks_canary });
            }
        }
        let total = self.number("canary-weight-total").unwrap_or(0).max(LEAST_TOTAL);
        let weight = self.number("canary-weight").unwrap_or(0).min(total);
        Ok((Canary { choices, weight, total }, self.warnings.into_inner()))
    }

    fn header_choices(&self) -> Result<Vec<Choice>, String> {
        let Some(header) = self.get("canary-by-header") else { return Ok(Vec::new()) };
        let header: HeaderName = header.parse().map_err(|_| about("canary-by-header", "expected a header's name"))?;
        let choice =
            |name, condition, picks_canary| Choice { name, condition: (header.clone(), condition), picks_canary };
        let equals = |value: &str| Condition::OneOf(vec![value.to_owned()]);
        Ok(match (self.get("canary-by-header-value"), self.get("canary-by-header-pattern")) {
            (Some(value), _) => vec![choice("header", equals(value), true)],
            (None, Some(pattern)) => {
                vec![choice("header", Condition::Regex(regex("canary-by-header-pattern", pattern)?), true)]
            }
            (None, None) => {
                vec![choice("header-always", equals("always"), true), choice("header-never", equals("never"), false)]
            }
        })
    }
}

fn regex(annotation: &str, text: &str) -> Result<Regex, String> {
    bounded_regex(text).build().map_err(|why| about(annotation, why))
}
