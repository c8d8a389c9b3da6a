//! A real OpenID provider and a real oauth2-proxy.

use std::net::TcpStream;

use super::*;

/// The provider and its URL.
fn provider(folder: &Folder, redirect_url: &str) -> (Process, String) {
    let (script, port) = (format!("{ROOT}/tests/gateway/support/openid_provider.mjs"), free_port());
    let arguments = [&*script, &format!("{ROOT}/target/tools/node"), &port.to_string(), redirect_url];
    let process = Process::quiet(&mut folder.command(program("node"), &arguments));
    eventually("the provider starts", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    (process, format!("http://127.0.0.1:{port}"))
}

fn curl(folder: &Folder, arguments: &[&str]) -> String {
    output_of(folder.command(program("curl"), &["-sS", "-L", "-b", "cookies", "-c", "cookies"]).args(arguments))
}

#[test]
#[ignore = "needs oidc-provider: run scripts/test"]
fn an_application_calls_with_a_token_from_a_real_provider() {
    let (folder, upstream) = (Folder::new(), Upstream::named("orders"));
    let (_provider, issuer) = provider(&folder, "https://unused.example.com");
    let gateway = folder.start(&format!(
        "auth: {{apps: {{jwt: {{jwks_url: '{issuer}/jwks', issuer: '{issuer}', audience: 'urn:shop'}}}}}}
routes: {{all: {{upstream: '{upstream}', auth: apps, require: {{scope: orders.write}}}}}}"
    ));
    for (resource, scope, status) in [
        ("urn:shop", "orders.read+orders.write", 200),
        ("urn:shop", "orders.read", 403),
        ("urn:bank", "orders.write", 401),
    ] {
        let form = format!("grant_type=client_credentials&resource={resource}&scope={scope}");
        let answer = curl(&folder, &["-u", "shop:the-secret", "-d", &form, &format!("{issuer}/token")]);
        let token = serde_json::from_str::<Value>(&answer).unwrap()["access_token"].as_str().expect(&answer).to_owned();
        assert_eq!(gateway.get_with("/", &[&format!("Authorization: Bearer {token}")]).status, status);
    }
    assert_eq!(upstream.last().header("tidegate-consumer"), Some("shop"));
}

#[test]
#[ignore = "needs oauth2-proxy: run scripts/test"]
fn a_user_signs_in_through_oauth2_proxy_and_comes_back_to_the_same_page() {
    let (folder, upstream) = (Folder::new(), Upstream::named("the page"));
    let (site, proxy) = (format!("127.0.0.1:{}", free_port()), format!("127.0.0.1:{}", free_port()));
    let callback = format!("http://{site}/oauth2/callback");
    let (_provider, issuer) = provider(&folder, &callback);
    let options = format!(
        "--provider=oidc --oidc-issuer-url={issuer} --client-id=shop --client-secret=the-secret --code-challenge-method=S256 \
         --http-address={proxy} --redirect-url={callback} --whitelist-domain={site} --email-domain=* --reverse-proxy \
         --cookie-secret=thirty-two-bytes-for-the-cookies --cookie-secure=false --set-xauthrequest"
    );
    let oauth2_proxy = Process::quiet(folder.command(program("oauth2-proxy"), &[]).args(options.split_whitespace()));
    eventually("oauth2-proxy starts", || TcpStream::connect(&proxy).is_ok());
    let gateway = folder.start(&format!(
        "listen: {site}
auth:
  sso:
    forward:
      url: http://{proxy}/oauth2/auth
      headers: [X-Auth-Request-Email, X-Auth-Request-Groups]
      sign_in: /oauth2/start
routes:
  sign-in: {{prefix: /oauth2, upstream: 'http://{proxy}'}}
  app: {{upstream: '{upstream}', auth: sso, require: {{X-Auth-Request-Groups: admins}}}}"
    ));
    assert_eq!(gateway.get_with("/", &["X-Auth-Request-Email: ann@example.com"]).status, 401);

    let page = gateway.url("/reports?year=2027&by=month");
    let mut shown = curl(&folder, &["-H", "Accept: text/html", &page]);
    for form in ["prompt=login&login=ann&password=any", "prompt=consent"] {
        let action = shown.split("action=\"").nth(1).expect(&shown).split('"').next().unwrap();
        shown = curl(&folder, &["-d", form, action]);
    }
    assert_eq!(shown, "the page");
    let request = upstream.last();
    assert_eq!(request.first_line, "GET /reports?year=2027&by=month HTTP/1.1");
    assert_eq!(request.header("tidegate-consumer"), Some("ann@example.com"));

    drop(oauth2_proxy);
    assert!(curl(&folder, &[&page]).contains("\"status\":503"));
}
