//! The Gateway API's resources, with only the fields that are read. The API server has validated them and filled in
//! their defaults. Enumerations stay text, so that a value from a newer version fails only its own resource.

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use kube::Resource;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

pub const GROUP: &str = "gateway.networking.k8s.io";

pub type GatewayClass = Custom<GatewayClassSpec>;
pub type Gateway = Custom<GatewaySpec>;
pub type ListenerSet = Custom<ListenerSetSpec>;
pub type ReferenceGrant = Custom<ReferenceGrantSpec>;
pub type BackendTlsPolicy = Custom<BackendTlsPolicySpec>;
/// An HTTPRoute or a GRPCRoute. They differ only in their matches.
pub type RouteResource<M> = Custom<RouteSpec<M>>;

#[derive(Clone, Debug, Deserialize)]
#[serde(bound = "S: Default + Deserialize<'de>")]
pub struct Custom<S> {
    #[serde(deserialize_with = "without_managed_fields")]
    pub metadata: ObjectMeta,
    // Older CRDs let it be left out, and one object that cannot be read would fail the whole list.
    #[serde(default)]
    pub spec: S,
    /// As JSON text, which takes a tenth of the memory of a tree.
    #[serde(default, deserialize_with = "as_text")]
    status: Box<str>,
}

fn as_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Box<str>, D::Error> {
    Ok(Box::<RawValue>::deserialize(deserializer)?.into())
}

/// An object whose values are still text. Unlike a tree, it can be read however deeply they are nested.
pub type RawFields = BTreeMap<String, Box<RawValue>>;

/// The managed fields are nested as deeply as the spec.
fn without_managed_fields<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    let mut fields = RawFields::deserialize(deserializer)?;
    fields.remove("managedFields");
    serde_json::to_string(&fields).and_then(|text| serde_json::from_str(&text)).map_err(D::Error::custom)
}

impl<S> Custom<S> {
    pub fn status(&self) -> Value {
        serde_json::from_str(&self.status).unwrap_or_default()
    }
}

/// The spec of a custom resource.
pub trait Spec {
    type Scope;
    const KIND: &str;
    const PLURAL: &str;
    const GROUP: &str = GROUP;
    const VERSION: &str = "v1";
}

impl<S: Spec> Resource for Custom<S> {
    type DynamicType = ();
    type Scope = S::Scope;

    fn kind(_: &()) -> Cow<'_, str> {
        S::KIND.into()
    }

    fn group(_: &()) -> Cow<'_, str> {
        S::GROUP.into()
    }

    fn version(_: &()) -> Cow<'_, str> {
        S::VERSION.into()
    }

    fn plural(_: &()) -> Cow<'_, str> {
        S::PLURAL.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl Spec for GatewayClassSpec {
    type Scope = ClusterResourceScope;
    const KIND: &str = "GatewayClass";
    const PLURAL: &str = "gatewayclasses";
}

impl Spec for GatewaySpec {
    type Scope = NamespaceResourceScope;
    const KIND: &str = "Gateway";
    const PLURAL: &str = "gateways";
}

impl Spec for ListenerSetSpec {
    type Scope = NamespaceResourceScope;
    const KIND: &str = "ListenerSet";
    const PLURAL: &str = "listenersets";
}

impl Spec for RouteSpec<HttpMatch> {
    type Scope = NamespaceResourceScope;
    const KIND: &str = "HTTPRoute";
    const PLURAL: &str = "httproutes";
}

impl Spec for RouteSpec<GrpcMatch> {
    type Scope = NamespaceResourceScope;
    const KIND: &str = "GRPCRoute";
    const PLURAL: &str = "grpcroutes";
}

impl Spec for ReferenceGrantSpec {
    type Scope = NamespaceResourceScope;
    const KIND: &str = "ReferenceGrant";
    const PLURAL: &str = "referencegrants";
    // Clusters with CRDs before 1.5 have no v1.
    const VERSION: &str = "v1beta1";
}

impl Spec for BackendTlsPolicySpec {
    type Scope = NamespaceResourceScope;
    const KIND: &str = "BackendTLSPolicy";
    const PLURAL: &str = "backendtlspolicies";
}

