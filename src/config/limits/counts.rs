//! A rate limit's `counts`: what it counts, if not requests.

use http::HeaderName;

use crate::config::syntax::{
    As, Deserialize, Field, JsonSchema, Plain, Schema, SchemaGenerator, Section, Switch, Syntax, schema,
};
use crate::config::values::{Size, Whole};
use crate::policy::metering::Weights;
use crate::policy::rate::MAX_COUNT;

#[derive(Clone, PartialEq)]
pub enum Counts {
    ModelTokens(Weights),
    /// `unit` bytes count as one.
    Bytes {
        unit: u64,
    },
    Reported {
        place: Report,
        reserve: u64,
    },
}

impl std::fmt::Display for Counts {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::ModelTokens(_) => write!(out, "model tokens"),
            Self::Bytes { unit: 1 } => write!(out, "bytes"),
            Self::Bytes { unit } => write!(out, "units of {unit} bytes"),
            Self::Reported { place: Report::Header(name), .. } => write!(out, "the answer's {name} header"),
            Self::Reported { place: Report::Json(path), .. } => write!(out, "{} in the answer", path.join(".")),
        }
    }
}

/// Where in its answer the upstream says what a request cost.
#[derive(Clone, PartialEq)]
pub enum Report {
    Header(HeaderName),
    /// The names on the way to a field.
    Json(Vec<String>),
}

/// `None` for `requests`.
pub(super) struct CountsSyntax;

impl Syntax for CountsSyntax {
    type Value = Option<Counts>;

    fn read(field: &Field) -> Option<Self::Value> {
        if field.is_map() {
            return field.read::<CountsKeys>().map(Some);
        }
        Some(match field.choice(&[("requests", 0), ("llm_tokens", 1), ("bytes", 2)])? {
            0 => None,
            1 => Some(Counts::ModelTokens(Weights::EQUAL)),
            _ => Some(Counts::Bytes { unit: 1 }),
        })
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        schema::or_scalar(CountsKeys::schema(generator), "`requests`, `llm_tokens` or `bytes`")
    }
}

/// # Counts
///
/// Write one of `llm_tokens`, `header`, `json` and `bytes`. The limit reserves an estimate before the request is sent,
/// and settles the real cost when the answer has ended.
#[derive(Deserialize, JsonSchema)]
pub(super) struct CountsKeys {
    /// Counts a model's tokens, with a weight for each kind.
    #[serde(with = "As::<Switch<Plain<WeightKeys>>>")]
    llm_tokens: Option<WeightKeys>,
    /// Counts the number in this header of the answer.
    #[serde(with = "As::<Option<HeaderName>>")]
    header: Option<HeaderName>,
    /// Counts the number in this field of a JSON answer, such as `extensions.cost`.
    #[serde(with = "As::<Option<String>>")]
    json: Option<String>,
    /// With `header` or `json`, what is reserved for each request. A successful answer that reports no cost is charged
    /// this much.
    #[serde(with = "As::<Whole<u64, 1, MAX_COUNT>>")]
    #[schemars(extend("default" = 1))]
    reserve: u64,
    /// Counts the bodies of the request and the answer in units of this size, such as `1kB`. Each request is rounded up.
    #[serde(with = "As::<Option<Size>>")]
    bytes: Option<u64>,
}

impl Section for CountsKeys {
    type Value = Counts;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        let (kind, written) = field.required_one_of(&["llm_tokens", "header", "json", "bytes"])?;
        let place = match kind {
            "header" => Report::Header(self.header?),
            "json" => Report::Json(self.json?.trim().split('.').map(str::to_owned).collect()),
            _ => {
                field.forbid(&["reserve"], "this needs `header` or `json`; other estimates come from the request");
                let counts = match (self.llm_tokens, self.bytes) {
                    (Some(WeightKeys { input, cached, output }), _) => {
                        Counts::ModelTokens(Weights { input, cached: cached.unwrap_or(input), output })
                    }
                    (_, Some(unit @ 1..)) => Counts::Bytes { unit },
                    _ => return written.error("expected weights for `llm_tokens`, or a size above 0 for `bytes`"),
                };
                return Some(counts);
            }
        };
        Some(Counts::Reported { place, reserve: self.reserve })
    }
}

/// # Token weights
///
/// Each token counts as its weight, and each request's sum is rounded up. Use the ratios of the model's prices.
#[derive(Deserialize, JsonSchema)]
pub(super) struct WeightKeys {
    /// The weight of an input token.
    #[serde(with = "As::<Weight>")]
    #[schemars(extend("default" = 1))]
    input: f64,
    /// The weight of an input token that the provider read from its cache. By default it is the same as `input`.
    #[serde(with = "As::<Option<Weight>>")]
    cached: Option<f64>,
    /// The weight of an output token, including those spent on reasoning.
    #[serde(with = "As::<Weight>")]
    #[schemars(extend("default" = 1))]
    output: f64,
}

struct Weight;

impl Syntax for Weight {
    type Value = f64;
    const NAME: &str = "number, 0 to 1000000";

    fn read(field: &Field) -> Option<f64> {
        field.parse(|text| {
            text.parse().ok().filter(|weight| (0.0..=1e6).contains(weight)).ok_or("expected a number from 0 to 1000000")
        })
    }
}
