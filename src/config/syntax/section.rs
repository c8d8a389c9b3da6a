//! Fills a serde struct from a map in the YAML tree.
//!
//! Serde stops at the first error, and gives a value no way to know its line or the names that the config defines.
//! So serde only builds the struct here. Each value is read from a [`Field`] by its [`Syntax`].

use std::any::type_name;
use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::marker::PhantomData;
use std::rc::Rc;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::Error;
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, Error as _, IntoDeserializer, MapAccess, Visitor};

use super::yaml::Node;
use super::{Field, Syntax, json, schema};
use crate::config::problem::hint;
use crate::config::provenance::{Position, Provenance};

/// A map with a fixed set of keys. Its doc comment starts with `# Title`, and is its introduction in the reference.
pub trait Section: DeserializeOwned + JsonSchema {
    type Value;

    /// The key that a value stands for when it is written in place of the map, as `3` does for `{count: 3}`.
    const SHORT_FOR: Option<&str> = None;

    /// Checks the keys against each other, and builds the value. `field` is the whole map.
    fn validate(self, field: &Field) -> Option<Self::Value>;
}

impl<T: Section> Syntax for T {
    type Value = T::Value;

    fn read(field: &Field) -> Option<T::Value> {
        read_keys::<T>(field, T::SHORT_FOR)?.validate(field)
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        schema::section(T::json_schema(generator), T::SHORT_FOR)
    }
}

/// A section that needs no checks beyond those of each key.
pub struct Plain<T>(PhantomData<T>);

impl<T: DeserializeOwned + JsonSchema> Syntax for Plain<T> {
    type Value = T;

    fn read(field: &Field) -> Option<T> {
        read_keys(field, None)
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        schema::section(T::json_schema(generator), None)
    }
}

/// For `#[serde(with = "As::<S>")]`: the field is one key, with the syntax `S`.
pub struct As<S>(PhantomData<S>);

impl<S: Syntax> As<S> {
    pub fn deserialize<'de, D: Deserializer<'de>>(_: D) -> Result<S::Value, D::Error> {
        CURRENT_KEY.take().and_then(|key| key.read::<S>()).ok_or_else(already_reported)
    }
}

impl<S: Syntax> JsonSchema for As<S> {
    fn schema_name() -> Cow<'static, str> {
        type_name::<S>().into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        // Loading a config needs only the names and defaults of keys, so it does not pay for the whole schema.
        if !generator.settings().inline_subschemas {
            return json_schema!({});
        }
        let mut schema = S::schema(generator);
        schema.insert(schema::REQUIRED.to_owned(), S::IS_REQUIRED.into());
        schema
    }
}

/// For `#[serde(with = "Group::<T>")]` with `#[schemars(flatten)]`: the field is built from several keys of the map
/// that it is in, which `T` declares. The field's own name must not be a key.
pub struct Group<T>(PhantomData<T>);

impl<T: Section> Group<T> {
    pub fn deserialize<'de, D: Deserializer<'de>>(_: D) -> Result<T::Value, D::Error> {
        CURRENT_KEY.take().and_then(|key| read_group::<T>(&key.map)).ok_or_else(already_reported)
    }
}

impl<T: Section> JsonSchema for Group<T> {
    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"properties": T::json_schema(generator).remove("properties")})
    }
}

/// Reads the keys of `T` from a map that has other keys too.
pub fn read_group<T: Section>(map: &Field) -> Option<T::Value> {
    deserialize::<T>(map, None)?.validate(map)
}

/// Reads a value that is written in the source code. Keys that it leaves out get their defaults.
pub fn built_in<S: Syntax>(value: serde_json::Value) -> S::Value {
    S::read(&Field::root(Rc::default(), built_in_node(&value))).expect("a built-in value is valid")
}

/// The keys of `T` that an Ingress may set with an annotation.
pub fn annotation_keys<T: JsonSchema>() -> Vec<String> {
    declarations::<T>().iter().filter(|key| key.is_annotation).map(|key| key.name.clone()).collect()
}

fn built_in_node(value: &serde_json::Value) -> Rc<Node> {
    json::to_node(value, &Position::whole(Provenance::File)).expect("a built-in value is not deeply nested")
}

fn already_reported<E: serde::de::Error>() -> E {
    E::custom("not a valid config value")
}

/// What the attributes of a struct's field say about its key.
struct Declaration {
    name: String,
    default: Option<Rc<Node>>,
    is_annotation: bool,
}

