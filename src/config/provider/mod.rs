//! How a provider, such as the Ingress controller, gets typed routes and upstreams from the settings that users wrote.

mod template;
mod values;

pub use template::{ANNOTATIONS, AnnotationNames, OWN_ANNOTATIONS, Template, TemplateKeys};
pub use values::{cors, forward_auth};
