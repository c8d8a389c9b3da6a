//! The ways to install and run the gateway: the package, Compose, systemd and the Kubernetes manifests.

use std::process::Command;

use serde::Deserialize;
use serde_json::Value;

use crate::project::{files_under, read};
use crate::support::*;

#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn check(config: &str) {
    succeed(Folder::new().write("tidegate.yaml", config).command(BINARY, &["check"]).env("ADMIN_TOKEN", "x"));
}

#[test]
#[ignore = "needs Kubernetes: run scripts/test"]
fn an_api_server_accepts_the_manifests_and_their_configs_are_valid() {
    let cluster = KubeCluster::start();
    for example in ["base", "autoscaling", "statefulset", "sidecar", "ingress"] {
        cluster.apply_example(example);
        let rendered = cluster.kubectl(&["kustomize", &format!("{ROOT}/examples/kubernetes/{example}")]);
        let objects: Vec<Value> =
            serde_yaml::Deserializer::from_str(&rendered).map(|object| Value::deserialize(object).unwrap()).collect();
        let grace =
            objects.iter().find_map(|object| object.pointer("/spec/template/spec/terminationGracePeriodSeconds"));
        let configs = objects.iter().find(|object| object["kind"] == "ConfigMap").unwrap()["data"].as_object().unwrap();
        for config in configs.values().map(|config| config.as_str().unwrap()) {
            check(config);
            let config: Value = serde_yaml::from_str(config).unwrap();
            let seconds =
                |key| config[key].as_str().map_or(0, |text| humantime::parse_duration(text).unwrap().as_secs());
            assert!(Some(seconds("drain_delay") + seconds("drain_timeout")) < grace.unwrap().as_u64(), "{example}");
        }
    }
    let claims =
        "--output=jsonpath={.spec.volumeClaimTemplates[*].metadata.name} {.spec.template.spec.volumes[*].name}";
    assert_eq!(cluster.kubectl(&["get", "statefulset/tidegate", "--namespace=tidegate", claims]), "state config");
}

#[test]
#[ignore = "needs Docker Compose and Prometheus: run scripts/test"]
fn the_compose_example_is_valid_and_all_that_it_mounts_exists() {
    let folder = format!("{ROOT}/examples/compose");
    let mut compose = Command::new(program("docker-compose"));
    let model = succeed(compose.args(["config", "--format=json"]).current_dir(&folder).env("ADMIN_TOKEN", "x"));
    let model: Value = serde_json::from_str(&model).unwrap();
    let volumes = model["services"].as_object().unwrap().values().filter_map(|service| service["volumes"].as_array());
    let mounted: Vec<_> = volumes.flatten().filter(|volume| volume["type"] == "bind").collect();
    assert_eq!(mounted.len(), 8);
    for volume in mounted {
        assert!(std::fs::exists(volume["source"].as_str().unwrap()).unwrap(), "{volume}");
    }
    check(&read("examples/compose/gateway/tidegate.yaml"));
    check(&read("examples/compose/shop.yaml"));
    let folder = Folder::new();
    folder.write("prometheus.yml", read("examples/compose/prometheus.yml"));
    folder.write("alerts.yml", read("examples/monitoring/alerts.yml"));
    succeed(&mut folder.command(program("promtool"), &["check", "config", "prometheus.yml"]));
}

#[test]
#[ignore = "needs systemd: run scripts/test"]
fn systemd_accepts_the_unit() {
    let folder = Folder::new();
    folder.write(
        "tidegate.service",
        read("examples/systemd/tidegate.service").replace("/usr/local/bin/tidegate", BINARY),
    );
    // A misspelt key is only a warning to it.
    let said = output_of(&mut folder.command(program("systemd-analyze"), &["verify", "./tidegate.service"]));
    assert!(!said.contains("tidegate"), "{said}");
    check(&read("examples/systemd/tidegate.yaml"));
}

#[test]
fn the_package_holds_every_embedded_file() {
    let listed = succeed(Command::new(env!("CARGO")).args(["package", "--list", "--allow-dirty"]).current_dir(ROOT));
    let root = std::fs::canonicalize(ROOT).unwrap();
    let mut embedded = Vec::new();
    for source in files_under("src", "rs") {
        let text = read(&source);
        for rest in ["include_str!(\"", "include_bytes!(\""].iter().flat_map(|start| text.split(start).skip(1)) {
            embedded.push(source.with_file_name(rest.split('"').next().unwrap()).canonicalize().unwrap());
        }
    }
    assert!(embedded.len() >= 10);
    for file in embedded {
        assert!(listed.lines().any(|line| root.join(line) == file), "{}", file.display());
        assert!(file.starts_with(root.join("src")), ".dockerignore leaves out {}", file.display());
    }
}

#[test]
fn bash_completes_a_command() {
    let script = r#"source <("$0" completions bash); COMP_WORDS=(tidegate che); COMP_CWORD=1
        _tidegate tidegate che tidegate; echo "${COMPREPLY[@]}""#;
    assert_eq!(succeed(Command::new("bash").args(["-c", script, BINARY])), "check\n");
}

#[test]
fn the_health_check_fails_while_draining_and_when_nothing_listens() {
    let gateway = start("drain_delay: 1m\nroutes: {all: {respond: {}}}");
    let ready = |admin: std::net::SocketAddr| gateway.folder.tidegate(&["ready", "--admin", &admin.to_string()]).status;
    assert!(ready(gateway.admin).success());
    gateway.signal(rustix::process::Signal::TERM);
    eventually("it is not ready", || ready(gateway.admin).code() == Some(1));
    assert_eq!(gateway.get("/").status, 200);
    assert_eq!(ready(Nobody::new().address()).code(), Some(1));
}