/// The key that serde is about to deserialize.
struct CurrentKey {
    map: Field,
    name: &'static str,
    written: Option<Field>,
    default: Option<Rc<Node>>,
}

thread_local! {
    static DECLARATIONS: RefCell<HashMap<&'static str, Rc<[Declaration]>>> = RefCell::default();
    /// Serde cannot pass an argument to a field's deserializer. `Keys` sets this, and `As` or `Group` takes it at once.
    static CURRENT_KEY: RefCell<Option<CurrentKey>> = const { RefCell::new(None) };
}

fn declarations<T: JsonSchema>() -> Rc<[Declaration]> {
    let from_schema = || {
        let schema = T::json_schema(&mut SchemaGenerator::default()).to_value();
        let declaration = |(name, key): (&String, &serde_json::Value)| Declaration {
            name: name.clone(),
            default: key.get("default").map(built_in_node),
            is_annotation: key[schema::ANNOTATION] == true,
        };
        schema::keys_of(&schema).map(declaration).collect()
    };
    DECLARATIONS.with_borrow_mut(|known| known.entry(type_name::<T>()).or_insert_with(from_schema).clone())
}

impl CurrentKey {
    fn read<S: Syntax>(self) -> Option<S::Value> {
        let default = self.default.map(|node| self.map.with_node(node));
        match (self.written.filter(|field| S::READS_NULL || !field.node.is_null()), default) {
            // After a mistake the default stands in, so that the rest of the section is still checked.
            (Some(written), default) => S::read(&written).or_else(|| S::read(&default?)),
            (None, Some(default)) => S::read(&default),
            (None, None) => {
                if S::IS_REQUIRED {
                    self.map.report_missing(self.name);
                }
                S::absent()
            }
        }
    }
}

fn read_keys<T: DeserializeOwned + JsonSchema>(field: &Field, short_for: Option<&'static str>) -> Option<T> {
    if short_for.is_some() && !field.is_map() && !field.node.is_null() {
        return deserialize(field, short_for);
    }
    field.expect_map()?;
    let declared = declarations::<T>();
    let names: Vec<&str> = declared.iter().map(|key| key.name.as_str()).collect();
    for entry in field.node.entries() {
        // Top-level keys that start with `x-` are a place for anchors.
        let is_extension = field.path().is_empty() && entry.key.starts_with("x-");
        if !is_extension && !names.contains(&&*entry.key) {
            field.value_of(entry).report(format_args!("unknown key; {}", hint(&entry.key, &names)));
        }
    }
    deserialize(field, None)
}

fn deserialize<T: DeserializeOwned + JsonSchema>(map: &Field, short_for: Option<&'static str>) -> Option<T> {
    let mut keys = Keys { map, short_for, declared: declarations::<T>(), names: &[], next: 0 };
    let section = T::deserialize(&mut keys).ok();
    // Serde has stopped at a key that has no usable value. Go on from there, to report the mistakes in the others.
    while keys.next < keys.names.len() {
        _ = T::deserialize(&mut keys);
    }
    section
}

/// Offers serde every field of a struct in turn, whether or not its key is written.
struct Keys<'a> {
    map: &'a Field,
    /// Set when `map` is not a map but the value of this key.
    short_for: Option<&'static str>,
    declared: Rc<[Declaration]>,
    names: &'static [&'static str],
    next: usize,
}

impl<'de> Deserializer<'de> for &mut Keys<'_> {
    type Error = Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.names = names;
        visitor.visit_map(self)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("a section must be a struct"))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de> MapAccess<'de> for Keys<'_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        self.names.get(self.next).map(|name| seed.deserialize(name.into_deserializer())).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let name = self.names[self.next];
        self.next += 1;
        let written = if self.short_for == Some(name) {
            Some(self.map.clone())
        } else {
            self.map.node.entry(name).map(|entry| self.map.value_of(entry))
        };
        let default = self.declared.iter().find(|key| key.name == name).and_then(|key| key.default.clone());
        CURRENT_KEY.set(Some(CurrentKey { map: self.map.clone(), name, written, default }));
        let value = seed.deserialize(().into_deserializer());
        // Otherwise the key would be accepted and its value ignored.
        assert!(CURRENT_KEY.take().is_none(), "the field `{name}` needs #[serde(with = \"As::<…>\")]");
        value
    }
}
