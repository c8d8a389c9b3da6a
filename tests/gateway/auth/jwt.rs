//! Tokens that a route requires.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use parking_lot::Mutex;
use serde_json::json;

use super::*;

struct Signer {
    id: &'static str,
    key: EncodingKey,
}

impl Signer {
    fn new(id: &'static str) -> Self {
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        Self { id, key: EncodingKey::from_ec_pem(pair.serialize_pem().as_bytes()).unwrap() }
    }

    fn key_set(&self) -> String {
        let mut jwk = Jwk::from_encoding_key(&self.key, Algorithm::ES256).unwrap();
        jwk.common.key_id = Some(self.id.to_owned());
        json!({"keys": [jwk]}).to_string()
    }

    fn publish(&self) -> Upstream {
        let key_set = self.key_set();
        Upstream::answering(move |_| response(200, &[], &key_set))
    }

    /// An `Authorization` header.
    fn bearer(&self, changes: Value) -> String {
        bearer(Algorithm::ES256, self.id, &self.key, changes)
    }
}

/// A null in `changes` takes its claim away.
fn claims(changes: Value) -> Value {
    let mut claims = json!({"sub": "ann", "iss": "id", "aud": "shop", "exp": get_current_timestamp() + 600});
    claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    claims
}

fn bearer(algorithm: Algorithm, id: &str, key: &EncodingKey, changes: Value) -> String {
    let header = Header { kid: Some(id.to_owned()), ..Header::new(algorithm) };
    format!("Authorization: Bearer {}", jsonwebtoken::encode(&header, &claims(changes), key).unwrap())
}

fn provider(issuer: &Upstream) -> String {
    format!("users: {{jwt: {{jwks_url: '{issuer}/keys', issuer: id, audience: shop}}}}")
}

#[test]
fn each_kind_of_bad_token_gets_the_same_401_and_its_own_reason() {
    let (signer, upstream) = (Signer::new("a"), Upstream::named("shop"));
    let issuer = signer.publish();
    let gateway =
        start(&format!("auth: {{{}}}\nroutes: {{all: {{upstream: '{upstream}', auth: users}}}}", provider(&issuer)));
    let good = signer.bearer(json!({}));
    assert_eq!(gateway.get_with("/", &[&good]).status, 200);
    assert_eq!(upstream.last().header("tidegate-consumer"), Some("ann"));
    assert_eq!(upstream.last().header("authorization"), good.strip_prefix("Authorization: "));

    let missing = gateway.get("/");
    assert_eq!((missing.status, missing.header("www-authenticate")), (401, Some("Bearer realm=\"users\"")));
    let encoded = |value: Value| BASE64_URL_SAFE_NO_PAD.encode(value.to_string());
    let public_as_secret = EncodingKey::from_secret(signer.key_set().as_bytes()).unwrap();
    let now = get_current_timestamp();
    for (token, reason) in [
        (signer.bearer(json!({"exp": null})), "no_expiry"),
        (signer.bearer(json!({"exp": now - 1})), "expired_token"),
        (signer.bearer(json!({"exp": "never"})), "malformed_credential"),
        (signer.bearer(json!({"nbf": now + 600})), "token_not_yet_valid"),
        (signer.bearer(json!({"iss": "id.evil"})), "wrong_issuer"),
        (signer.bearer(json!({"aud": "other", "client_id": "shop"})), "wrong_audience"),
        (Signer::new("a").bearer(json!({})), "bad_signature"),
        (Signer::new("b").bearer(json!({})), "unknown_signing_key"),
        (bearer(Algorithm::HS256, "a", &public_as_secret, json!({})), "wrong_algorithm"),
        (
            format!("Authorization: Bearer {}.{}.", encoded(json!({"alg": "none"})), encoded(claims(json!({})))),
            "malformed_credential",
        ),
        (format!("{good}\r\n{good}"), "ambiguous_credential"),
    ] {
        let before = refusals(&gateway, reason);
        assert_eq!(appearance(&gateway.get_with("/", &[&token])), appearance(&missing), "{reason}");
        assert_eq!(refusals(&gateway, reason), before + 1.0, "{reason}");
    }
    assert_eq!(upstream.hits(), 1);

    let brief = signer.bearer(json!({"exp": get_current_timestamp() + 4}));
    assert_eq!(gateway.get_with("/", &[&brief]).status, 200);
    eventually("a remembered token expires", || gateway.get_with("/", &[&brief]).status == 401);
}

