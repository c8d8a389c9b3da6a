//! Works out what a request costs, from its body and from its answer. Answers are read as they stream past, in constant
//! memory.

pub mod json;
mod model_answer;
mod model_request;
mod reported;
#[cfg(test)]
mod tests;

pub use model_answer::ModelAnswer;
pub use model_request::ModelRequest;
pub use reported::{ReportedField, parse_cost};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tokens {
    /// Without those that are `cached`.
    pub input: u64,
    pub cached: u64,
    pub output: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weights {
    pub input: f64,
    pub cached: f64,
    pub output: f64,
}

impl Weights {
    pub const EQUAL: Self = Self { input: 1.0, cached: 1.0, output: 1.0 };

    pub fn cost(&self, tokens: Tokens) -> u64 {
        let sum =
            self.input * tokens.input as f64 + self.cached * tokens.cached as f64 + self.output * tokens.output as f64;
        // In binary, 30 times 0.1 is a little more than 3.
        (sum - 1e-6).ceil() as u64
    }
}

/// A moving average in which the latest of about eight samples count.
pub fn next_average(average: u64, sample: u64) -> u64 {
    ((7 * u128::from(average) + u128::from(sample)).div_ceil(8)) as u64
}
