//! Syntaxes that are built from other syntaxes: optional keys, lists, maps and choices.

use std::marker::PhantomData;

use schemars::{Schema, SchemaGenerator};

use super::yaml::Node;
use super::{Field, Syntax, schema};

/// `None` if the key is absent or has a mistake.
impl<S: Syntax> Syntax for Option<S> {
    type Value = Option<S::Value>;
    const IS_REQUIRED: bool = false;
    const READS_NULL: bool = S::READS_NULL;

    fn read(field: &Field) -> Option<Self::Value> {
        Some(S::read(field))
    }

    fn absent() -> Option<Self::Value> {
        Some(None)
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        S::schema(generator)
    }
}

/// For a large value that is mostly absent, in a section of which there may be thousands.
pub struct Boxed<S>(PhantomData<S>);

impl<S: Syntax> Syntax for Boxed<S> {
    type Value = Box<S::Value>;
    const READS_NULL: bool = S::READS_NULL;

    fn read(field: &Field) -> Option<Self::Value> {
        S::read(field).map(Box::new)
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        S::schema(generator)
    }
}

/// A required key that is read as an `Option`, so that the section's other checks still run when it has a mistake.
pub struct Required<S>(PhantomData<S>);

impl<S: Syntax> Syntax for Required<S> {
    type Value = Option<S::Value>;

    fn read(field: &Field) -> Option<Self::Value> {
        Some(S::read(field))
    }

    fn absent() -> Option<Self::Value> {
        Some(None)
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        S::schema(generator)
    }
}

/// A list, or a single value in place of a list of one. Items with mistakes are left out.
impl<S: Syntax> Syntax for Vec<S> {
    type Value = Vec<S::Value>;
    const IS_REQUIRED: bool = false;

    fn read(field: &Field) -> Option<Self::Value> {
        Some(field.items().iter().filter_map(S::read).collect())
    }

    fn absent() -> Option<Self::Value> {
        Some(Vec::new())
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        schema::list(S::schema(generator))
    }
}

/// A list that must have an item.
pub struct NonEmpty<S>(PhantomData<S>);

/// The item of a [`NonEmpty`] list.
pub trait NeedsOne: Syntax {
    /// The error for an empty list.
    const IF_EMPTY: &str;
}

impl<S: NeedsOne> Syntax for NonEmpty<S> {
    type Value = Vec<S::Value>;

    fn read(field: &Field) -> Option<Self::Value> {
        if field.items().is_empty() {
            return field.error(S::IF_EMPTY);
        }
        Vec::<S>::read(field)
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        Vec::<S>::schema(generator)
    }
}

/// A map whose keys the user chooses, in the order in which they are written. Entries with mistakes are left out.
pub struct Map<S>(PhantomData<S>);

impl<S: Syntax> Syntax for Map<S> {
    type Value = Vec<(String, S::Value)>;
    const IS_REQUIRED: bool = false;

    fn read(field: &Field) -> Option<Self::Value> {
        Some(field.entries().into_iter().filter_map(|(name, field)| Some((name, S::read(&field)?))).collect())
    }

    fn absent() -> Option<Self::Value> {
        Some(Vec::new())
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        schema::map(S::schema(generator))
    }
}

/// A value together with its field, for a later check that must point at it.
pub struct Located<S>(PhantomData<S>);

impl<S: Syntax> Syntax for Located<S> {
    type Value = (Field, S::Value);

    fn read(field: &Field) -> Option<Self::Value> {
        Some((field.clone(), S::read(field)?))
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        S::schema(generator)
    }
}

impl<S: NeedsOne> NeedsOne for Located<S> {
    const IF_EMPTY: &str = S::IF_EMPTY;
}

/// A section that may also be written as `true`, for all its defaults, or as `false`, for `None`.
pub struct Switch<S>(PhantomData<S>);

impl<S: Syntax> Syntax for Switch<S> {
    type Value = Option<S::Value>;
    const IS_REQUIRED: bool = false;

    fn read(field: &Field) -> Option<Self::Value> {
        if field.is_map() {
            return Some(S::read(field));
        }
        if field.read::<bool>() != Some(true) {
            return Some(None);
        }
        Some(S::read(&field.with_node(Node::empty(field.node.position.clone()))))
    }

    fn absent() -> Option<Self::Value> {
        Some(None)
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        schema::or_scalar(S::schema(generator), bool::NAME)
    }
}

impl Syntax for bool {
    type Value = Self;
    const NAME: &str = "boolean";

    fn read(field: &Field) -> Option<Self> {
        field.parse(|text| match &*text.to_ascii_lowercase() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err("expected true or false"),
        })
    }
}

/// A type whose values are written as one of a few words.
pub trait Choice: Copy {
    fn choices() -> Vec<(&'static str, Self)>;
}

pub struct OneOf<T>(PhantomData<T>);

impl<T: Choice> Syntax for OneOf<T> {
    type Value = T;

    fn read(field: &Field) -> Option<T> {
        field.choice(&T::choices())
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        schema::choice(T::choices().into_iter().map(|(name, _)| name).collect())
    }
}
