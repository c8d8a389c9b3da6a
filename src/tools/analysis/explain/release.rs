//! Splits, canaries and mirrors in words.

use crate::config::routes::Route;
use crate::config::routes::release::Mirror;
use crate::features::release::{Splitter, percent, weights};
use crate::http::routing::keys::Routed;
use crate::tools::analysis::report::length;
use crate::tools::analysis::secrets;

/// The line about a route's sides with its label, and the index of the side that the explanation goes on with.
pub fn sides(route: &Route, routed: Routed) -> (&'static str, String, usize) {
    let (names, weights): (Vec<&String>, _) = (route.main_upstreams().collect(), weights(route, None));
    let (label, mut text) = match &route.release.canary {
        Some(canary) => {
            let steps: Vec<String> =
                canary.schedule.steps.iter().map(|share| format!("{}%", percent(*share))).collect();
            let every = length(canary.schedule.every);
            (
                "canary",
                format!("{} gets {} and then all, with at least {every} at each step", names[1], steps.join(", ")),
            )
        }
        None => {
            let total: u32 = weights.iter().sum();
            let share = |(name, weight): (&&String, &u32)| {
                format!("{name} {}%", percent(f64::from(*weight) / f64::from(total)))
            };
            ("split", names.iter().zip(&weights).map(share).collect::<Vec<_>>().join(", "))
        }
    };
    if route.release.split_by.is_empty() {
        let heaviest = (0..weights.len()).rev().max_by_key(|index| weights[*index]).unwrap_or(0);
        return (label, format!("{text}; picked at random, and shown here for {}", names[heaviest]), heaviest);
    }
    let side = Splitter::new(route, None).choose(route, routed);
    let when = if route.release.canary.is_some() { " at the first step" } else { "" };
    text += &format!("; {} goes to {}{when}", secrets::caller(routed, &route.release.split_by, None), names[side]);
    (label, text, side)
}

/// `target` describes the mirror's upstream.
pub fn mirror(mirror: &Mirror, target: &str, routed: Routed) -> String {
    if mirror.takes(&routed.request.method) {
        format!("{}% of requests are copied to {target}", mirror.percent)
    } else {
        format!("a {} is not copied", routed.request.method)
    }
}
