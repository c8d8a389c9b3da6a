//! Reads single sections that a provider has put together, with the code that reads them in the config file.

use std::rc::Rc;

use serde_json::Value;

use crate::config::auth::{Forward, ForwardKeys};
use crate::config::cors::Cors;
use crate::config::provenance::{Position, Provenance};
use crate::config::scope::Scope;
use crate::config::syntax::json::to_node;
use crate::config::syntax::{Field, Reader, Syntax};

pub fn forward_auth(keys: &Value) -> Result<Box<Forward>, String> {
    read::<ForwardKeys>(keys)
}

pub fn cors(keys: &Value) -> Result<Cors, String> {
    read::<Cors>(keys)
}

fn read<S: Syntax>(keys: &Value) -> Result<S::Value, String> {
    let position = Position::whole(Provenance::Provider { name: String::new() });
    let root = to_node(keys, &position).map_err(|problem| problem.message)?;
    let reader = Rc::new(Reader { scope: Scope { is_of_provider: true, ..Scope::default() }, ..Reader::default() });
    let value = Field::root(reader.clone(), root).read::<S>();
    match reader.errors.take().pop_first() {
        Some(problem) => Err(problem.message),
        None => value.ok_or_else(|| "it is not valid".to_owned()),
    }
}
