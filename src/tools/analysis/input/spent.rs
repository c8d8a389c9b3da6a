//! What a log says that a request used, for the limits that have `counts`.

use crate::config::limits::Counts;
use crate::policy::metering::Tokens;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Measure {
    /// In the limit's own unit, whatever it counts.
    Cost,
    Tokens,
    InputTokens,
    /// These are a part of the input tokens, as OpenAI reports them.
    CachedTokens,
    OutputTokens,
    BytesSent,
    BytesReceived,
}

/// The titles of CSV columns and the names of JSON fields, in simplified form.
pub const TITLES: [(Measure, &[&str]); 7] = [
    (Measure::Cost, &["cost"]),
    (Measure::Tokens, &["tokens", "totaltokens", "usagetotaltokens"]),
    (Measure::InputTokens, &["inputtokens", "prompttokens", "contexttokens", "usageprompttokens", "usageinputtokens"]),
    (Measure::CachedTokens, &["cachedtokens"]),
    (
        Measure::OutputTokens,
        &["outputtokens", "completiontokens", "generatedtokens", "usagecompletiontokens", "usageoutputtokens"],
    ),
    (Measure::BytesSent, &["bodybytessent", "bytessent", "bytes", "size", "downstreamcontentsize"]),
    (Measure::BytesReceived, &["bytesreceived", "bytesread", "requestcontentsize"]),
];

#[derive(Default)]
pub struct Spent {
    amounts: [Option<u64>; TITLES.len()],
    /// The costs in Tidegate's own log, by position in [`Wanted::limits`](super::Wanted::limits).
    pub settled: Vec<(usize, u64)>,
}

impl Spent {
    /// A fraction is rounded up, as the gateway does. Anything but a number is ignored.
    pub fn set(&mut self, measure: Measure, text: &[u8]) {
        if let Ok(Some(amount @ 0.0..)) = super::number::parse(text) {
            self.amounts[measure as usize] = Some(amount.ceil() as u64);
        }
    }

    /// Takes over whatever `other` has and this lacks.
    pub fn fill_from(&mut self, other: &Self) {
        for (own, other) in self.amounts.iter_mut().zip(other.amounts) {
            *own = own.or(other);
        }
        for (limit, cost) in &other.settled {
            if self.settled_by(*limit).is_none() {
                self.settled.push((*limit, *cost));
            }
        }
    }

    pub fn settled_by(&self, limit: usize) -> Option<u64> {
        self.settled.iter().find(|(other, _)| *other == limit).map(|(_, cost)| *cost)
    }

    /// What a limit with `counts` makes of the amounts.
    pub fn cost_under(&self, counts: &Counts) -> Option<u64> {
        let get = |measure: Measure| self.amounts[measure as usize];
        let measured = match counts {
            Counts::ModelTokens(weights) => match (get(Measure::InputTokens), get(Measure::OutputTokens)) {
                (None, None) => get(Measure::Tokens).map(|input| weights.cost(Tokens { input, ..Tokens::default() })),
                (input, output) => {
                    let (input, output) = (input.unwrap_or(0), output.unwrap_or(0));
                    let cached = get(Measure::CachedTokens).unwrap_or(0).min(input);
                    Some(weights.cost(Tokens { input: input - cached, cached, output }))
                }
            },
            Counts::Bytes { unit } => get(Measure::BytesSent)
                .map(|sent| sent.saturating_add(get(Measure::BytesReceived).unwrap_or(0)).div_ceil(*unit)),
            Counts::Reported { .. } => None,
        };
        measured.or(get(Measure::Cost))
    }
}
