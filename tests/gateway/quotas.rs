//! Long limits that count in memory keep their counters through a restart.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use rustix::process::Signal;

use crate::limits::{limit_config, limited_by};
use crate::support::*;

const ANN: &str = "User: ann";
/// A window this long does not end during a test.
const PER_USER: &str = "rate: 20/365d, key: header:User";

pub fn stop(mut gateway: Gateway) -> Folder {
    gateway.signal(Signal::TERM);
    assert!(gateway.process.wait().success());
    gateway.folder.clone()
}

fn restart(gateway: Gateway, limit: &str) -> Gateway {
    stop(gateway).start(&limit_config(limit, ""))
}

fn saved_files(folder: &Folder) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder.path("tidegate-state/quotas")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

fn saved_bytes(folder: &Folder) -> u64 {
    saved_files(folder).iter().map(|file| file.metadata().map_or(0, |file| file.len())).sum()
}

#[test]
fn a_clean_stop_loses_nothing_under_any_algorithm() {
    for algorithm in ["token_bucket", "fixed_window", "sliding_window"] {
        let limit =
            format!("{PER_USER}, algorithm: {algorithm}, tiers: {{by: 'header:Plan', rates: {{pro: 25/365d}}}}");
        let gateway = limited_by(&limit, "");
        gateway.statuses(7, "/", &[ANN]);
        gateway.statuses(3, "/", &[ANN, "Plan: pro"]);
        let gateway = restart(restart(gateway, &limit), &limit);
        let left = [&[ANN][..], &[ANN, "Plan: pro"], &["User: bob"]].map(|headers| gateway.passes("/", headers));
        assert_eq!(left, [13, 22, 20], "{algorithm}");
    }
}

#[test]
fn a_killed_gateway_has_saved_its_counts_and_its_resets() {
    let mut gateway = limited_by(PER_USER, "");
    gateway.get_with("/", &["User: bob"]);
    let folder = stop(gateway);
    gateway = folder.start(&limit_config(PER_USER, ""));
    assert_eq!(gateway.admin("DELETE /api/rate_limits/main/counter?key=bob", "").status, 200);
    gateway.statuses(7, "/", &[ANN]);
    // The next save may have begun before the last request, but the one after it cannot have.
    let saves = || gateway.metric("quota_saves_total", &["result=success"]);
    let before = saves();
    eventually("it saves twice", || saves() >= before + 2.0);
    gateway.process.kill();
    let gateway = folder.start(&limit_config(PER_USER, ""));
    assert_eq!([gateway.passes("/", &[ANN]), gateway.passes("/", &["User: bob"])], [13, 20]);
    assert!(!gateway.log().contains("damaged"));
}

#[test]
fn usage_carries_over_to_a_new_rate_or_algorithm_but_not_to_a_new_key() {
    let gateway = limited_by(PER_USER, "");
    gateway.statuses(7, "/", &[ANN]);
    let gateway = restart(gateway, "rate: 10/week, algorithm: sliding_window, key: header:User");
    assert_eq!(gateway.passes("/", &[ANN]), 3);
    let gateway = restart(gateway, "rate: 12/day, algorithm: token_bucket, key: header:User");
    assert_eq!(gateway.passes("/", &[ANN]), 2);
    let gateway = restart(gateway, "rate: 12/365d, key: header:Team");
    assert_eq!(gateway.passes("/", &["Team: ann"]), 12);
}

#[test]
fn callers_beyond_max_keys_are_not_refilled_either() {
    let limit = format!("{PER_USER}, max_keys: 1");
    let gateway = limited_by(&limit, "");
    gateway.get_with("/", &["User: bob"]);
    gateway.statuses(7, "/", &[ANN]);
    assert_eq!(restart(gateway, &limit).passes("/", &[ANN]), 13);
}

#[test]
fn a_gateway_without_a_long_limit_leaves_nothing_behind() {
    let gateway = limited_by("rate: 20/min", "");
    gateway.get("/");
    assert!(!stop(gateway).path("tidegate-state").exists());
}

#[test]
fn the_files_are_private_and_name_no_caller() {
    let gateway = limited_by(&format!("{PER_USER}, tiers: {{by: 'header:User', rates: {{hunter2: 5/day}}}}"), "");
    gateway.get_with("/", &["User: hunter2"]);
    let folder = stop(gateway);
    let [file] = &saved_files(&folder)[..] else { panic!("there is not exactly one file") };
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains("hunter2"));
}

