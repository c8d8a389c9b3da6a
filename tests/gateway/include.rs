//! A config in several files.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use crate::support::*;

const INCLUDE: &str = "include: teams/*.yaml";

fn with_teams(files: &[(&str, &str)]) -> Folder {
    let folder = Folder::new();
    std::fs::create_dir(folder.path("teams")).unwrap();
    for (name, text) in files {
        folder.write(&format!("teams/{name}"), text);
    }
    folder
}

fn route(name: &str, body: &str) -> String {
    format!("routes: {{{name}: {{prefix: /{name}, respond: {{body: {body}}}}}}}")
}

fn checked(folder: &Folder, config: &str) -> String {
    output_of(&mut folder.write("tidegate.yaml", config).command(BINARY, &["check"]))
}

#[test]
fn included_files_share_their_names_and_read_paths_from_their_own_folder() {
    let upstream = Upstream::named("shop");
    let shop = "routes: {shop: {prefix: /shop, upstream: shop, request_headers: {set: {X-Key: '${file:key}'}}}}";
    let shared = format!("x-url: &url '{upstream}'\nupstreams: {{shop: *url}}\nrate_limits: {{all: {{rate: 2/h}}}}");
    let folder = with_teams(&[("a.yaml", shop), ("b.yaml", &shared), ("empty.yaml", "# later"), ("key", "of-team")]);
    folder.write("key", "of-gateway");
    // The gateway's own file, and a file that is named twice, are read once.
    let config = "include: [teams/*.yaml, teams/a.yaml, '*.yaml']\ndefaults: {rate_limits: all}\n".to_owned();
    let gateway = folder.start(&(config + &route("own", "own")));
    assert_eq!([gateway.get("/shop").text(), gateway.get("/own").text()], ["shop", "own"]);
    assert_eq!((gateway.get("/shop").status, upstream.last().header("x-key")), (429, Some("of-team")));
    assert_eq!(gateway.status()["config"]["included"][1], "teams/b.yaml");
    let output = output_of(&mut folder.command(BINARY, &["check"]));
    assert!(
        output.contains("3 included files") && output.contains("empty.yaml: this file defines nothing"),
        "{output}"
    );
}

#[test]
fn each_mistake_is_reported_in_its_own_file() {
    let folder = with_teams(&[
        ("a.yaml", "routes:\n  a: {prefix: /a, upstream: shpo}\n  own: {prefix: /b, respond: {}}\nlisten: 80"),
        ("b.yaml", "\nroutes:\n  a: {respond: {}}\n  b: {prefix: /own, respond: {}}\nflags: 3\ninclude: c.yaml"),
        ("c.yaml", "- routes"),
    ]);
    let config = format!("{INCLUDE}\nupstreams: {{shop: 'http://a'}}\nworkers: many\n{}", route("own", "own"));
    let output = checked(&folder, &config);
    let expected = [
        "tidegate.yaml:3: workers:",
        "teams/a.yaml:2: routes.a.upstream: `shpo`: no upstream has this name; did you mean `shop`?",
        "teams/a.yaml:3: routes.own: this name is already defined at tidegate.yaml:4",
        "teams/a.yaml:4: listen: an included file cannot set this",
        "teams/b.yaml:3: routes.a: this name is already defined at teams/a.yaml:2",
        "teams/b.yaml:4: routes.b: matches the same requests as `routes.own`",
        "teams/b.yaml:5: flags: expected `name: value` entries",
        "teams/b.yaml:6: include: an included file cannot set this",
        "teams/c.yaml:1: expected sections such as `routes:`",
    ];
    assert_eq!(output.lines().count(), expected.len(), "{output}");
    assert!(output.lines().zip(expected).all(|(line, expected)| line.contains(expected)), "{output}");

    folder.write("teams/a.yaml", "routes:\n  a: [\n  b: }");
    assert!(checked(&folder, INCLUDE).contains("teams/a.yaml:3: not valid YAML"));
}

#[test]
fn what_cannot_be_included_is_named() {
    let folder = with_teams(&[]);
    for (include, message) in [
        ("teams/shop.yaml", "error: tidegate.yaml:1: include: cannot read teams/shop.yaml"),
        ("teams", "it is not a regular file"),
        ("teams/**/*.yaml", "`**` is not supported"),
        ("teams/[a.yaml", "not a valid pattern"),
        ("team/*.yaml", "warning: tidegate.yaml:1: include: no file matches this"),
    ] {
        let output = checked(&folder, &format!("include: {include}"));
        assert!(output.contains(message), "{message}: {output}");
    }
    let large = format!("#{}", " ".repeat(9 << 20));
    folder.write("teams/a.yml", &large).write("teams/b.yml", &large);
    assert!(checked(&folder, "include: teams/*.yml").contains("larger than 16 MiB together"));
    for number in 0..1_001 {
        folder.write(&format!("teams/{number}.yaml"), "");
    }
    assert!(checked(&folder, INCLUDE).contains("more than 1000 files"));
}

#[test]
fn a_file_that_is_added_changed_or_removed_is_followed_and_a_bad_one_changes_nothing() {
    let gateway = with_teams(&[]).start(INCLUDE);
    let (folder, version) = (&gateway.folder, || gateway.status()["config"]["version"].clone());
    folder.write("teams/a.yaml", route("a", "one"));
    eventually("the new file is read", || gateway.get("/a").text() == "one");
    let first_version = version();
    folder.write("teams/a.yaml", route("a", "two"));
    eventually("the change is read", || gateway.get("/a").text() == "two");
    assert_ne!(version(), first_version);

    folder.write("teams/b.yaml", route("a", "three"));
    gateway.await_log("teams/b.yaml:1: routes.a: this name is already defined");
    assert_eq!(gateway.get("/a").text(), "two");
    std::fs::remove_file(folder.path("teams/a.yaml")).unwrap();
    eventually("the removal is noticed", || gateway.get("/a").text() == "three");
    assert_eq!(gateway.metric("config_reloads_total", &[]), 4.0);
}

#[test]
fn a_kubernetes_volume_is_read_once_and_followed() {
    let folder = with_teams(&[(".#a.yaml", "an editor's lock"), ("a.yaml~", "an editor's copy")]);
    let publish = |version: &str| {
        std::fs::create_dir(folder.path(&format!("teams/..{version}"))).unwrap();
        folder.write(&format!("teams/..{version}/a.yaml"), route("a", version));
        symlink(format!("..{version}"), folder.path("teams/..next")).unwrap();
        std::fs::rename(folder.path("teams/..next"), folder.path("teams/..data")).unwrap();
    };
    publish("one");
    symlink("..data/a.yaml", folder.path("teams/a.yaml")).unwrap();
    // Not every file system takes such a name.
    _ = std::fs::write(folder.path("teams").join(OsStr::from_bytes(b"caf\xe9")), "");
    let gateway = folder.start("include: [teams/*.yaml, teams/*/*.yaml]");
    assert_eq!(gateway.get("/a").text(), "one");
    publish("two");
    eventually("the new version is read", || gateway.get("/a").text() == "two");
}
