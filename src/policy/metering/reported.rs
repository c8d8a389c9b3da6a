//! A cost that the upstream reports.

use super::json::{Text, Visitor};

/// A number that is not negative, rounded up.
pub fn parse_cost(text: &[u8]) -> Option<u64> {
    let cost: f64 = str::from_utf8(text).ok()?.trim().parse().ok()?;
    (cost.is_finite() && cost >= 0.0).then_some(cost.ceil() as u64)
}

/// Adds up a field over an answer. A batch of GraphQL results has it once in each result.
pub struct ReportedField {
    names: Vec<String>,
    pub cost: Option<u64>,
}

impl ReportedField {
    /// `names` lead from the outermost object to the field.
    pub fn new(names: &[String]) -> Self {
        Self { names: names.to_vec(), cost: None }
    }
}

impl Visitor for ReportedField {
    /// Whether the key is on the way to the field.
    type Name = bool;

    fn name(&self, key: &[u8], depth: usize) -> bool {
        self.names.get(depth).is_some_and(|name| name.as_bytes() == key)
    }

    fn scalar(&mut self, path: &[bool], text: &[u8]) {
        if let Some(cost) = self.wants_string(path).then(|| parse_cost(text)).flatten() {
            self.cost = Some(self.cost.unwrap_or(0).saturating_add(cost));
        }
    }

    fn wants_string(&self, path: &[bool]) -> bool {
        path.len() == self.names.len() && !path.contains(&false)
    }

    fn string(&mut self, path: &[bool], text: &Text) {
        self.scalar(path, &text.start);
    }
}
