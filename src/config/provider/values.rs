//! Reads sections that a provider has put together, with the code that reads them in the config file.

use std::rc::Rc;

use serde_json::Value;

use crate::config::Problem;
use crate::config::auth::{Forward, ForwardKeys};
use crate::config::cors::Cors;
use crate::config::provenance::{Position, Provenance};
use crate::config::scope::Scope;
use crate::config::syntax::json::to_node;
use crate::config::syntax::{Field, Reader, Syntax};

pub fn forward_auth(keys: &Value) -> Result<Box<Forward>, String> {
    read_alone::<ForwardKeys>(keys)
}

pub fn cors(keys: &Value) -> Result<Cors, String> {
    read_alone::<Cors>(keys)
}

/// For a section that names nothing else.
fn read_alone<S: Syntax>(keys: &Value) -> Result<S::Value, String> {
    let scope = Scope { is_of_provider: true, ..Scope::default() };
    let value = read::<S>(keys, Provenance::Provider { name: String::new() }, scope);
    value.map_err(|problems| problems.into_iter().next().map(|problem| problem.message).unwrap_or_default())
}

pub(super) fn read<S: Syntax>(keys: &Value, provenance: Provenance, scope: Scope) -> Result<S::Value, Vec<Problem>> {
    read_with(keys, provenance, scope, S::read)
}

pub(super) fn read_with<T>(
    keys: &Value,
    provenance: Provenance,
    scope: Scope,
    read: impl FnOnce(&Field) -> Option<T>,
) -> Result<T, Vec<Problem>> {
    let root = to_node(keys, &Position::whole(provenance)).map_err(|problem| vec![problem])?;
    let reader = Rc::new(Reader { scope, ..Reader::default() });
    let value = read(&Field::root(reader.clone(), root));
    let errors = reader.errors.take();
    value.filter(|_| errors.is_empty()).ok_or_else(|| Vec::from_iter(errors))
}
