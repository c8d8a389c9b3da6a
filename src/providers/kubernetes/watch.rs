//! A copy of the cluster's objects that the API server keeps up to date.

use std::fmt::Debug;
use std::sync::Arc;

use futures_util::stream::{LocalBoxStream, SelectAll};
use futures_util::{FutureExt, Stream, StreamExt, stream};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{Secret, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::networking::v1::Ingress;
use kube::api::ApiResource;
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::credentials::CredentialSecret;
use super::gateway_api::watch::{self as gateway_api, Resources};
use super::index::{Index, Indexes};
use super::packed::{Packed, Texts};
use super::slices::{ByService, Slices};
use crate::base::clock;
use crate::config::kubernetes::Watched;
use crate::policy::SECOND;

pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";
const OPAQUE: &str = "type=Opaque";
/// The length of one watch request. A connection that dies silently goes unnoticed for at most this long.
const WATCH_SECONDS: u32 = 60;
/// A page of a list is in memory whole, before its objects are trimmed.
const PAGE_SIZE: u32 = 100;

/// A namespace and a name.
pub type Id = (String, String);
pub type Changes = SelectAll<LocalBoxStream<'static, Change>>;

pub enum Change {
    /// Some kind of object was listed anew, so any of them may have changed.
    Listed,
    Ingresses,
    GatewayApi(gateway_api::Change),
    Service(Id),
    /// An EndpointSlice of this Service has changed.
    Endpoints(Id),
    Secret(Id),
    Failed(String),
}

pub trait Object: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static {}

impl<K> Object for K where K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static {}

/// One store for each namespace that is watched, or one for all.
pub struct Objects<K: Object>(Vec<Store<K>>);

impl<K: Object> Default for Objects<K> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

#[derive(Default)]
pub struct Cluster {
    ingress_class: Option<String>,
    pub gateway_api: Resources,
    ingresses: Objects<Ingress>,
    pub services: Packed<Service>,
    pub slices: Slices,
    pub secrets: Objects<Secret>,
    pub credentials: Objects<CredentialSecret>,
}

pub fn id_of(object: &impl Resource) -> Id {
    (object.namespace().unwrap_or_default(), object.name_any())
}

impl Cluster {
    /// The copy stays up to date only while the stream of changes is polled.
    pub fn watch(client: &Client, watched: &Watched) -> (Self, Changes) {
        let mut watches = Watches { client, namespaces: watched.namespaces.clone(), changes: SelectAll::new() };
        let mut cluster = Self { ingress_class: watched.ingress_class.clone(), ..Self::default() };
        if watched.ingress_class.is_some() {
            cluster.ingresses = watches.add(None, |_| Change::Ingresses);
        }
        cluster.credentials = watches.add(Some(OPAQUE), |secret| Change::Secret(id_of(secret)));
        if watched.secrets || watched.gateway_api.is_some() {
            cluster.secrets = watches.add(Some("type=kubernetes.io/tls"), |secret| Change::Secret(id_of(secret)));
        }
        if let Some(settings) = &watched.gateway_api {
            cluster.gateway_api = Resources::watch(&mut watches);
            // Gateways get their addresses and their pods from the gateway's own Service.
            if let Some((own, _)) = &settings.publish_service
                && !watches.namespaces.is_empty()
                && !watches.namespaces.contains(own)
            {
                watches.namespaces.push(own.clone());
            }
        }
        cluster.services = watches.add_packed(Change::Service);
        cluster.slices =
            watches.add_indexed::<EndpointSlice, _>(watches.apis(), ByService::new(watched.publish_service.clone()));
        (cluster, watches.changes)
    }

    pub fn is_listed(&self) -> bool {
        self.ingresses.is_listed()
            && self.services.is_listed()
            && self.slices.is_listed()
            && self.secrets.is_listed()
            && self.credentials.is_listed()
            && self.gateway_api.is_listed()
    }

    /// The Ingresses of the gateway's class, the oldest first.
    pub fn ingresses(&self) -> Vec<Arc<Ingress>> {
        let is_ours = |ingress: &Arc<Ingress>| {
            let class = ingress.spec.as_ref().and_then(|spec| spec.ingress_class_name.as_ref());
            class.or(ingress.annotations().get("kubernetes.io/ingress.class")) == self.ingress_class.as_ref()
        };
        let mut ingresses = self.ingresses.oldest_first();
        ingresses.retain(is_ours);
        ingresses
    }
}

impl<K: Object> Objects<K> {
    pub fn get(&self, (namespace, name): &Id) -> Option<Arc<K>> {
        self.0.iter().find_map(|store| store.get(&ObjectRef::new(name).within(namespace)))
    }

    pub fn all(&self) -> impl Iterator<Item = Arc<K>> {
        self.0.iter().flat_map(Store::state)
    }

    pub fn get_cluster_wide(&self, name: &str) -> Option<Arc<K>> {
        self.0.first()?.get(&ObjectRef::new(name))
    }

    pub fn oldest_first(&self) -> Vec<Arc<K>> {
        let mut objects: Vec<_> = self.all().collect();
        objects.sort_by_cached_key(|object| (object.creation_timestamp(), id_of(&**object)));
        objects
    }

    pub fn is_listed(&self) -> bool {
        self.0.iter().all(|store| store.wait_until_ready().now_or_never().is_some())
    }
}

pub struct Watches<'a> {
    client: &'a Client,
    /// Empty for all.
    namespaces: Vec<String>,
    changes: Changes,
}

