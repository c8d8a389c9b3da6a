use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Output};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Authority, BINARY, Folder, Gateway, Process, ROOT, Wire, completed, free_port, pause, program};

/// A kube-apiserver on etcd, with RBAC on. It has no nodes and no controllers.
pub struct KubeCluster {
    pub folder: Folder,
    port: u16,
    etcd_address: SocketAddr,
    api_server: Option<Process>,
    _etcd: Process,
}

impl KubeCluster {
    pub fn start() -> Self {
        let folder = Folder::new();
        Authority::new(&folder, "cluster-ca").issue("api", &["127.0.0.1"]);
        folder.write("tokens.csv", "admin-token,admin,admin,system:masters\n");
        let etcd_address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let mut etcd = folder.command(program("etcd"), &["--data-dir=etcd"]);
        etcd.args(["listen", "advertise"].map(|kind| format!("--{kind}-client-urls=http://{etcd_address}")));
        etcd.arg(format!("--listen-peer-urls=http://127.0.0.1:{}", free_port()));
        let mut cluster =
            Self { _etcd: Process::quiet(&mut etcd), api_server: None, port: free_port(), etcd_address, folder };
        cluster.write_kubeconfig("admin.conf", "admin-token");
        cluster.start_api_server();
        cluster
    }

    pub fn start_api_server(&mut self) {
        let mut command = self.folder.command(
            program("kube-apiserver"),
            &[
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--tls-cert-file=api.pem",
                "--tls-private-key-file=api.key",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=RBAC",
                "--service-account-issuer=test",
                "--service-account-key-file=api.pem",
                "--service-account-signing-key-file=api.key",
                "--service-cluster-ip-range=10.96.0.0/24",
            ],
        );
        command.args([format!("--secure-port={}", self.port), format!("--etcd-servers=http://{}", self.etcd_address)]);
        self.api_server = Some(Process::quiet(&mut command));
        // On a busy machine it takes longer than `eventually` waits.
        let is_ready = |_| {
            pause(250);
            assert_eq!(self.api_server.as_mut().unwrap().0.try_wait().unwrap(), None, "kube-apiserver ended");
            TcpStream::connect(("127.0.0.1", self.port)).is_ok()
                && self.try_kubectl(&["get", "--raw=/readyz"]).status.success()
        };
        assert!((0..500).any(is_ready), "kube-apiserver never became ready");
    }

    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    fn write_kubeconfig(&self, name: &str, token: &str) {
        let server = format!("https://127.0.0.1:{}", self.port);
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": "cluster-ca.pem"}}],
            "users": [{"name": "test", "user": {"token": token}}],
        });
        self.folder.write(name, config.to_string());
    }

    pub fn try_kubectl(&self, arguments: &[&str]) -> Output {
        let mut command = self.folder.command(program("kubectl"), &["--kubeconfig=admin.conf", "--cache-dir=cache"]);
        command.args(arguments).env("no_proxy", "*").env("NO_PROXY", "*").output().unwrap()
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        let output = self.try_kubectl(arguments);
        assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn apply(&self, objects: &[Value]) {
        self.folder.write("objects.json", json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
        self.kubectl(&["apply", "--server-side", "--validate=false", "--filename=objects.json"]);
    }

    #[track_caller]
    pub fn apply_example(&self, name: &str) {
        self.kubectl(&["apply", "--warnings-as-errors", &format!("--kustomize={ROOT}/examples/kubernetes/{name}")]);
    }

    /// Makes a Service's pods, each ready or not. The API takes no endpoint on loopback, so they are put in etcd,
    /// from where it serves them like any other.
    pub fn set_pods(&self, namespace: &str, service: &str, pods: &[(SocketAddr, bool)]) {
        for (number, (address, is_ready)) in pods.iter().enumerate() {
            self.set_pod(namespace, service, number, *address, json!({"ready": is_ready}));
        }
    }

    pub fn set_pod(&self, namespace: &str, service: &str, number: usize, address: SocketAddr, conditions: Value) {
        let name = format!("{service}-{number}");
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"namespace": namespace, "name": name, "labels": {"kubernetes.io/service-name": service}},
            "addressType": "IPv4",
            "ports": [{"name": "http", "port": address.port()}],
            "endpoints": [{"addresses": [address.ip()], "conditions": conditions}],
        });
        let [key, value] = [format!("/registry/endpointslices/{namespace}/{name}"), slice.to_string()]
            .map(|text| BASE64_STANDARD.encode(text));
        let put = json!({"key": key, "value": value}).to_string();
        assert_eq!(Wire::to(self.etcd_address).send("POST /v3/kv/put", &[], put.as_bytes()).status, 200);
    }

    /// Installs the ingress example, and signs its service account in.
    pub fn install_controller(&self) {
        self.apply_example("ingress");
        let token = self.kubectl(&["create", "token", "tidegate", "--namespace=tidegate"]);
        self.write_kubeconfig("gateway.conf", token.trim());
    }

    pub fn gateway(&self, config: &str) -> Gateway {
        let folder = Folder::new();
        let mut command = folder.write("tidegate.yaml", completed(config)).command(BINARY, &["run"]);
        self.sign_in(&mut command);
        folder.launch(command)
    }

    /// Points a gateway at this cluster.
    pub fn sign_in(&self, command: &mut Command) {
        command.env("KUBECONFIG", self.folder.path("gateway.conf"));
        for proxy in ["HTTPS_PROXY", "https_proxy", "KUBERNETES_SERVICE_HOST"] {
            command.env_remove(proxy);
        }
    }
}

pub fn secret(namespace: &str, name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": name}, "stringData": data})
}

pub fn service(namespace: &str, name: &str) -> Value {
    let (metadata, ports) = (json!({"namespace": namespace, "name": name}), json!([{"name": "http", "port": 80}]));
    json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": ports}})
}
