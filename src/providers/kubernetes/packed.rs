//! Keeps objects as JSON text, and parses one when it is asked for. That takes half the memory of their structs. They
//! have no labels and no annotations.

use std::marker::PhantomData;
use std::sync::Arc;

use foldhash::HashMap;
use kube::api::DynamicObject;

use super::index::{Index, Indexes};
use super::watch::{Change, Id, Object, id_of};

pub type Packed<K> = Indexes<Texts<K>>;

#[derive(Clone)]
pub struct Texts<K> {
    by_id: HashMap<Id, Arc<[u8]>>,
    describe: fn(Id) -> Change,
    kind: PhantomData<fn() -> K>,
}

impl<K> Texts<K> {
    pub fn new(describe: fn(Id) -> Change) -> Self {
        Self { by_id: HashMap::default(), describe, kind: PhantomData }
    }
}

impl<K: Object> Index for Texts<K> {
    type Object = DynamicObject;

    fn insert(&mut self, mut object: DynamicObject) -> Option<Change> {
        let (id, metadata) = (id_of(&object), &mut object.metadata);
        (metadata.managed_fields, metadata.annotations, metadata.labels, object.types) = (None, None, None, None);
        let text = serde_json::to_vec(&object).ok()?;
        match serde_json::from_slice::<K>(&text) {
            Ok(_) => _ = self.by_id.insert(id.clone(), text.into()),
            Err(why) => tracing::warn!("kubernetes: {} {}/{} is ignored: {why}", K::kind(&()), id.0, id.1),
        }
        Some((self.describe)(id))
    }

    fn remove(&mut self, id: &Id) -> Option<Change> {
        self.by_id.remove_entry(id).map(|(id, _)| (self.describe)(id))
    }
}

impl<K: Object> Packed<K> {
    pub fn get(&self, id: &Id) -> Option<Arc<K>> {
        parse(&self.find(|texts| texts.by_id.get(id).cloned())?)
    }

    pub fn ids(&self) -> Vec<Id> {
        self.gather(|texts| texts.by_id.keys().cloned().collect())
    }

    /// This parses every one, so keep it out of what runs at each change.
    pub fn all(&self) -> impl Iterator<Item = Arc<K>> {
        self.gather(|texts| texts.by_id.values().cloned().collect()).into_iter().filter_map(|text| parse(&text))
    }
}

fn parse<K: Object>(text: &[u8]) -> Option<Arc<K>> {
    serde_json::from_slice(text).ok().map(Arc::new)
}