impl Watches<'_> {
    pub fn add<K: Object<Scope = NamespaceResourceScope>>(
        &mut self,
        fields: Option<&str>,
        describe: fn(&K) -> Change,
    ) -> Objects<K> {
        self.start(self.apis(), fields, |_| {}, describe)
    }

    /// `trim` takes out what is never read, to save memory.
    pub fn add_trimmed<K: Object<Scope = NamespaceResourceScope>>(
        &mut self,
        trim: fn(&mut K),
        describe: fn(&K) -> Change,
    ) -> Objects<K> {
        self.start(self.apis(), None, trim, describe)
    }

    pub fn add_cluster_wide<K: Object>(&mut self, describe: fn(&K) -> Change) -> Objects<K> {
        self.start(vec![Api::all(self.client.clone())], None, |_| {}, describe)
    }

    /// For a kind of which there may be thousands.
    pub fn add_packed<K: Object>(&mut self, describe: fn(Id) -> Change) -> Packed<K> {
        let (client, kind) = (self.client, &ApiResource::erase::<K>(&()));
        let apis = match &self.namespaces[..] {
            [] => vec![Api::all_with(client.clone(), kind)],
            some => some.iter().map(|namespace| Api::namespaced_with(client.clone(), namespace, kind)).collect(),
        };
        self.add_indexed::<K, _>(apis, Texts::new(describe))
    }

    fn add_indexed<K: Object, I>(&mut self, apis: Vec<Api<I::Object>>, empty: I) -> Indexes<I>
    where
        I: Index<Object: Clone + Debug + DeserializeOwned + Send> + 'static,
    {
        let mut indexes = Indexes::default();
        for api in apis {
            let mut writer = indexes.add_writer(empty.clone());
            // A CRD may not be installed.
            let changes =
                empty_while_refused(watcher(api, options(None)), Some(404)).flat_map(move |event| match event {
                    Ok(event) => stream::iter(writer.apply(event)).left_stream(),
                    Err(error) => stream::once(failure::<K>(error)).flat_map(stream::iter).right_stream(),
                });
            self.changes.push(changes.boxed_local());
        }
        indexes
    }

    fn apis<K: Object<Scope = NamespaceResourceScope>>(&self) -> Vec<Api<K>> {
        match &self.namespaces[..] {
            [] => vec![Api::all(self.client.clone())],
            some => some.iter().map(|namespace| Api::namespaced(self.client.clone(), namespace)).collect(),
        }
    }

    fn start<K: Object>(
        &mut self,
        apis: Vec<Api<K>>,
        fields: Option<&str>,
        trim: fn(&mut K),
        describe: fn(&K) -> Change,
    ) -> Objects<K> {
        let tolerated = match (fields, &*K::kind(&())) {
            // A gateway that serves no basic auth need not be allowed to list Secrets.
            (Some(OPAQUE), _) => Some(403),
            // Without these two the Gateway API cannot be used at all, which is worth an error.
            (_, "GatewayClass" | "Gateway") => None,
            // A CRD may not be installed.
            _ => Some(404),
        };
        let watch = |api: Api<K>| {
            let (store, writer) = reflector::store();
            let events = watcher(api, options(fields)).modify(move |object| {
                object.meta_mut().managed_fields = None;
                trim(object);
            });
            let changes = empty_while_refused(events, tolerated)
                .reflect(writer)
                .filter_map(move |event| change_of(event, describe));
            self.changes.push(changes.boxed_local());
            store
        };
        Objects(apis.into_iter().map(watch).collect())
    }
}

fn options(fields: Option<&str>) -> watcher::Config {
    let options = watcher::Config { field_selector: fields.map(str::to_owned), ..Default::default() };
    options.timeout(WATCH_SECONDS).page_size(PAGE_SIZE)
}

/// While the API server answers a list with the status `code`, there are taken to be no objects.
fn empty_while_refused<K>(
    events: impl Stream<Item = watcher::Result<watcher::Event<K>>>,
    code: Option<u16>,
) -> impl Stream<Item = watcher::Result<watcher::Event<K>>> {
    let mut was_refused = false;
    events.filter_map(move |event| {
        let is_refused = matches!(&event, Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) if Some(status.code) == code);
        let is_repeated = is_refused && was_refused;
        was_refused = is_refused || (was_refused && matches!(event, Ok(watcher::Event::Init)));
        async move {
            if is_repeated {
                clock::sleep(10 * SECOND).await;
                return None;
            }
            Some(if is_refused { Ok(watcher::Event::InitDone) } else { event })
        }
    })
}

async fn change_of<K: Object>(event: watcher::Result<watcher::Event<K>>, describe: fn(&K) -> Change) -> Option<Change> {
    match event {
        Ok(watcher::Event::Apply(object) | watcher::Event::Delete(object)) => Some(describe(&object)),
        Ok(watcher::Event::InitDone) => Some(Change::Listed),
        Ok(watcher::Event::Init | watcher::Event::InitApply(_)) => None,
        Err(error) => failure::<K>(error).await,
    }
}

async fn failure<K: Object>(error: watcher::Error) -> Option<Change> {
    match error {
        // 410 means that the API server has compacted its history. That is normal, and the watcher lists again.
        watcher::Error::WatchError(status) if status.code == 410 => None,
        error => {
            clock::sleep(SECOND + fastrand::u64(..SECOND)).await;
            let error = anyhow::Error::new(error);
            Some(Change::Failed(format!("cannot watch {}: {}", K::plural(&()), error.root_cause())))
        }
    }
}
