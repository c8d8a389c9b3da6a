use std::net::{SocketAddr, TcpStream};

use super::{Folder, Process, Wire, eventually, program};

/// Another proxy, on a port of its own.
pub struct FrontProxy {
    pub address: SocketAddr,
    _process: Process,
    _folder: Folder,
}

impl FrontProxy {
    /// Runs on the folder's `nginx.conf`, which this writes around `http`.
    pub fn nginx(folder: &Folder, port: u16, http: &str) -> Self {
        let temporary =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path tmp;"));
        let process = "daemon off; master_process off; pid nginx.pid; events {}";
        folder.write("nginx.conf", format!("{process}\nhttp {{ access_log off; {}\n{http}\n}}\n", temporary.concat()));
        let mut command = folder.command(program("nginx"), &["-e", "error.log", "-c", "nginx.conf", "-p"]);
        Self::started(Process::quiet(command.arg(folder.path(""))), port, folder)
    }

    pub fn traefik(port: u16, routes: &str) -> Self {
        Self::traefik_with(&Folder::new(), port, routes, &[])
    }

    pub fn traefik_with(folder: &Folder, port: u16, routes: &str, options: &[&str]) -> Self {
        let entry = format!("--entrypoints.web.address=127.0.0.1:{port}");
        let quiet = ["--global.checknewversion=false", "--global.sendanonymoususage=false"];
        let routes = routes.replace(
            "  routers:\n",
            "  routers:\n    up: {rule: Path(`/up`), priority: 1000, service: noop@internal}\n",
        );
        let mut command = folder.write("routes.yml", routes).command(program("traefik"), &quiet);
        let traefik = Self::started(
            Process::quiet(command.args([&entry, "--providers.file.filename=routes.yml"]).args(options)),
            port,
            folder,
        );
        eventually("Traefik has its routes", || Wire::to(traefik.address).get("/up").status != 404);
        traefik
    }

    /// `site` is what goes between the braces of a site in a Caddyfile.
    pub fn caddy(folder: &Folder, port: u16, site: &str) -> Self {
        folder.write("Caddyfile", format!("{{\nadmin off\n}}\nhttp://:{port} {{\nbind 127.0.0.1\n{site}\n}}\n"));
        let mut command = folder.command(program("caddy"), &["run"]);
        command.envs(["XDG_CONFIG_HOME", "XDG_DATA_HOME"].map(|name| (name, folder.path(""))));
        Self::started(Process::quiet(&mut command), port, folder)
    }

    fn started(mut process: Process, port: u16, folder: &Folder) -> Self {
        let address = SocketAddr::from(([127, 0, 0, 1], port));
        eventually("the proxy listens", || {
            assert!(process.0.try_wait().unwrap().is_none(), "{}", folder.read("error.log"));
            TcpStream::connect(address).is_ok()
        });
        Self { address, _process: process, _folder: folder.clone() }
    }
}

/// A connection from 127.0.0.`host`.
pub fn wire_from(host: u8, to: SocketAddr) -> Wire {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, host], 0)).into()).unwrap();
    socket.connect(&to.into()).unwrap();
    Wire::on(socket.into())
}
