//! A small shop behind a real gateway, with simulated shoppers and injected faults. Every number that it prints comes
//! from the responses that the shoppers got.

mod services;
mod shoppers;

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use crate::admin::DemoFaults;
use crate::base::clock;
use crate::features::release::percent;
use crate::policy::SECOND;
use crate::runtime::Gateway;
use shoppers::Shoppers;

pub struct Demo {
    folder: tempfile::TempDir,
    pub demo_faults: Arc<DemoFaults>,
}

struct Scene {
    caption: &'static str,
    seconds: u64,
    scraper: bool,
    outage: bool,
}

const SCENES: [Scene; 4] = [
    Scene { caption: "A calm day.", seconds: 2, scraper: false, outage: false },
    Scene {
        caption: "A scraper asks for 40 pages a second. Its limit is 5; other shoppers are not touched.",
        seconds: 4,
        scraper: true,
        outage: false,
    },
    Scene {
        caption: "The users service fails. Its breaker opens, and a fallback serves the profiles.",
        seconds: 6,
        scraper: false,
        outage: true,
    },
    Scene {
        caption: "The service is back. Probes get through, and the breaker closes.",
        seconds: 5,
        scraper: false,
        outage: false,
    },
];

const RELEASE_SECONDS: u64 = 3;

impl Demo {
    pub async fn start(listen: SocketAddr, admin: SocketAddr) -> anyhow::Result<Self> {
        let folder = tempfile::Builder::new().prefix("tidegate-demo-").tempdir()?;
        let demo = Self { folder, demo_faults: Arc::default() };
        let mut config =
            include_str!("shop.yaml").replace("LISTEN", &format!("\"{listen}\"")).replace("ADMIN", &admin.to_string());
        for (placeholder, service) in services::all(&demo.demo_faults) {
            config = config.replace(placeholder, &format!("http://{}", service.start().await?));
        }
        std::fs::write(demo.config_path(), config)?;
        Ok(demo)
    }

    pub fn config_path(&self) -> PathBuf {
        self.folder.path().join("tidegate.yaml")
    }

    pub async fn play(&self, gateway: &Arc<Gateway>) {
        let listeners = gateway.listeners.borrow().clone();
        let Some((address, admin)) =
            listeners.clients.first().map(|listener| listener.address).zip(listeners.admin.map(|admin| admin.address))
        else {
            return;
        };
        say(&format!(
            "Open the dashboard at http://{admin}/\n\
             Tidegate is guarding a sample shop at http://{address}. Watch for 25 seconds, then try it yourself."
        ));
        let Some(shoppers) = Shoppers::visiting(address, self.demo_faults.surge.clone()) else { return };
        for scene in &SCENES {
            say(&format!("\n{}", scene.caption));
            for left in (1..=scene.seconds).rev() {
                if scene.outage {
                    self.demo_faults.outage.start(left * SECOND);
                }
                let seen = shoppers.shop_for_a_second(scene.scraper).await;
                let breaker = gateway
                    .snapshot
                    .load()
                    .components
                    .breakers
                    .get("users")
                    .map(|breaker| breaker.state(clock::now()).name());
                say(&format!("  {seen}   breaker: {}", breaker.unwrap_or("none").replace('_', "-")));
            }
        }
        play_bad_release(gateway, &shoppers).await;
        say(&format!(
            include_str!("to_try.txt"),
            address = address,
            admin = admin,
            config = self.config_path().display()
        ));
        shoppers.keep_shopping().await;
    }
}

async fn play_bad_release(gateway: &Gateway, shoppers: &Shoppers) {
    let Some(canary) = gateway.snapshot.load().components.releases.canary("search").cloned() else { return };
    say("\nA new search service is released as a canary, and it is broken. The gateway rolls it back by itself.");
    for _ in 0..RELEASE_SECONDS {
        let searches = shoppers.search_for_a_second().await;
        say(&format!("  searches: {searches:<28} canary: {}% of the traffic", percent(canary.share())));
    }
    if let Some(fault) = canary.status(clock::now()).progress.fault {
        say(&format!("  Rolled back: {fault}."));
    }
}

/// Ignores errors, so that the demo keeps running when its output is closed.
fn say(text: &str) {
    _ = writeln!(std::io::stdout(), "{text}");
}