#[test]
fn an_rsa_key_works_with_no_algorithm_and_with_a_padded_modulus() {
    let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    let key = EncodingKey::from_rsa_pem(pair.serialize_pem().as_bytes()).unwrap();
    let jwk = serde_json::to_value(Jwk::from_encoding_key(&key, Algorithm::RS256).unwrap()).unwrap();
    let modulus = [vec![0], BASE64_URL_SAFE_NO_PAD.decode(jwk["n"].as_str().unwrap()).unwrap()].concat();
    let padded = base64::prelude::BASE64_URL_SAFE.encode(modulus);
    let key_set =
        json!({"keys": [{"kty": "RSA", "kid": "a", "n": padded, "e": jwk["e"], "x5t": "unread"}]}).to_string();
    let issuer = Upstream::answering(move |_| response(200, &[], &key_set));
    let gateway = start(&format!("auth: {{{}}}\nroutes: {{all: {{respond: {{}}, auth: users}}}}", provider(&issuer)));
    for algorithm in [Algorithm::RS256, Algorithm::PS384] {
        assert_eq!(gateway.get_with("/", &[&bearer(algorithm, "a", &key, json!({}))]).status, 200);
    }
}

#[test]
fn require_reads_the_claims_that_real_providers_issue() {
    let signer = Signer::new("a");
    let issuer = signer.publish();
    let gateway = start(&format!(
        "auth: {{{}}}
defaults: {{auth: users}}
routes:
  scope: {{path: /scope, respond: {{}}, require: {{scope: orders.read}}}}
  keycloak: {{path: /keycloak, respond: {{}}, require: {{realm_access.roles: [admin, support], email_verified: true}}}}
  cognito: {{path: /cognito, respond: {{}}, require: {{'cognito:groups': Admins}}}}
  auth0: {{path: /auth0, respond: {{}}, require: {{'https://example.com/app.plan': pro}}}}",
        provider(&issuer)
    ));
    for (path, claims, status) in [
        ("/scope", json!({"scope": "openid orders.read"}), 200),
        ("/scope", json!({"scope": ["orders.read"], "aud": ["account", "shop"]}), 200),
        ("/scope", json!({"scope": "orders.readonly"}), 403),
        ("/scope", json!({}), 403),
        ("/keycloak", json!({"realm_access": {"roles": ["a", "support"]}, "email_verified": true}), 200),
        ("/keycloak", json!({"realm_access": {"roles": ["support"]}, "email_verified": false}), 403),
        ("/cognito", json!({"cognito:groups": ["Admins"], "aud": null, "client_id": "shop"}), 200),
        ("/cognito", json!({"cognito:groups": ["Former Admins"]}), 403),
        ("/auth0", json!({"https://example.com/app": {"plan": "pro"}}), 200),
    ] {
        assert_eq!(gateway.get_with(path, &[&signer.bearer(claims.clone())]).status, status, "{path} {claims}");
    }
}

#[test]
fn claims_pick_keys_and_tiers_and_a_subject_stays_text() {
    let (signer, upstream) = (Signer::new("a"), Upstream::named("shop"));
    let issuer = signer.publish();
    let gateway = start(&format!(
        "auth: {{{}}}
rate_limits: {{plan: {{rate: 1/day, key: 'jwt:sub', tiers: {{by: 'consumer:groups', rates: {{gold: 5/day, pro: 3/day}}}}}}}}
routes: {{all: {{upstream: '{upstream}', auth: users, rate_limits: plan}}}}",
        provider(&issuer)
    ));
    for (subject, groups, allowed, header) in [
        ("ann", json!(["staff", "pro"]), 3, "ann"),
        (" ann", json!(["pro", "gold"]), 5, "%20ann"),
        ("Zoë 100%\r\nX-Admin: 1", json!([]), 1, "Zo%C3%AB 100%25%0D%0AX-Admin: 1"),
    ] {
        assert_eq!(gateway.passes("/", &[&signer.bearer(json!({"sub": subject, "groups": groups}))]), allowed);
        assert_eq!(upstream.last().header("tidegate-consumer"), Some(header));
    }
}

