//! Follows `rules_from`. New rules are applied as a reload and kept in `state_dir`; a source that is down, empty or
//! invalid changes nothing.

mod consul;
mod nacos;

use std::sync::Arc;

use crate::base::{clock, state};
use crate::config::files::{MAX_FILE_BYTES, text_of};
use crate::config::sources::{Place, RuleSource};
use crate::config::{Config, Layer};
use crate::policy::SECOND;
use crate::runtime::{Gateway, Origin};
use crate::telemetry::events::{self, Kind};
use crate::telemetry::metrics::METRICS;

const FILE: &str = "rules.json";
const FORMAT: u32 = 1;
/// The most warnings to put in an event. The log has all of them.
const WARNINGS_IN_EVENT: usize = 5;

/// `None` if the source has no such key.
type Fetched = Result<Option<bytes::Bytes>, String>;

enum Watch {
    Consul(consul::Watch),
    Nacos(Box<nacos::Watch>),
}

pub(crate) fn load_kept(config: &Config) -> anyhow::Result<Vec<Layer>> {
    if config.rules_from.is_empty() { Ok(Vec::new()) } else { state::load(&config.state_dir.join(FILE), FORMAT) }
}

pub(crate) async fn follow(gateway: Arc<Gateway>, RuleSource { name, format, place }: RuleSource) {
    let dns_servers = gateway.snapshot.load().config.dns_servers.clone();
    let mut watch = match place {
        Place::Consul { agent, key } => Watch::Consul(consul::Watch::new(&name, &agent, &key, &dns_servers)),
        Place::Nacos(nacos) => Watch::Nacos(Box::new(nacos::Watch::new(&name, nacos, &dns_servers))),
    };
    // The last rules that were refused, and the config's version at that time. They are tried again when either
    // changes.
    let mut refused = None;
    loop {
        let is_troubled = gateway.source_errors.lock().contains_key(&name);
        let fetched = match &mut watch {
            Watch::Consul(watch) => watch.next(is_troubled).await,
            Watch::Nacos(watch) => watch.next().await,
        };
        let result = match fetched
            .map(|bytes| bytes.map(|bytes| text_of(&bytes).into_owned()).filter(|text| !text.trim().is_empty()))
        {
            Err(why) => Err(format!("cannot fetch it: {why}")),
            Ok(None) => Err("it is empty or does not exist".to_owned()),
            Ok(Some(text)) if text.len() as u64 > MAX_FILE_BYTES => {
                Err(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20))
            }
            Ok(Some(text)) => {
                let offer = (Layer { name: name.clone(), format, text }, gateway.snapshot.load().version.clone());
                match refused.take().filter(|(earlier, _)| *earlier == offer) {
                    Some((_, why)) => Err(why),
                    None => gateway.apply_layer(offer.0.clone()).await,
                }
                .inspect_err(|why| refused = Some((offer, why.clone())))
            }
        };
        let has_failed = result.is_err();
        gateway.note_source(&name, result);
        if has_failed {
            clock::sleep(SECOND / 2).await;
        }
    }
}

impl Gateway {
    async fn apply_layer(&self, layer: Layer) -> Result<(), String> {
        let _changing = self.changing.lock().await;
        let old = self.snapshot.load().loaded.clone();
        if old.layers.contains(&layer) {
            return Ok(());
        }
        let name = layer.name.clone();
        let layers = old.layers.into_iter().filter(|other| other.name != name).chain([layer]).collect();
        let (errors, _) = self.load(Origin::Text(old.source), layers).await;
        METRICS.reloads.with_label_values(&[if errors.is_empty() { "success" } else { "failure" }]).inc();
        if !errors.is_empty() {
            return Err(errors.join("; "));
        }
        let new = self.snapshot.load_full();
        let own_warnings = new.loaded.warnings.lines().filter(|line| line.starts_with(&format!("{name}:")));
        let warnings: String = own_warnings.take(WARNINGS_IN_EVENT).map(|line| format!("; {line}")).collect();
        let message = format!("config reloaded ({name} changed): version {}{warnings}", new.version);
        events::notice(Kind::Config, "config", message);
        if let Err(why) = state::save(new.config.state_dir.join(FILE), FORMAT, &new.loaded.layers).await {
            events::trouble(
                Kind::RuleSource,
                &name,
                format!("the rules from {name} cannot be kept in `state_dir`: {why}"),
            );
        }
        Ok(())
    }

    pub(crate) fn note_source(&self, name: &str, result: Result<(), String>) {
        let mut errors = self.source_errors.lock();
        match result {
            Ok(()) if errors.remove(name).is_some() => {
                events::notice(Kind::RuleSource, name, format!("rule source {name} is good again"))
            }
            Err(why) if errors.insert(name.to_owned(), why.clone()).as_ref() != Some(&why) => {
                events::trouble(
                    Kind::RuleSource,
                    name,
                    format!("rule source {name} is not used; its last good rules stay in force: {why}"),
                );
            }
            _ => {}
        }
    }
}
