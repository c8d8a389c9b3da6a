//! Answers "what number should I put, and whom will it hurt?" from recorded traffic, with the gateway's own router,
//! keys, limits and breakers. Nothing here opens a socket.

mod caveats;
mod event_queue;
pub mod explain;
pub mod input;
pub mod outlook;
mod progress;
pub mod replay;
pub mod report;
mod rules;
mod secrets;
mod timeline;
pub mod tune;
