//! Which routes, upstreams, limits, breakers and flags an answer lists, so that the dashboard stays light when there
//! are thousands.

use serde_json::Value;

use super::{Problem, number_in, text_in};

pub struct Selection {
    find: String,
    most: usize,
}

pub struct Selected {
    pub listed: Value,
    /// How many names contain `find`, listed or not.
    pub matches: usize,
}

impl Selection {
    pub fn read(query: &Option<String>) -> Result<Self, Problem> {
        let most = Some(number_in(query, "most")? as usize).filter(|most| *most > 0).unwrap_or(usize::MAX);
        Ok(Self { find: text_in(query, "find").unwrap_or_default().to_lowercase(), most })
    }

    pub fn most(&self) -> usize {
        self.most
    }

    /// With `most`, items that need attention come first even if their names do not match, so a search cannot hide an
    /// outage.
    pub fn of<'a, T>(
        &self,
        named: impl Iterator<Item = (&'a str, T)> + Clone,
        needs_attention: impl Fn(&T) -> bool,
        describe: impl Fn(&T) -> Value,
    ) -> Selected {
        let matching =
            named.clone().filter(|(name, _)| self.find.is_empty() || name.to_lowercase().contains(&self.find));
        let urgent = named.filter(|(_, each)| self.most < usize::MAX && needs_attention(each)).take(self.most);
        let mut listed = serde_json::Map::new();
        for (name, each) in urgent.chain(matching.clone().take(self.most)) {
            listed.entry(name).or_insert_with(|| describe(&each));
        }
        Selected { listed: listed.into(), matches: matching.count() }
    }
}
