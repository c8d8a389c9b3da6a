//! The queue's files: full, damaged, or written by an earlier release.

use std::collections::BTreeSet;
use std::io::Read;
use std::os::unix::fs::FileExt;

use super::{LATER, await_empty, bodies, close, dead_letters, order, putting_off, queueing};
use crate::support::*;

const DATABASE: &str = "state/queue.redb";
const KEYS: &str = "state/queue-keys/0";
const ORDERS: usize = 30;

/// The files of a gateway that was killed while it held orders whose bodies count from 0.
struct Backlog {
    files: [(&'static str, Vec<u8>); 3],
    locations: Vec<String>,
}

fn open(folder: &Folder, name: &str) -> std::fs::File {
    std::fs::File::options().read(true).write(true).open(folder.path(name)).unwrap()
}

fn flip(folder: &Folder, name: &str, place: usize, bit: u8) {
    let (file, mut byte) = (open(folder, name), [0]);
    file.read_exact_at(&mut byte, place as u64).unwrap();
    file.write_all_at(&[byte[0] ^ (1 << bit)], place as u64).unwrap();
}

fn places(bytes: &[u8], text: &str) -> Vec<usize> {
    memchr::memmem::find_iter(bytes, text).collect()
}

impl Backlog {
    fn new() -> Self {
        let mut gateway = start(&queueing(Nobody::new(), true, "", ""));
        close(&gateway, true);
        let locations = (0..ORDERS).map(|body| order(&gateway, &[], &body.to_string())).collect();
        gateway.process.kill();
        let read = |name| (name, std::fs::read(gateway.folder.path(name)).unwrap());
        Self { files: [DATABASE, KEYS, "state/queue-keys/checkpoint"].map(read), locations }
    }

    /// Starts a gateway on a damaged copy. Gives it, and the orders that it could not deliver.
    fn deliver_after(&self, damage: impl FnOnce(&Folder)) -> (Gateway, Vec<usize>) {
        let (folder, upstream) = (Folder::new(), Upstream::named("orders"));
        std::fs::create_dir_all(folder.path("state/queue-keys")).unwrap();
        for (name, bytes) in &self.files {
            folder.write(name, bytes);
        }
        damage(&folder);
        let gateway = folder.start(&queueing(&upstream, true, "", ""));
        let later = order(&gateway, &[], "later");
        await_empty(&gateway);
        let delivered = bodies(&upstream);
        assert_eq!(gateway.get(&later).json()["state"], "delivered");
        let lost: Vec<usize> = (0..ORDERS).filter(|body| !delivered.contains(&body.to_string())).collect();
        assert_eq!(delivered.len() + lost.len(), ORDERS + 1);
        assert!(upstream.requests().iter().all(|sent| sent.first_line == "POST /orders?q=1 HTTP/1.1"));
        for (body, location) in self.locations.iter().enumerate() {
            assert_eq!(
                gateway.get(location).json()["state"],
                if lost.contains(&body) { "failed" } else { "delivered" }
            );
        }
        assert!(lost.is_empty() || gateway.admin("GET /api/events", "").text().contains("damaged"));
        (gateway, lost)
    }
}

#[test]
fn a_damaged_key_file_costs_only_the_requests_whose_keys_are_gone() {
    let backlog = Backlog::new();
    let (gateway, lost) = backlog.deliver_after(|folder| open(folder, KEYS).set_len(28 * 32 + 5).unwrap());
    assert_eq!((lost, dead_letters(&gateway).len()), (vec![27, 28, 29], 3));
    gateway.await_log("queue-keys/0 from a backup");
    assert_eq!(backlog.deliver_after(|folder| flip(folder, KEYS, 5 * 32, 0)).1, [4]);
    assert_eq!(backlog.deliver_after(|folder| std::fs::remove_file(folder.path(KEYS)).unwrap()).1.len(), ORDERS);
    let (gateway, lost) = backlog.deliver_after(|folder| flip(folder, "state/queue-keys/checkpoint", 20, 1));
    assert!(lost.is_empty() && gateway.log().contains("checkpoint was damaged"));
}

#[test]
fn an_emptied_or_missing_database_is_named_with_what_it_held() {
    let backlog = Backlog::new();
    let damages: [fn(&Folder); 2] = [
        |folder| open(folder, DATABASE).set_len(0).unwrap(),
        |folder| std::fs::remove_file(folder.path(DATABASE)).unwrap(),
    ];
    for damage in damages {
        let (gateway, _) = backlog.deliver_after(damage);
        gateway.await_log("30 accepted requests are damaged or lost (numbers 1 to 30): have their senders repeat them");
    }
}

#[test]
fn a_flipped_bit_costs_one_request_at_most_and_never_in_silence() {
    let (backlog, mut random) = (Backlog::new(), fastrand::Rng::with_seed(3));
    let database = &backlog.files[0].1;
    let in_use: Vec<usize> = (0..database.len()).filter(|place| !matches!(database[*place], 0 | 0xff)).collect();
    let in_header = [0, 9, 13, 72, 200];
    let mut rebuilt = 0;
    for place in in_header.into_iter().chain((0..40).map(|_| in_use[random.usize(..in_use.len())])) {
        let (gateway, lost) = backlog.deliver_after(|folder| flip(folder, DATABASE, place, place as u8 % 8));
        assert!(lost.len() <= 1, "{place}: {lost:?}");
        rebuilt += usize::from(gateway.log().contains("has been rebuilt"));
    }
    assert!(rebuilt > 5);
}

#[test]
fn a_database_without_its_first_page_or_its_end_keeps_what_is_left() {
    let backlog = Backlog::new();
    let (gateway, lost) = backlog.deliver_after(|folder| open(folder, DATABASE).write_all_at(&[0; 4096], 0).unwrap());
    assert!(lost.is_empty() && gateway.log().contains("30 undelivered requests; none is lost"));
    let end = *places(&backlog.files[0].1, "/orders").last().unwrap();
    assert!(backlog.deliver_after(|folder| open(folder, DATABASE).set_len(end as u64).unwrap()).1.len() < ORDERS);
}

#[test]
fn damage_while_the_gateway_runs_is_mended_without_a_restart() {
    let upstream = Upstream::named("orders");
    let gateway = start(&queueing(&upstream, true, "", ""));
    close(&gateway, true);
    // More than the database keeps in memory, so that it has to read the file again.
    let padding = "x".repeat(900_000);
    for number in 0..12 {
        order(&gateway, &[], &format!("{number} {padding}"));
    }
    open(&gateway.folder, DATABASE).set_len(0).unwrap();
    close(&gateway, false);
    gateway.await_log("has been rebuilt");
    eventually("it takes requests again", || gateway.send("POST /", &[LATER], b"later").status == 202);
    eventually("and delivers them", || bodies(&upstream).contains(&"later".to_owned()));
}

#[test]
fn a_rebuild_sends_nothing_twice() {
    let upstream =
        Upstream::answering(|request| response(if request.text() == "rejected" { 422 } else { 200 }, &[], ""));
    let config = queueing(&upstream, false, "", "");
    let mut gateway = start(&config);
    let locations = ["first", "rejected", "last"].map(|body| order(&gateway, &[], body));
    await_empty(&gateway);
    gateway.process.kill();
    let database = std::fs::read(gateway.folder.path(DATABASE)).unwrap();
    for place in [places(&database, r#""delivered""#), places(&database, r#""state":"dead""#)].concat() {
        flip(&gateway.folder, DATABASE, place + 1, 0);
    }
    let gateway = gateway.folder.start(&config);
    gateway.await_log("has been rebuilt");
    await_empty(&gateway);
    assert_eq!((upstream.hits(), dead_letters(&gateway).len()), (3, 1));
    assert_eq!(gateway.get(&locations[1]).json()["state"], "failed");
}

#[test]
#[ignore = "needs user namespaces: run scripts/test"]
fn a_backlog_that_filled_the_disk_drains_and_gives_its_room_back() {
    let upstream = Upstream::answering(|_| response(200, &[], "y".repeat(60_000)));
    let folder = Folder::new();
    folder.write("tidegate.yaml", completed(&queueing(&upstream, true, "", "")));
    let on_small_disk = |script: &str| {
        let script = format!("mkdir -p state && mount -t tmpfs -o size=10m small state && {script}");
        folder.command(program("unshare"), &["--map-root-user", "--mount", "sh", "-c", &script, BINARY])
    };
    let trial = on_small_disk("true").output().unwrap();
    assert!(
        trial.status.success(),
        "this test mounts a small disk in a user namespace, which this machine does not allow: {}\
         On Ubuntu, run `sysctl kernel.apparmor_restrict_unprivileged_userns=0`. In Docker, add `--privileged`.",
        String::from_utf8_lossy(&trial.stderr)
    );
    let gateway = folder.launch(on_small_disk(r#"exec "$0" run"#));
    close(&gateway, true);
    let offer = |number: usize| gateway.send(&format!("POST /{number}"), &[LATER], &[b'x'; 20_000]);
    let accepted: Vec<Message> = (0..1_000).map(offer).take_while(|answer| answer.status == 202).collect();
    assert!((100..1_000).contains(&accepted.len()));
    close(&gateway, false);
    await_empty(&gateway);
    assert_eq!(
        upstream.requests().into_iter().map(|sent| sent.first_line).collect::<BTreeSet<_>>().len(),
        accepted.len()
    );
    eventually("it takes requests again", || offer(0).status == 202);
    let first = accepted[0].header("location").unwrap();
    eventually("the status is kept", || gateway.get(first).json()["result"]["status"] == 200);
    assert!(!gateway.log().contains("cannot write"), "{}", gateway.log());
}

/// Release 0.1.0 wrote it and was killed. Its clock was a century ahead, so that nothing in it grows too old.
fn in_format_1() -> (Folder, Vec<String>) {
    let stored = |name: &str| std::fs::read(format!("{ROOT}/tests/gateway/stored/format-1/{name}")).unwrap();
    let (folder, mut database) = (Folder::new(), Vec::new());
    flate2::read::GzDecoder::new(&*stored("queue.redb.gz")).read_to_end(&mut database).unwrap();
    std::fs::create_dir_all(folder.path("state/queue-keys")).unwrap();
    folder
        .write(DATABASE, database)
        .write(KEYS, stored("keys"))
        .write("state/overrides.json", stored("overrides.json"));
    (folder, String::from_utf8(stored("locations.txt")).unwrap().lines().map(str::to_owned).collect())
}

#[test]
fn a_queue_in_format_1_opens_whole() {
    let ((folder, locations), upstream) = (in_format_1(), putting_off());
    let gateway = folder.start(&queueing(&upstream, false, "", ""));
    let states: Vec<_> = locations.iter().map(|location| gateway.get(location).json()["state"].clone()).collect();
    assert_eq!(states, ["delivered", "failed", "queued", "queued"]);
    assert_eq!((gateway.get(&locations[0]).json()["result"]["body"].as_str(), upstream.hits()), (Some("ok"), 0));
    close(&gateway, false);
    assert_eq!(gateway.send("PUT /a", &[], b"new").status, 202);
    upstream.set_status(201);
    await_empty(&gateway);
    assert_eq!(gateway.admin("POST /api/queue/dead_letters/2/retry", "").status, 200);
    await_empty(&gateway);
    let mut delivered = bodies(&upstream);
    delivered.dedup();
    assert_eq!(delivered, ["waiting", "old", "new", "rejected"]);
    assert!(!gateway.log().contains("damaged"));
}

#[test]
fn a_damaged_queue_in_format_1_is_left_as_it_is() {
    let (folder, _) = in_format_1();
    flip(&folder, DATABASE, 0, 0);
    let before = std::fs::read(folder.path(DATABASE)).unwrap();
    let output = folder.write("tidegate.yaml", completed(&queueing(Nobody::new(), true, "", ""))).tidegate(&["run"]);
    assert!(String::from_utf8_lossy(&output.stderr).contains("from a backup, or move both away"));
    assert!(std::fs::read(folder.path(DATABASE)).unwrap() == before);
}

#[test]
fn a_crash_in_the_middle_of_a_commit_is_no_damage() {
    let upstream = Upstream::named("orders");
    let config = queueing(&upstream, false, "", "");
    let mut gateway = start(&config);
    close(&gateway, true);
    order(&gateway, &[], "acknowledged");
    let paths = ["state/queue.redb", "state/queue-keys/checkpoint"].map(|name| gateway.folder.path(name));
    let [old_pages, old_checkpoint] = paths.each_ref().map(|path| std::fs::read(path).unwrap());
    order(&gateway, &[], "in the unfinished commit");
    gateway.process.kill();

    // The commit's header has reached the file, and its pages and its checkpoint have not.
    let mut torn = std::fs::read(&paths[0]).unwrap();
    let pages = 4096..torn.len().min(old_pages.len());
    torn[pages.clone()].copy_from_slice(&old_pages[pages]);
    std::fs::write(&paths[0], torn).unwrap();
    std::fs::write(&paths[1], old_checkpoint).unwrap();

    let gateway = gateway.folder.start(&config);
    close(&gateway, false);
    await_empty(&gateway);
    assert_eq!((upstream.hits(), upstream.last().text()), (1, "acknowledged".to_owned()));
    assert!(dead_letters(&gateway).is_empty() && !gateway.log().contains("damaged"), "{}", gateway.log());
}
