//! The command line.

use rustix::process::Signal;

use crate::support::*;

#[test]
fn one_service_is_guarded_with_no_file() {
    let (upstream, folder) = (Upstream::named("a"), Folder::new());
    let gateway = folder.launch(folder.command(
        BINARY,
        &["run", "--upstream", &upstream.to_string(), "--rate", "25/h", "--listen", "0", "--admin", "0"],
    ));
    assert_eq!(gateway.get("/").text(), "a");
    upstream.set_status(500);
    let statuses = gateway.statuses(30, "/", &[]);
    assert_eq!([500, 503, 429].map(|status| count(&statuses, status)), [10, 14, 6]);
}

#[test]
fn the_shipped_config_guards_a_service() {
    let (upstream, folder) = (Upstream::named("a user"), Folder::new());
    let config = std::fs::read_to_string(format!("{ROOT}/config/gateway.yaml")).unwrap();
    let mut command =
        folder.write("tidegate.yaml", config.replace(":8080", ":0").replace(":9901", ":0")).command(BINARY, &["run"]);
    command.env("USER_SERVICE", upstream.to_string());
    let gateway = folder.launch(command);
    assert_eq!(gateway.get("/users/1").text(), "a user");
    drop(upstream);
    assert_eq!(gateway.get("/users/1").json()["name"], "Unknown User");
}

#[test]
fn exit_codes_tell_failure_from_wrong_usage() {
    let folder = Folder::new();
    for (arguments, code) in [
        (&["check"][..], 1),
        (&["run", "-c", "missing.yaml"], 1),
        (&["run", "--upstream", "localhost:1"], 2),
        (&["run", "--upstream", "http://localhost:1", "--rate", "fast"], 2),
        (&["run", "--rate", "1/s"], 2),
        (&["frobnicate"], 2),
    ] {
        let output = folder.tidegate(arguments);
        assert!(
            output.status.code() == Some(code) && output.stdout.is_empty() && !output.stderr.is_empty(),
            "{arguments:?}"
        );
    }
}

#[test]
fn the_demo_shows_a_limit_a_breaker_a_fallback_and_a_rollback() {
    let mut demo = Demo::start();
    demo.await_text("breaker: open");
    demo.await_text("Your turn");
    let shown = demo.shown.lock().clone();
    let (text, _) = shown.split_once("Rolled back: it failed").expect(&shown);
    let (before, after) = text.split_once("breaker: open").unwrap();
    assert!(
        before.contains("refused (429)")
            && after.contains("by fallback")
            && after.contains("breaker: closed")
            && !text.contains("failed"),
        "{text}"
    );
    stop_and_find_nothing_left(&mut demo, Signal::INT);
}

#[test]
fn the_demo_ends_with_its_terminal() {
    stop_and_find_nothing_left(&mut Demo::start(), Signal::HUP);
}

fn stop_and_find_nothing_left(demo: &mut Demo, signal: Signal) {
    let folder = demo.folder.path("");
    assert_eq!(folder.read_dir().unwrap().count(), 1);
    demo.process.signal(signal);
    assert!(demo.process.wait().success());
    assert_eq!(folder.read_dir().unwrap().count(), 0);
}
