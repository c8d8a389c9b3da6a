//! The demo's traffic.

use std::f64::consts::TAU;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::join_all;
use http::request::{Builder, Request};

use crate::admin::DemoFault;
use crate::base::clock;
use crate::config::upstreams::{self, Origin};
use crate::policy::SECOND;
use crate::upstream::Upstream;

/// Traffic rises and falls with this period, like a very short day, so that the forecast has a pattern to find.
const TIDE_SECONDS: f64 = 60.0;

#[derive(Clone)]
pub struct Shoppers {
    gateway: Arc<Upstream>,
    surge: DemoFault,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Answered {
    Served,
    Refused,
    ByFallback,
    Failed,
}

/// Counts of the responses in one second.
pub struct Seen {
    products: Vec<Answered>,
    profiles: Vec<Answered>,
}

impl Shoppers {
    pub fn visiting(gateway: SocketAddr, surge: DemoFault) -> Option<Self> {
        let origin = Origin::of_server(&format!("http://{gateway}")).ok()?;
        Some(Self { gateway: Upstream::own("the gateway", &upstreams::Upstream::at(origin), &[]), surge })
    }

    pub async fn shop_for_a_second(&self, with_scraper: bool) -> Seen {
        self.shop(1.0, with_scraper).await
    }

    /// Shops as usual, and searches too. Returns how the searches were answered.
    pub async fn search_for_a_second(&self) -> String {
        let (searches, _) = tokio::join!(self.spread(40, |_| Request::get("/search")), self.shop(1.0, false));
        tally(&searches)
    }

    /// Sends requests at a rate that does not drop when the shop is slow, as with real shoppers.
    pub async fn keep_shopping(&self) {
        for second in 0u64.. {
            let (shoppers, tide) = (self.clone(), 1.0 + 0.3 * (second as f64 / TIDE_SECONDS * TAU).sin());
            tokio::task::spawn_local(async move {
                tokio::join!(shoppers.shop(tide, false), shoppers.spread(10, |_| Request::get("/search")))
            });
            clock::sleep(SECOND).await;
        }
    }

    async fn shop(&self, tide: f64, with_scraper: bool) -> Seen {
        let is_surge = self.surge.is_on();
        let count = |calm: f64, surging: f64| (tide * if is_surge { surging } else { calm }).round() as u64;
        let get = |path: &str, shopper: u64| Request::get(path).header("x-shopper", format!("shopper-{shopper}"));
        let scrapes = if with_scraper || is_surge { 40 } else { 0 };
        let (mut products, scraped, profiles, ..) = tokio::join!(
            self.spread(count(10.0, 50.0), |shopper| get("/products", shopper)),
            self.spread(scrapes, |_| Request::get("/products").header("x-shopper", "scraper")),
            self.spread(count(10.0, 20.0), |shopper| get(&format!("/users/{shopper}"), shopper)),
            // Even at low tide, a surge is more than the catalog can do.
            self.spread(count(8.0, 180.0), |shopper| get("/suggestions", shopper)),
            self.spread(count(4.0, 12.0), |shopper| get("/cart", shopper)),
            self.spread(count(2.0, 4.0), |_| Request::post("/orders").header("idempotency-key", fastrand::u64(..))),
            clock::sleep(SECOND),
        );
        products.extend(scraped);
        Seen { products, profiles }
    }

    /// Sends `count` requests, evenly over a second.
    async fn spread(&self, count: u64, request: impl Fn(u64) -> Builder) -> Vec<Answered> {
        let visit = async |number| {
            clock::sleep(number * SECOND / count).await;
            match self.gateway.fetch(request(number).body(Vec::new()).unwrap_or_default(), 5 * SECOND).await {
                Ok(response) if response.headers().contains_key("tidegate-fallback") => Answered::ByFallback,
                Ok(response) if response.status().is_success() => Answered::Served,
                Ok(response) if response.status() == 429 => Answered::Refused,
                _ => Answered::Failed,
            }
        };
        join_all((0..count).map(visit)).await
    }
}

impl fmt::Display for Seen {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "products: {:<28} profiles: {:<25}", tally(&self.products), tally(&self.profiles))
    }
}

fn tally(answers: &[Answered]) -> String {
    let kinds = [
        (Answered::Served, "served"),
        (Answered::Refused, "refused (429)"),
        (Answered::ByFallback, "by fallback"),
        (Answered::Failed, "failed"),
    ];
    let counts = kinds.map(|(kind, label)| (answers.iter().filter(|answer| **answer == kind).count(), label));
    counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, label)| format!("{count} {label}"))
        .collect::<Vec<_>>()
        .join(", ")
}
