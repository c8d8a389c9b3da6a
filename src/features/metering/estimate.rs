//! What is reserved for a request before it is sent.

use crate::config::limits::Counts;
use crate::features::phases::{Exchange, Role};
use crate::features::rate_limit::{Charge, Limit};
use crate::policy::metering::ModelRequest;

#[derive(Clone, Copy)]
pub struct Estimate {
    pub cost: u64,
    /// The request itself, or the config, says that it may cost this much. So it passes only if that much is left.
    pub is_bound: bool,
}

pub fn reserving_charge<'a>(limit: &'a Limit, exchange: &Exchange) -> Option<Charge<'a>> {
    let Estimate { cost, is_bound } = estimate(limit, exchange)?;
    let mut charge = limit.charge_for(exchange.routed(), cost)?;
    charge.reserve(cost, is_bound);
    Some(charge)
}

/// `None` if the limit does not count this request.
pub fn estimate(limit: &Limit, exchange: &Exchange) -> Option<Estimate> {
    let call = exchange.request.model_call.as_deref().filter(|_| !matches!(exchange.role, Role::Part));
    estimate_for(limit, exchange.route.config.cost, exchange.request_body.size(), call)
}

pub fn estimate_for(limit: &Limit, route_cost: u64, body_size: u64, call: Option<&ModelRequest>) -> Option<Estimate> {
    let (cost, is_bound) = match limit.config.counts.as_ref().filter(|_| route_cost > 0)? {
        Counts::Reported { reserve, .. } => (*reserve, true),
        Counts::Bytes { unit } => ((body_size + limit.usual_answer()).div_ceil(*unit), false),
        Counts::ModelTokens(weights) => {
            let call = call?;
            (weights.cost(call.expected_tokens(limit.usual_answer())), call.cap().is_some())
        }
    };
    Some(Estimate { cost: cost.saturating_mul(route_cost).max(1), is_bound })
}
