//! How a provider, such as the Ingress controller, gets typed routes and upstreams from the settings that users wrote.

pub mod crd;
mod policy;
mod template;
mod values;

pub use policy::{Entry, PolicyKeys, PolicyProvider, UPSTREAM_KEYS};
pub use template::{ANNOTATIONS, AnnotationNames, OWN_ANNOTATIONS, Template, TemplateKeys};
pub use values::{cors, forward_auth};
