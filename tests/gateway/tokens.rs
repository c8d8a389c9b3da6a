//! Keys and tiers from JSON Web Tokens.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::limits::limit_config;
use crate::support::*;

const SECRET: &str = "a-secret-of-thirty-two-bytes-or-more";

fn config(jwt: &str) -> String {
    limit_config(
        "rate: 1000/day, key: jwt:sub, tiers: {by: jwt:plan, rates: {pro: 5000/day}}",
        &format!("jwt: {{{jwt}}}"),
    )
}

fn sign(algorithm: Algorithm, kid: Option<&str>, key: &EncodingKey, claims: &Value) -> String {
    jsonwebtoken::encode(&Header { kid: kid.map(str::to_owned), ..Header::new(algorithm) }, claims, key).unwrap()
}

fn with_secret(secret: &str, claims: &Value) -> String {
    sign(Algorithm::HS256, None, &EncodingKey::from_secret(secret.as_bytes()).unwrap(), claims)
}

fn is_pro(gateway: &Gateway, token: &str) -> bool {
    gateway
        .get_with("/", &[&format!("Authorization: Bearer {token}")])
        .header("ratelimit-policy")
        .unwrap()
        .contains("q=5000")
}

#[test]
fn only_a_valid_token_earns_a_key_or_a_tier() {
    let gateway = start(&config(&format!("secret: {SECRET}, issuer: id, audience: shop, cookie: session")));
    let claims = |changes: Value| {
        let mut claims =
            json!({"sub": "ann", "plan": "pro", "iss": "id", "aud": ["shop"], "exp": get_current_timestamp() + 600});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        claims
    };
    let encoded = |value: Value| BASE64_URL_SAFE_NO_PAD.encode(value.to_string());
    let now = get_current_timestamp();
    let mut bad = vec![with_secret("another-secret-of-thirty-two-bytes", &claims(json!({}))), "a.b.c".to_owned()];
    bad.push(format!("{}.{}.", encoded(json!({"alg": "none"})), encoded(claims(json!({})))));
    for change in [
        json!({"exp": now - 2}),
        json!({"exp": "never"}),
        json!({"nbf": now + 600}),
        json!({"iss": "x"}),
        json!({"iss": null}),
        json!({"aud": "x"}),
        json!({"aud": null}),
    ] {
        bad.push(with_secret(SECRET, &claims(change)));
    }
    for token in &bad {
        assert!(!is_pro(&gateway, token), "{token}");
    }
    let remaining = |headers: &[&str]| {
        gateway.get_with("/", headers).header("ratelimit").unwrap().split(';').nth(1).unwrap().to_owned()
    };
    assert_eq!(remaining(&[]), format!("r={}", 999 - bad.len()));

    let [ann, bo] = [json!({}), json!({"sub": "bo"})].map(|change| with_secret(SECRET, &claims(change)));
    let callers = [
        format!("Authorization: bearer {ann}"),
        format!("Cookie: session={ann}"),
        format!("Authorization: Bearer {bo}"),
    ];
    assert_eq!(callers.map(|header| remaining(&[&header])), ["r=4999", "r=4998", "r=4999"]);

    let brief = with_secret(SECRET, &claims(json!({"exp": get_current_timestamp() + 3})));
    assert!(is_pro(&gateway, &brief));
    eventually("a remembered token expires too", || !is_pro(&gateway, &brief));
}

#[test]
fn a_public_key_verifies_its_own_kind_of_signature_and_is_no_secret() {
    let claims = json!({"plan": "pro"});
    type Reader = fn(&[u8]) -> jsonwebtoken::errors::Result<EncodingKey>;
    for (kind, algorithm, read) in [
        (&rcgen::PKCS_RSA_SHA256, Algorithm::RS256, EncodingKey::from_rsa_pem as Reader),
        (&rcgen::PKCS_ECDSA_P256_SHA256, Algorithm::ES256, EncodingKey::from_ec_pem),
        (&rcgen::PKCS_ED25519, Algorithm::EdDSA, EncodingKey::from_ed_pem),
    ] {
        let pair = rcgen::KeyPair::generate_for(kind).unwrap();
        let gateway = Folder::new().write("public.pem", pair.public_key_pem()).start(&config("public_key: public.pem"));
        assert!(
            is_pro(&gateway, &sign(algorithm, None, &read(pair.serialize_pem().as_bytes()).unwrap(), &claims)),
            "{algorithm:?}"
        );
        assert!(!is_pro(&gateway, &with_secret(&pair.public_key_pem(), &claims)));
    }
}

#[test]
fn a_key_set_is_followed_through_a_rotation_and_an_outage() {
    let new_key = |kid: &str| {
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let key = EncodingKey::from_ec_pem(pair.serialize_pem().as_bytes()).unwrap();
        let mut jwk = Jwk::from_encoding_key(&key, Algorithm::ES256).unwrap();
        jwk.common.key_id = Some(kid.to_owned());
        (
            json!({"keys": [{"kty": "unheard-of"}, jwk]}).to_string(),
            sign(Algorithm::ES256, Some(kid), &key, &json!({"plan": "pro"})),
        )
    };
    let ((old_set, old_token), (new_set, new_token)) = (new_key("old"), new_key("new"));
    let published = Arc::new(Mutex::new(old_set));
    let served = published.clone();
    let issuer = Upstream::answering(move |_| response(200, &[], &*served.lock()));
    let gateway = start(&config(&format!("jwks_url: '{issuer}/keys'")));
    assert!(is_pro(&gateway, &old_token));

    *published.lock() = new_set;
    assert!(is_pro(&gateway, &new_token) && !is_pro(&gateway, &old_token));
    issuer.set_status(500);
    let (before, start) = (issuer.hits() as u64, std::time::Instant::now());
    together(20, |_| (0..10).for_each(|_| assert!(!is_pro(&gateway, &old_token))));
    assert!(issuer.hits() as u64 - before <= 1 + start.elapsed().as_secs());
    gateway.await_log("cannot fetch the token keys");
    assert!(is_pro(&gateway, &new_token));
}
