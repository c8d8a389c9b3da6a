use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process};
use socket2::{Domain, Socket, Type};

use super::eventually;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Killed when dropped.
pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.stdin(Stdio::null()).spawn().unwrap())
    }

    pub fn quiet(command: &mut Command) -> Self {
        Self::spawn(command.stdout(Stdio::null()).stderr(Stdio::null()))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process ends", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap()
    }

    pub fn kill(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// An installed program. A missing one fails the test.
pub fn program(name: &str) -> PathBuf {
    assert_test_is_marked(name);
    let own = ["target/tools/bin", "target/tools/python/bin"].map(|folder| Path::new(ROOT).join(folder));
    let folders = own.into_iter().chain(std::env::split_paths(&std::env::var_os("PATH").unwrap()).collect::<Vec<_>>());
    let found = folders.chain(["/usr/sbin".into()]).map(|folder| folder.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not installed; scripts/test installs it"))
}

/// Plain `cargo test` must pass with nothing installed, so a test that runs another program must be marked `#[ignore]`.
fn assert_test_is_marked(program: &str) {
    static MARKED: LazyLock<String> =
        LazyLock::new(|| output_of(Command::new(std::env::current_exe().unwrap()).args(["--list", "--ignored"])));
    // The test harness names a test's thread after the test. Other threads have no such name.
    let thread = std::thread::current();
    let Some(test) = thread.name().filter(|name| name.contains("::")) else { return };
    assert!(
        MARKED.lines().any(|line| line.strip_suffix(": test") == Some(test)),
        "this test runs {program}, so mark it with #[ignore = \"needs {program}: run scripts/test\"]"
    );
}

/// Everything that it printed.
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}

/// A port for a program that cannot pick its own. It lies below the range that the kernel hands out.
pub fn free_port() -> u16 {
    static TAKEN: parking_lot::Mutex<Vec<u16>> = parking_lot::Mutex::new(Vec::new());
    let mut taken = TAKEN.lock();
    let is_free = |port: &u16| !taken.contains(port) && TcpListener::bind(("127.0.0.1", *port)).is_ok();
    let port = std::iter::repeat_with(|| fastrand::u16(15_000..32_000)).find(is_free).unwrap();
    taken.push(port);
    port
}

/// An address that refuses connections, and that nothing else can take.
pub struct Nobody(Socket);

impl Nobody {
    pub fn new() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        Self(socket)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap().as_socket().unwrap()
    }
}

impl std::fmt::Display for Nobody {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "http://{}", self.address())
    }
}

/// Headless Chromium on one page, with a profile of its own and no way off this machine.
pub struct Browser {
    process: Process,
    profile: super::Folder,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let profile = super::Folder::new();
        let mut command = profile
            .command(program("chromium"), &["--headless", "--disable-gpu", "--no-first-run", "--user-data-dir=."]);
        command.args([
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-quic",
        ]);
        command.args(["--remote-debugging-port=0", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]);
        // Chromium refuses to start its sandbox as root.
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        Self { process: Process::quiet(command.arg(url)), profile }
    }

    pub fn devtools_port(&self) -> u16 {
        let port = || self.profile.read("DevToolsActivePort").split_once('\n')?.0.parse().ok();
        eventually("Chromium starts", || port().is_some());
        port().unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Asked nicely, it takes its child processes with it.
        self.process.signal(Signal::TERM);
        _ = self.process.0.wait();
    }
}
