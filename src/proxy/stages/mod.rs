//! One stage to a file. A stage that its route does not use passes the request straight on.

mod breaker;
mod concurrency;
mod degrade;
mod destination;
mod enqueue;
mod fallback;
mod forward;
mod in_flight;
mod parts;
mod rate_limits;
mod retry;

pub use breaker::CircuitBreaker;
pub use concurrency::Concurrency;
pub use degrade::Degrade;
pub use destination::Destination;
pub use enqueue::Enqueue;
pub use fallback::{Backlog, Fallback, FallbackAction, Keeper, Step};
pub use forward::Forward;
pub use in_flight::InFlight;
pub use parts::{Part, Parts};
pub use rate_limits::RateLimits;
pub use retry::{Retry, retry_after};