#[test]
fn one_route_takes_several_issuers_and_api_keys_and_forwards_only_verified_tokens() {
    let (ours, theirs, upstream) = (Signer::new("a"), Signer::new("b"), Upstream::named("shop"));
    let (our_issuer, their_issuer) = (ours.publish(), theirs.publish());
    let gateway = Folder::new().write("keys.csv", KEYS).start(&format!(
        "auth:
  keys: {{api_keys: keys.csv}}
  {}
  partners: {{jwt: {{jwks_url: '{their_issuer}', issuer: partner, audience: shop, consumer: email}}}}
routes: {{all: {{upstream: '{upstream}', auth: [keys, users, partners]}}}}",
        provider(&our_issuer)
    ));
    let partner = theirs.bearer(json!({"iss": "partner", "email": "cy@example.com"}));
    assert_eq!(gateway.passes("/", &[&partner]), 30);
    assert_eq!(upstream.last().header("tidegate-consumer"), Some("cy@example.com"));
    assert_eq!(our_issuer.hits(), 1);
    assert_eq!(gateway.get_with("/", &[&theirs.bearer(json!({}))]).status, 401);
    assert_eq!(gateway.get("/").all("www-authenticate").len(), 3);

    for (token, is_forwarded) in [(ours.bearer(json!({})), true), (Signer::new("a").bearer(json!({})), false)] {
        assert_eq!(gateway.get_with("/", &[BO, &token]).status, 200);
        assert_eq!(upstream.last().header("tidegate-consumer"), Some("bo"));
        assert_eq!(upstream.last().header("authorization").is_some(), is_forwarded);
    }
    assert_eq!(gateway.get_with("/", &["X-Api-Key: guess", &partner]).status, 200);
    assert_eq!(upstream.last().header("x-api-key"), None);
}

#[test]
fn keys_are_followed_through_a_redirect_an_outage_a_reload_and_a_withdrawal() {
    let (old, new) = (Signer::new("old"), Signer::new("new"));
    let published = Arc::new(Mutex::new(old.key_set()));
    let served = published.clone();
    let storage = Upstream::answering(move |request| match &*request.first_line {
        "GET /v1/keys HTTP/1.1" => response(307, &["Location: current"], ""),
        "GET /v1/current HTTP/1.1" => response(200, &[], &*served.lock()),
        _ => response(404, &[], ""),
    });
    let location = format!("Location: {storage}/v1/keys");
    let issuer = Upstream::answering(move |_| response(302, &[&location], ""));
    issuer.set_status(500);
    let config = |audience: &str| {
        format!(
            "auth: {{users: {{jwt: {{jwks_url: '{issuer}', jwks_refresh: 1s, audience: {audience}}}}}}}
routes: {{all: {{respond: {{}}, auth: users}}}}"
        )
    };
    let gateway = start(&config("shop"));
    let (old_token, new_token) = (old.bearer(json!({})), new.bearer(json!({})));
    let status = |token: &str| gateway.get_with("/", &[token]).status;
    // A 401 would make clients throw their good tokens away.
    assert_eq!(status(&old_token), 503);
    issuer.set_status(200);
    eventually("the keys are fetched", || status(&old_token) == 200);

    *published.lock() = new.key_set();
    eventually("the remembered token goes with its key", || status(&old_token) == 401);
    assert_eq!(status(&new_token), 200);

    issuer.set_status(500);
    gateway.reload(&config("other"));
    assert_eq!((status(&new_token), status(&new.bearer(json!({"aud": "other"})))), (401, 200));

    *published.lock() = r#"{"keys": []}"#.to_owned();
    issuer.set_status(200);
    eventually("the last key is withdrawn", || status(&new.bearer(json!({"aud": "other"}))) == 401);
}