#[test]
fn damage_costs_only_the_counters_that_it_touched() {
    let limit = "rate: 1/365d, key: header:User";
    let ask_all = |gateway: &Gateway| -> Vec<u16> {
        let mut wire = gateway.connect();
        (0..300).map(|user| wire.send("GET /", &[&format!("User: {user}")], b"").status).collect()
    };
    let gateway = limited_by(limit, "");
    ask_all(&gateway);
    // After a restart the file holds each counter once.
    let folder = stop(restart(gateway, limit));
    let file = &saved_files(&folder)[0];
    let mut bytes = std::fs::read(file).unwrap();
    bytes[1000..1500].fill(0xff);
    std::fs::write(file, bytes).unwrap();

    let gateway = folder.start(&limit_config(limit, ""));
    gateway.await_log("is damaged; going on with the counters that are intact");
    assert!((1..100).contains(&count(&ask_all(&gateway), 200)));
}

/// The file was saved in 2090, by a gateway with this config that had served 7 requests on each route. Counters from the
/// future are read as if no time had passed, so it does not expire.
#[test]
fn counters_in_format_1_open_whole() {
    let stored = PathBuf::from(ROOT).join("tests/gateway/stored/quotas-1");
    let folder = Folder::new();
    std::fs::create_dir_all(folder.path("tidegate-state/quotas")).unwrap();
    std::fs::copy(stored.join("journal"), folder.path("tidegate-state/quotas/1")).unwrap();
    let gateway = folder.start(&crate::project::read(stored.join("config.yaml")));
    assert_eq!(["/bucket", "/fixed", "/sliding"].map(|path| gateway.passes(path, &[ANN])), [13; 3]);
}

#[test]
fn a_later_format_stops_the_start_and_is_left_alone() {
    let crc = |bytes: &[u8]| {
        let mut crc = flate2::Crc::new();
        crc.update(bytes);
        crc.sum().to_be_bytes()
    };
    let (length, header_of_format_2) = (2u32.to_be_bytes(), [8, 2]);
    let file = [&length[..], &crc(&length), &crc(&header_of_format_2), &header_of_format_2].concat();
    let folder = Folder::new();
    std::fs::create_dir_all(folder.path("tidegate-state/quotas")).unwrap();
    folder.write("tidegate-state/quotas/1", &file).write("tidegate.yaml", completed(&limit_config(PER_USER, "")));
    let said = output_of(&mut folder.command(BINARY, &["run"]));
    assert!(said.contains("quotas/1: it is in format 2, which a later release wrote"), "{said}");
    assert_eq!(saved_bytes(&folder), file.len() as u64);
}

#[test]
fn a_second_gateway_on_the_folder_serves_but_says_that_it_cannot_save() {
    let first = limited_by(PER_USER, "");
    first.statuses(7, "/", &[ANN]);
    let second = first.folder.launch(first.folder.command(BINARY, &["run"]));
    second.await_log("quotas in memory will not outlast a restart");
    assert_eq!(second.passes("/", &[ANN]), 20);
    stop(second);
    assert_eq!(restart(first, PER_USER).passes("/", &[ANN]), 13);
}

#[test]
fn a_folder_that_cannot_be_written_is_reported_and_the_limit_still_holds() {
    let folder = Folder::new();
    std::fs::create_dir(folder.path("tidegate-state")).unwrap();
    let gateway = folder.write("tidegate-state/quotas", "not a folder").start(&limit_config(PER_USER, ""));
    gateway.await_log("quotas in memory will not outlast a restart: cannot write");
    assert!(gateway.metric("quota_saves_total", &["result=failure"]) > 0.0);
    assert_eq!(gateway.passes("/", &[ANN]), 20);
    assert!(output_of(&mut folder.command(BINARY, &["explain", "GET", "/"])).contains("saved across restarts"));
}

#[test]
fn the_counters_follow_a_reload_to_another_state_dir() {
    let (gateway, moved) = (limited_by(PER_USER, ""), limit_config(PER_USER, "state_dir: elsewhere"));
    gateway.statuses(7, "/", &[ANN]);
    gateway.reload(&moved);
    assert_eq!(stop(gateway).start(&moved).passes("/", &[ANN]), 13);
}

#[test]
#[ignore = "needs faketime: run scripts/test"]
fn time_passes_while_the_gateway_is_stopped() {
    let folder = Folder::new();
    let config = "
        rate_limits: {quota: {rate: 20/day}, bucket: {rate: 24/day, algorithm: token_bucket}}
        routes: {quota: {respond: {}, rate_limits: quota}, bucket: {path: /bucket, respond: {}, rate_limits: bucket}}";
    folder.write("tidegate.yaml", completed(config));
    for (time, left) in [("05-01 12:00", [20, 24]), ("05-01 17:30", [0, 5]), ("05-02 00:45", [20, 7])] {
        folder.write("clock", format!("@2031-{time}:00"));
        let gateway = folder.launch(with_clock_file(&folder, BINARY));
        assert_eq!(["/", "/bucket"].map(|path| gateway.passes(path, &[])), left, "{time}");
        stop(gateway);
    }
}
