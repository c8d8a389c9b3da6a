//! How a provider, such as the Ingress controller, gets typed routes and upstreams from the settings that users wrote.

mod template;

pub use template::{ANNOTATIONS, AnnotationNames, OWN_ANNOTATIONS, Template, TemplateKeys};
