//! How config keys are declared and read.
//!
//! A key is one field of a struct that derives `Deserialize` and `JsonSchema`:
//!
//! ```text
//! /// How long to wait for an answer.
//! #[serde(with = "As::<Duration>")]
//! #[schemars(extend("default" = "30s"))]
//! pub timeout: Micros,
//! ```
//!
//! - The doc comment is the key's text in the JSON Schema and in `docs/reference.md`.
//! - [`As`] names the [`Syntax`] of the value. `Option<S>` makes the key optional, and `Vec<S>` takes one value or a
//!   list. Any other key is required, unless it has a default.
//! - The default is written as a user would write it, and is read by the same code.
//! - `extend("x-annotation" = true)` on a key of a route or an upstream also makes it an Ingress annotation.
//!
//! A struct of keys implements [`Section`], which holds the checks that involve several of them.

mod combinators;
mod expansion;
mod field;
pub mod json;
pub mod schema;
mod secret_files;
mod section;
pub mod yaml;

pub use combinators::{Boxed, Choice, Located, Map, NeedsOne, NonEmpty, OneOf, Required, Switch};
pub use field::{Field, Reader};
pub use schemars::{JsonSchema, Schema, SchemaGenerator};
pub use secret_files::SecretFiles;
pub use section::{As, Group, Plain, Section, annotation_keys, built_in, read_group};
pub use serde::Deserialize;

/// One way of writing a value, such as a duration or a list of names.
pub trait Syntax {
    type Value;

    /// What the reference calls a single value of this kind.
    const NAME: &str = "text";
    /// Whether it is an error to leave out a key of this kind that has no default.
    const IS_REQUIRED: bool = true;
    /// Whether a key that is written with no value means something. Usually it counts as absent.
    const READS_NULL: bool = false;

    /// Reports each mistake to `field`.
    fn read(field: &Field) -> Option<Self::Value>;

    /// The value of a key that is absent and has no default.
    fn absent() -> Option<Self::Value> {
        None
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        schema::scalar(Self::NAME)
    }
}
