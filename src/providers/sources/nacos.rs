//! Follows one configuration in Nacos by polling it twice a second over HTTP, the only method that every version
//! offers. Servers before 3.0 have the v1 API. Servers from 3.2 have the v3 client API, which cannot wait for a change.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request, Response, StatusCode};
use serde_json::Value;

use super::Fetched;
use crate::base::clock;
use crate::config::sources::Nacos;
use crate::policy::{MILLISECOND, Micros, SECOND};
use crate::upstream::Upstream;

const NOT_FOUND_CODE: u64 = 20004;

pub struct Watch {
    config: Nacos,
    server: Arc<Upstream>,
    uses_v3: bool,
    token: Option<Token>,
    has_asked: bool,
}

struct Token {
    text: String,
    renew_at: Micros,
}

impl Watch {
    pub fn new(name: &str, config: Nacos, dns_servers: &[SocketAddr]) -> Self {
        Self {
            server: Upstream::own(name, &config.server, dns_servers),
            config,
            uses_v3: false,
            token: None,
            has_asked: false,
        }
    }

    pub async fn next(&mut self) -> Fetched {
        if std::mem::replace(&mut self.has_asked, true) {
            clock::sleep(500 * MILLISECOND).await;
        }
        let first = self.read().await;
        if matches!(first, Ok(Some(_))) {
            return first;
        }
        // The server may not have this version of the API, so try the other next time.
        self.uses_v3 = !self.uses_v3;
        let second = self.read().await;
        if matches!(second, Ok(Some(_))) {
            return second;
        }
        self.uses_v3 = !self.uses_v3;
        first
    }

    async fn read(&mut self) -> Fetched {
        self.token.take_if(|token| clock::now() >= token.renew_at);
        let had_token = self.token.is_some();
        let fetched = self.read_once().await;
        // A token can become invalid before it expires, for example when the server restarts.
        if had_token && self.token.is_none() { self.read_once().await } else { fetched }
    }

    async fn read_once(&mut self) -> Fetched {
        self.log_in().await?;
        let Nacos { data_id, group, namespace, .. } = &self.config;
        let (path, names) = if self.uses_v3 {
            ("v3/client/cs/config", ["dataId", "groupName", "namespaceId"])
        } else {
            ("v1/cs/configs", ["dataId", "group", "tenant"])
        };
        let query = form(names.into_iter().zip([&**data_id, group, namespace]));
        let response = self.call(Method::GET, &format!("{path}?{query}"), String::new()).await?;
        match response.status() {
            StatusCode::NOT_FOUND => Ok(None),
            StatusCode::OK if !self.uses_v3 => Ok(Some(response.into_body())),
            StatusCode::OK => {
                let envelope: Value = serde_json::from_slice(response.body()).unwrap_or_default();
                match (envelope["code"].as_u64(), envelope["data"]["content"].as_str()) {
                    (Some(0 | NOT_FOUND_CODE), content) => Ok(content.map(|content| content.to_owned().into())),
                    _ => Err(format!("Nacos answered with the code {}", envelope["code"])),
                }
            }
            status => {
                self.token.take_if(|_| matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN));
                Err(format!("Nacos answered {status}"))
            }
        }
    }

    async fn log_in(&mut self) -> Result<(), String> {
        let Some((username, password)) = self.config.login.as_ref().filter(|_| self.token.is_none()) else {
            return Ok(());
        };
        let path = if self.uses_v3 { "v3/auth/user/login" } else { "v1/auth/login" };
        let response = self
            .call(Method::POST, path, form([("username", &**username), ("password", &password.0)].into_iter()))
            .await?;
        let answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        let text = answer["accessToken"].as_str().ok_or(format!("the login was refused: {}", response.status()))?;
        let life = answer["tokenTtl"].as_u64().map_or(Micros::MAX, |seconds| seconds.saturating_mul(SECOND));
        self.token = Some(Token { text: text.to_owned(), renew_at: clock::now().saturating_add(life / 10 * 9) });
        Ok(())
    }

    async fn call(&self, method: Method, target: &str, body: String) -> Result<Response<Bytes>, String> {
        let mut request = Request::builder().method(method).uri(format!("{}/{target}", self.config.context_path));
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {}", token.text));
        }
        let request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(body.into_bytes());
        self.server.fetch(request.map_err(|why| why.to_string())?, 5 * SECOND).await.map_err(|cause| cause.to_string())
    }
}

fn form<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}
