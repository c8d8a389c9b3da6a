//! Limits that count what a request really cost. An estimate is reserved before the request is sent, and the real cost
//! is settled when the answer has ended.

mod decoder;
mod estimate;
mod model_call;
mod pending;
mod reading;
mod retry_advice;
mod usage_chunk;

use estimate::estimate;
pub use estimate::{Estimate, estimate_for, reserving_charge};
pub use model_call::{ReadModelRequest, calls_model, is_declined};
pub use pending::Pending;
pub use retry_advice::AdviseAgainstLongWait;
pub use usage_chunk::HideUsageChunk;
