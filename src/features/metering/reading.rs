//! Reads what one request cost one limit from its answer, and settles it.

use std::cell::Cell;
use std::io::{self, Write};
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use super::decoder::Decoder;
use crate::base::clock;
use crate::config::limits::{Counts, Report};
use crate::features::phases::Exchange;
use crate::features::rate_limit::{Limit, Reservation};
use crate::features::usage::Totals;
use crate::http::Response;
use crate::http::body::{Ending, Watcher};
use crate::http::content::is_event_stream;
use crate::http::request_body::RequestBody;
use crate::http::routing::masking;
use crate::policy::metering::json::{Scanner, Visitor};
use crate::policy::metering::{ModelAnswer, ModelRequest, ReportedField, Tokens, Weights, parse_cost};

pub enum Outcome<'r> {
    NotSent,
    /// The upstream may be doing the work all the same.
    Unanswered,
    Answered(&'r mut Response),
}

pub struct Bill {
    limit: Arc<Limit>,
    reservation: Option<Reservation>,
    /// The route's `cost`.
    multiple: u64,
    call: ModelRequest,
    upload: RequestBody,
    /// Its name in the usage, if the limit records that.
    caller: Option<String>,
    /// The cost for the access log.
    logged: Rc<Cell<u64>>,
}

impl Bill {
    pub fn new(limit: &Arc<Limit>, reservation: Option<Reservation>, exchange: &mut Exchange) -> Self {
        Self {
            limit: limit.clone(),
            reservation,
            multiple: exchange.route.config.cost,
            call: exchange.request.model_call.as_deref().cloned().unwrap_or_default(),
            upload: exchange.request_body.clone(),
            caller: limit.config.usage.then(|| caller_name(limit, exchange)),
            logged: exchange.settled_costs.get_or_insert_default().slot_for(&limit.name),
        }
    }

    /// Returns the cost if it is known at once. Otherwise it is settled when the answer's body ends.
    pub fn settle(self, outcome: &mut Outcome) -> Option<u64> {
        let limit = self.limit.clone();
        let Some(counts) = &limit.config.counts else {
            // A fallback may meet the same limit, and the request counts once.
            return (self.logged.get() == 0).then(|| self.charge(1));
        };
        let cost = match (counts, outcome) {
            (_, Outcome::NotSent) => 0,
            (Counts::Reported { reserve, .. }, Outcome::Unanswered) => *reserve,
            (Counts::Bytes { unit }, Outcome::Unanswered) => self.upload.received().div_ceil(*unit),
            (Counts::ModelTokens(weights), Outcome::Unanswered) => {
                // A provider stops a stream when its client leaves, but finishes a whole answer.
                let tokens = if self.call.is_streamed { self.input_only() } else { self.as_reserved() };
                return Some(self.charge_tokens(weights, tokens));
            }
            (Counts::Reported { place, reserve }, Outcome::Answered(response)) => {
                let if_missing = if response.status().as_u16() < 400 { *reserve } else { 0 };
                match place {
                    Report::Header(name) => {
                        response.headers().get(name).and_then(|cost| parse_cost(cost.as_bytes())).unwrap_or(if_missing)
                    }
                    Report::Json(names) => {
                        return scan(response, ReportedField::new(names), move |field, _| {
                            self.charge(field.and_then(|field| field.cost).unwrap_or(if_missing));
                        });
                    }
                }
            }
            (Counts::Bytes { unit }, Outcome::Answered(response)) => {
                response.body_mut().watch_as_sent(ByteCount { bill: self, unit: *unit, bytes: 0 });
                return None;
            }
            (Counts::ModelTokens(_), Outcome::Answered(response)) if response.status().as_u16() >= 300 => 0,
            (&Counts::ModelTokens(weights), Outcome::Answered(response)) => {
                let (is_stream, is_tunnel) =
                    (is_event_stream(response.headers()), response.status().is_informational());
                return scan(response, ModelAnswer::new(is_stream), move |answer, ending| {
                    let tokens = self.tokens_of(answer.filter(|_| !is_tunnel), is_stream, ending);
                    self.charge_tokens(&weights, tokens);
                });
            }
        };
        Some(self.charge(cost))
    }

