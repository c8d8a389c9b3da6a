//! `forecast`.

use super::syntax::{As, Deserialize, Field, JsonSchema, Section, Syntax};
use super::values::Duration;
use crate::policy::{HOUR, Micros, SECOND};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Forecasting {
    pub step: Micros,
    pub lead: Micros,
}

/// # Forecast
///
/// The gateway keeps four weeks of request rates for its 50 busiest routes in `state_dir`.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ForecastKeys {
    /// How much time one point of the history covers.
    #[serde(with = "As::<StepLength>")]
    #[schemars(extend("default" = "5m"))]
    step: Micros,
    /// How far to look ahead. `tidegate_forecast_requests_per_second` is the highest rate that is expected within this
    /// time. The default is three steps.
    #[serde(with = "As::<Option<Duration>>")]
    lead: Option<Micros>,
}

impl Section for ForecastKeys {
    type Value = Forecasting;

    fn validate(self, _: &Field) -> Option<Self::Value> {
        Some(Forecasting { step: self.step, lead: self.lead.unwrap_or(3 * self.step) })
    }
}

pub(super) struct StepLength;

impl Syntax for StepLength {
    type Value = Micros;
    const NAME: &str = "duration, 1s to 1h";

    fn read(field: &Field) -> Option<Self::Value> {
        match field.read::<Duration>()? {
            step @ SECOND..=HOUR => Some(step),
            _ => field.error("must be from 1s to 1h"),
        }
    }
}
