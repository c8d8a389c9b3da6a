//! The passwords and keys in Opaque Secrets. Only entries that can be credentials for the gateway are kept, so the
//! cluster's other secrets neither stay in memory nor can be named.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Secret;
use kube::Resource;
use kube::api::ObjectMeta;
use serde::Deserialize;

use super::watch::{Cluster, Id};
use crate::config::auth::CredentialFile;
use crate::config::auth::htpasswd::{self, Passwords};
use crate::config::auth::key_file::KeyTable;

/// The entry that holds an htpasswd file.
const PASSWORDS: &str = "auth";
const API_KEYS: &str = "keys.csv";
const JWT_SECRET: &str = "jwt-secret";

#[derive(Clone, Deserialize)]
#[serde(from = "Secret")]
pub struct CredentialSecret {
    metadata: ObjectMeta,
    entries: BTreeMap<String, Vec<u8>>,
}

impl From<Secret> for CredentialSecret {
    fn from(secret: Secret) -> Self {
        // An annotation may hold a copy of the data.
        let ObjectMeta { name, namespace, resource_version, uid, .. } = secret.metadata;
        let entries = secret.data.into_iter().flatten().map(|(key, value)| (key, value.0));
        let is_credential = |(key, value): &(String, Vec<u8>)| {
            [PASSWORDS, API_KEYS, JWT_SECRET].contains(&&**key) || htpasswd::looks_like_hash(value)
        };
        Self {
            metadata: ObjectMeta { name, namespace, resource_version, uid, ..ObjectMeta::default() },
            entries: entries.filter(is_credential).collect(),
        }
    }
}

impl fmt::Debug for CredentialSecret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.metadata.name.fmt(out)
    }
}

impl Resource for CredentialSecret {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        Secret::kind(&())
    }

    fn group(_: &()) -> Cow<'_, str> {
        Secret::group(&())
    }

    fn version(_: &()) -> Cow<'_, str> {
        Secret::version(&())
    }

    fn plural(_: &()) -> Cow<'_, str> {
        Secret::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// Reads Secrets, and remembers which were asked for, so that a change to any other is ignored.
#[derive(Default)]
pub struct Credentials {
    wanted: HashSet<Id>,
}

/// The rows that could be read, and the first mistake among the others.
pub type Rows<T> = (Arc<CredentialFile<T>>, Option<String>);

impl Credentials {
    pub fn clear(&mut self) {
        self.wanted.clear();
    }

    pub fn uses(&self, secret: &Id) -> bool {
        self.wanted.contains(secret)
    }

    /// From an htpasswd file in the entry `auth`.
    pub fn passwords(&mut self, secret: Id, cluster: &Cluster) -> Result<Rows<Passwords>, String> {
        Ok(CredentialFile::of_bytes(&self.entry(secret, PASSWORDS, cluster)?))
    }

    /// From a Secret in which each entry is a user's hash.
    pub fn password_map(&mut self, secret: Id, cluster: &Cluster) -> Result<Rows<Passwords>, String> {
        let line = |(user, hash): (&String, &Vec<u8>)| [user.as_bytes(), b":", hash, b"\n"].concat();
        let file: Vec<u8> = self.secret(secret, cluster)?.entries.iter().flat_map(line).collect();
        Ok(CredentialFile::of_bytes(&file))
    }

    pub fn api_keys(&mut self, secret: Id, cluster: &Cluster) -> Result<Rows<KeyTable>, String> {
        Ok(CredentialFile::of_bytes(&self.entry(secret, API_KEYS, cluster)?))
    }

    /// Without the line break that a file or `echo` ends with. It is never empty, since anyone could sign with that.
    pub fn jwt_secret(&mut self, secret: Id, cluster: &Cluster) -> Result<String, String> {
        let why = format!("the entry `{JWT_SECRET}` of the Secret {} must be UTF-8 text, and not empty", secret.1);
        let text = String::from_utf8(self.entry(secret, JWT_SECRET, cluster)?).unwrap_or_default();
        Some(text.trim().to_owned()).filter(|text| !text.is_empty()).ok_or(why)
    }

    fn entry(&mut self, secret: Id, key: &str, cluster: &Cluster) -> Result<Vec<u8>, String> {
        let name = secret.1.clone();
        let entry = self.secret(secret, cluster)?.entries.get(key).cloned();
        entry.ok_or_else(|| format!("the Secret {name} has no entry `{key}`"))
    }

    fn secret(&mut self, secret: Id, cluster: &Cluster) -> Result<Arc<CredentialSecret>, String> {
        self.wanted.insert(secret.clone());
        cluster.credentials.get(&secret).ok_or_else(|| {
            format!("this namespace has no Secret {} of type Opaque, or the gateway may not list Secrets", secret.1)
        })
    }
}
