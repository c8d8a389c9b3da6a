use std::process::Command;

use super::{Folder, Gateway, eventually, output_of, program};

/// `BINARY run` with a wall clock that follows the folder's file `clock`, in faketime's notation. A write past a limit
/// on file size fails, and does not end it.
pub fn with_clock_file(folder: &Folder, binary: &str) -> Command {
    let preload = output_of(&mut folder.command(program("faketime"), &["-m", "-f", "+0", "printenv", "LD_PRELOAD"]));
    let mut command = folder.command(
        "sh",
        &["-c", "trap '' XFSZ; export LD_PRELOAD=$1; shift; exec \"$0\" run \"$@\"", binary, preload.trim()],
    );
    command.envs([
        ("FAKETIME_TIMESTAMP_FILE", "clock"),
        ("FAKETIME_CACHE_DURATION", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
        ("TZ", "UTC"),
    ]);
    command
}

/// Sets the wall clock to noon of `day`, and waits until the gateway has noticed.
pub fn set_clock(gateway: &Gateway, day: &str) {
    gateway.folder.write("clock", format!("@{day} 12:00:00"));
    eventually("the gateway follows the clock", || {
        gateway.admin("POST /api/reload", "");
        gateway.status()["config"]["last_reload"]["time"].as_str().unwrap().starts_with(day)
    });
}
