//! Templates, and the requests that fill them.

use std::io::BufRead;

use http::HeaderValue;
use tidegate::config::routes::Target;
use tidegate::http::routing::Router;
use tidegate::http::routing::template::Variables;

use super::{load, mutations, request_for};
use crate::support::*;

const TARGETS: [&str; 3] = [
    "/a/one/two/three?b=c&d=e",
    "/a/%2e%2e%2f%5c/x%0d%0aSet-Cookie:%20a/%3f%23%26?%23",
    "/a/é%ff@evil.test//\\x/%252e%252e/",
];

#[test]
fn a_redirect_is_refused_with_a_reason_or_makes_a_valid_header() {
    let templates =
        ["https://{id}.shop.test/new/{rest}?from={uri}#top", "{scheme}://{host}{path}?{query}", "/{id}/{*rest}"];
    let (folder, mut filled) = (Folder::new(), 0);
    for (template, target) in mutations(&templates, 4_000).zip(mutations(&TARGETS, 4_000)) {
        let route = serde_json::json!({"path": "/a/{id}/{*rest}", "redirect": template});
        let Some((config, request)) = load(&folder, &format!("routes: {{a: {route}}}"), &[]).zip(request_for(&target))
        else {
            continue;
        };
        let route = &config.routes["a"];
        let Target::Redirect(redirect) = &route.target else { panic!("{template}") };
        if Router::new(config.routes.values()).find(&request, &request.method).is_ok()
            && let Ok(location) = Variables::new(route, &request).location(redirect)
        {
            assert!(HeaderValue::try_from(&location).is_ok(), "{template} and {target}: {location}");
            assert!(!location.starts_with("//") && !location.starts_with("/\\"), "{template} and {target}: {location}");
            filled += 1;
        }
    }
    assert!(filled > 200, "{filled}");
}

#[test]
fn no_request_takes_a_template_out_of_its_host_path_parameter_or_header() {
    // It answers with the request's head, which need not be UTF-8.
    let echo = Upstream::scripted(|wire, _| {
        let mut head = Vec::new();
        while wire.0.read_until(b'\n', &mut head).is_ok_and(|length| length > 0) {
            if head.ends_with(b"\r\n\r\n") {
                wire.write(response(200, &[], std::mem::take(&mut head)));
            }
        }
    });
    let gateway = start(&format!(
        "
        routes:
          redirect: {{host: redirect, path: '/a/{{id}}/{{*rest}}', redirect: 'https://shop.test/new/{{id}}/{{rest}}?id={{id}}&from={{uri}}'}}
          rewrite:
            path: /a/{{id}}/{{*rest}}
            upstream: '{echo}'
            rewrite: /new/{{id}}/{{rest}}?id={{id}}
            request_headers: {{set: {{X-Filled: {{template: '{{id}} {{rest}} {{query}}'}}}}}}"
    ));
    let mut filled = 0;
    for target in mutations(&TARGETS, 1_500).filter(|target| request_for(target).is_some() && target.starts_with('/')) {
        let [redirected, sent] = ["Host: redirect", "Host: rewrite"].map(|host| gateway.get_with(&target, &[host]));
        assert!(redirected.status < 500 && sent.status < 500, "{target}");
        if let Some(location) = redirected.header("location") {
            let url = url::Url::parse(location).unwrap();
            assert!(url.host_str() == Some("shop.test") && url.path().starts_with("/new/"), "{target}: {location}");
            let names: Vec<_> = url.query_pairs().map(|(name, _)| name).collect();
            assert!(names == ["id", "from"] && url.fragment().is_none(), "{target}: {location}");
        }
        if sent.status == 200 {
            let line = sent.text();
            let url = url::Url::parse(&format!("http://a{}", line.split(' ').nth(1).unwrap())).unwrap();
            assert!(url.path().starts_with("/new/") && url.fragment().is_none(), "{target}: {line}");
            assert_eq!(url.query_pairs().filter(|(name, _)| name == "id").count(), 1, "{target}: {line}");
            assert!(!line.to_lowercase().contains("\nset-cookie"), "{target}: {line}");
            filled += 1;
        }
    }
    assert!(filled > 200, "{filled}");
}
