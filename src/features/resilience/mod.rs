//! The stages that protect an upstream. The breakers and bulkheads themselves are in `upstream/`, because choosing a
//! server and sending to it use them too.

mod breaker;
mod concurrency;
mod retry;

pub use breaker::CircuitBreaker;
pub use concurrency::Concurrency;
pub use retry::{Retry, retry_after};
