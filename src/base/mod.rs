//! What everything else stands on: the clock, free lists, state files and what the machine allows.

pub mod clock;
pub mod free_list;
pub mod os;
pub mod state;
pub mod system;
