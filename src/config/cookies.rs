//! A route's `response_cookies`.

use super::syntax::{As, Deserialize, Field, JsonSchema, Plain, Syntax};

/// # Cookie edits
///
/// These apply to each `Set-Cookie` of a response. Of several replacements, the first that fits is used.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct CookieEdits {
    /// Replaces the start of a cookie's `Path`. This is like `proxy_cookie_path` in nginx.
    #[serde(with = "As::<Vec<Plain<Replacement>>>")]
    pub path: Vec<Replacement>,
    /// Replaces a cookie's `Domain`, whatever its letter case and with or without a leading dot. This is like
    /// `proxy_cookie_domain` in nginx.
    #[serde(with = "As::<Vec<Plain<Replacement>>>")]
    pub domain: Vec<Replacement>,
    /// Attributes that every cookie gets, such as `[Secure, HttpOnly, SameSite=Lax]`. Each replaces any attribute of
    /// the same name.
    #[serde(with = "As::<Vec<Attribute>>")]
    pub attributes: Vec<String>,
}

/// # Cookie replacement
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct Replacement {
    /// The upstream's text.
    #[serde(with = "As::<Attribute>")]
    pub from: String,
    /// What the client gets instead.
    #[serde(with = "As::<Attribute>")]
    pub to: String,
}

struct Attribute;

impl Syntax for Attribute {
    type Value = String;
    const NAME: &str = "text";

    fn read(field: &Field) -> Option<String> {
        field.parse(|text| {
            if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b';') {
                return Err("expected ASCII text without spaces or semicolons");
            }
            Ok(text.to_owned())
        })
    }
}
