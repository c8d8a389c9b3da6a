//! Decides how many requests an upstream works on at once, who waits, and who is shed.
//!
//! [`Gate`] is the whole interface. It is handed the time and returns decisions, so the same code runs in the gateway
//! and in the simulator. Its memory is bounded by the caps on permits, waiters and remembered endpoints.
//!
//! Requests are sorted into *classes* by how long they take (`classifier`). Each class has a limit that follows its latency
//! (`controller`) and a queue (`queue`). When a quick class is held up (`gauge`), the slower ones are capped (`throttle`).
//! Event streams are also capped at the number that the upstream produces at once (`slots`).

mod baseline;
mod class;
mod classifier;
mod controller;
mod gate;
mod gauge;
mod headroom;
mod lane;
mod patience;
mod places;
mod probe;
mod queue;
mod round;
mod settings;
mod slots;
mod throttle;

pub use gate::{Admission, Arrival, Gate, Outcome, Pass, Restraint, Turn};
pub use queue::{Priority, Ticket};
pub use settings::{Limit, Settings};
