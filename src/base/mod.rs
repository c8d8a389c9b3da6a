//! The lowest layer: the clock, free lists, state files, resource limits and calls that differ between systems.

pub mod clock;
pub mod dates;
pub mod free_list;
pub mod os;
pub mod random;
pub mod sorted;
pub mod state;
pub mod system;
pub mod words;