/// Declares structs whose fields are public, optional and written in camel case.
macro_rules! fields {
    ($($(#[$doc:meta])* struct $name:ident $(<$generic:ident>)? { $($(#[$attribute:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name $(<$generic: Default>)? {
            $($(#[$attribute])* pub $field: $type,)*
        }
    )*};
}

fields! {
    /// Any of the API's references to another object. Each kind of reference uses some of these fields.
    struct Reference {
        group: String,
        kind: String,
        namespace: Option<String>,
        name: String,
        section_name: Option<String>,
        port: Option<u16>,
    }

    struct GatewayClassSpec {
        controller_name: String,
        parameters_ref: Option<Reference>,
    }

    struct GatewaySpec {
        gateway_class_name: String,
        listeners: Vec<Listener>,
        addresses: Vec<Address>,
        infrastructure: Infrastructure,
        allowed_listeners: Allowed,
        tls: GatewayTls,
    }

    struct ListenerSetSpec {
        parent_ref: Reference,
        listeners: Vec<Listener>,
    }

    struct Listener {
        name: String,
        hostname: String,
        port: u16,
        protocol: String,
        tls: ListenerTls,
        allowed_routes: Allowed,
    }

    struct ListenerTls {
        certificate_refs: Vec<Reference>,
    }

    struct Allowed {
        namespaces: AllowedNamespaces,
        kinds: Vec<Reference>,
    }

    #[derive(PartialEq)]
    struct AllowedNamespaces {
        from: String,
        selector: Option<LabelSelector>,
    }

    struct Address {
        r#type: String,
        value: String,
    }

    struct Infrastructure {
        labels: BTreeMap<String, String>,
        annotations: BTreeMap<String, String>,
        parameters_ref: Option<Reference>,
    }

    struct GatewayTls {
        backend: BackendTls,
        frontend: FrontendTls,
    }

    struct BackendTls {
        client_certificate_ref: Option<Reference>,
    }

    struct FrontendTls {
        default: PortTls,
        per_port: Vec<TlsOfPort>,
    }

    struct TlsOfPort {
        port: u16,
        tls: PortTls,
    }

    struct PortTls {
        validation: Option<FrontendValidation>,
    }

    struct FrontendValidation {
        ca_certificate_refs: Vec<Reference>,
        mode: String,
    }

    struct ReferenceGrantSpec {
        from: Vec<Reference>,
        to: Vec<Reference>,
    }

    struct BackendTlsPolicySpec {
        target_refs: Vec<Reference>,
        validation: BackendValidation,
    }

    struct BackendValidation {
        ca_certificate_refs: Vec<Reference>,
        #[serde(rename = "wellKnownCACertificates")]
        well_known_ca_certificates: String,
        hostname: String,
        subject_alt_names: Vec<SubjectAltName>,
    }

    struct SubjectAltName {
        r#type: String,
        hostname: String,
        uri: String,
    }

    struct RouteSpec<M> {
        parent_refs: Box<[Reference]>,
        hostnames: Box<[String]>,
        rules: Box<[Rule<M>]>,
    }

    struct Rule<M> {
        name: Option<String>,
        matches: Box<[M]>,
        filters: Box<[Filter]>,
        backend_refs: Box<[BackendRef]>,
        timeouts: Option<Box<Timeouts>>,
        retry: Option<Box<Retry>>,
        session_persistence: Option<serde::de::IgnoredAny>,
    }

    struct HttpMatch {
        path: Option<ValueMatch>,
        headers: Box<[ValueMatch]>,
        query_params: Box<[ValueMatch]>,
        method: Option<String>,
    }

    struct GrpcMatch {
        method: MethodMatch,
        headers: Box<[ValueMatch]>,
    }

    /// On a header, a query parameter or the path. The last has no name.
    struct ValueMatch {
        r#type: String,
        name: String,
        value: String,
    }

    struct MethodMatch {
        r#type: String,
        service: String,
        method: String,
    }

    struct BackendRef {
        #[serde(flatten)]
        reference: Reference,
        weight: Option<u32>,
        filters: Box<[Filter]>,
    }

    struct Timeouts {
        request: Option<String>,
        backend_request: Option<String>,
    }

    struct Retry {
        codes: Vec<u16>,
        attempts: Option<i64>,
        backoff: Option<String>,
    }

    /// The field that `type` names is set.
    struct Filter {
        r#type: String,
        request_header_modifier: Option<Box<HeaderModifier>>,
        response_header_modifier: Option<Box<HeaderModifier>>,
        request_redirect: Option<Box<UrlChange>>,
        url_rewrite: Option<Box<UrlChange>>,
        request_mirror: Option<Box<RequestMirror>>,
        cors: Option<Box<CorsFilter>>,
    }

    struct HeaderModifier {
        set: Vec<Header>,
        add: Vec<Header>,
        remove: Vec<String>,
    }

    struct Header {
        name: String,
        value: String,
    }

    /// A redirect, or a rewrite, which has only a hostname and a path.
    struct UrlChange {
        scheme: Option<String>,
        hostname: Option<String>,
        port: Option<u16>,
        path: PathModifier,
        status_code: Option<u16>,
    }

    struct PathModifier {
        replace_full_path: Option<String>,
        replace_prefix_match: Option<String>,
    }

    struct RequestMirror {
        backend_ref: Reference,
        percent: Option<f64>,
        fraction: Option<Fraction>,
    }

    struct Fraction {
        numerator: f64,
        denominator: Option<f64>,
    }

    struct CorsFilter {
        allow_origins: Vec<String>,
        allow_credentials: bool,
        allow_methods: Vec<String>,
        allow_headers: Vec<String>,
        expose_headers: Vec<String>,
        max_age: u64,
    }
}

impl Reference {
    /// Its namespace and name, for a reference that is written in `namespace`.
    pub fn id_from(&self, namespace: &str) -> (String, String) {
        (self.namespace.as_deref().unwrap_or(namespace).to_owned(), self.name.clone())
    }

    /// Whether it names this kind of the core group, such as a Service.
    pub fn is_core(&self, kind: &str) -> bool {
        self.group.is_empty() && self.kind == kind
    }
}
