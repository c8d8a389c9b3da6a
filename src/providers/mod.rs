//! Where config comes from: the file, rule sources and Kubernetes.

pub mod endpoints;
pub mod file;
pub mod ingresses;
#[cfg(feature = "kubernetes")]
pub mod kubernetes;
pub mod sources;