    /// `answer` is `None` if it could not be read.
    fn tokens_of(&self, answer: Option<&ModelAnswer>, is_stream: bool, ending: Ending) -> Tokens {
        let Some(answer) = answer else { return self.as_reserved() };
        // A body that was too large to read may have had no stated length either.
        let unread = self.upload.received().saturating_sub(super::model_call::MAX_BODY_BYTES as u64);
        let input = if unread > 0 { ModelRequest::unread(self.upload.received()).input } else { self.call.input };
        let (tokens, is_complete) = (answer.tokens(input), matches!(ending, Ending::Complete(_)));
        if answer.has_usage() {
            if is_complete && self.call.cap().is_none() {
                self.limit.learn_answer(tokens.output / self.call.choices.max(1));
            }
            return tokens;
        }
        // The provider has done, or will do, more work than has passed here.
        let is_partly_seen = self.call.is_background || !(is_stream || is_complete);
        if is_partly_seen { Tokens { output: tokens.output.max(self.as_reserved().output), ..tokens } } else { tokens }
    }

    fn input_only(&self) -> Tokens {
        Tokens { input: self.call.input, ..Tokens::default() }
    }

    fn as_reserved(&self) -> Tokens {
        self.call.expected_tokens(self.limit.usual_answer())
    }

    fn charge_tokens(self, weights: &Weights, tokens: Tokens) -> u64 {
        self.charge_for(weights.cost(tokens), tokens)
    }

    fn charge(self, cost: u64) -> u64 {
        self.charge_for(cost, Tokens::default())
    }

    fn charge_for(self, cost: u64, tokens: Tokens) -> u64 {
        let cost = cost.saturating_mul(self.multiple);
        self.logged.update(|earlier| earlier.saturating_add(cost));
        self.limit.count_settled(cost);
        if let Some((usage, caller)) =
            self.limit.usage.as_ref().zip(self.caller).filter(|_| cost > 0 || tokens != Tokens::default())
        {
            let Tokens { input: input_tokens, cached: cached_tokens, output: output_tokens } = tokens;
            usage.add(&caller, Totals { input_tokens, cached_tokens, output_tokens, ..Totals::of_request(cost) });
        }
        if let Some(reservation) = self.reservation {
            reservation.settle(cost, clock::now());
        }
        cost
    }
}

fn caller_name(limit: &Limit, exchange: &Exchange) -> String {
    let key = &limit.config.key;
    exchange.request.consumer().map_or_else(|| masking::billed_caller(key, &exchange.key(key)), str::to_owned)
}

/// Shows `visitor` the body as it passes, and then hands it to `then`. That gets `None` if the body cannot be decoded.
fn scan<V: Visitor + 'static>(
    response: &mut Response,
    visitor: V,
    then: impl FnOnce(Option<&V>, Ending) + 'static,
) -> Option<u64> {
    let decoder = Decoder::for_message(response.headers(), Scanning(Scanner::new(visitor)));
    response.body_mut().watch(Scan { decoder, then });
    None
}

struct Scanning<V: Visitor>(Scanner<V>);

impl<V: Visitor> Write for Scanning<V> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.feed(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Scan<V: Visitor, F> {
    decoder: Option<Decoder<Scanning<V>>>,
    then: F,
}

impl<V: Visitor, F: FnOnce(Option<&V>, Ending)> Watcher for Scan<V, F> {
    fn data(&mut self, data: &Bytes) {
        self.decoder.take_if(|decoder| decoder.decode(data).is_err());
    }

    fn end(mut self: Box<Self>, ending: Ending) {
        let visitor = self.decoder.as_mut().map(|decoder| {
            let scanner = &mut decoder.output().0;
            scanner.finish();
            &scanner.visitor
        });
        (self.then)(visitor, ending);
    }
}

struct ByteCount {
    bill: Bill,
    unit: u64,
    bytes: u64,
}

impl Watcher for ByteCount {
    fn needs_bytes(&self) -> bool {
        false
    }

    fn data(&mut self, data: &Bytes) {
        self.bytes += data.len() as u64;
    }

    fn end(self: Box<Self>, _: Ending) {
        self.bill.limit.learn_answer(self.bytes);
        let both_ways = self.bytes + self.bill.upload.received();
        self.bill.charge(both_ways.div_ceil(self.unit));
    }
}
