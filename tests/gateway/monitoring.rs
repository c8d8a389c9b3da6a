//! The examples for Prometheus and Grafana.

use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use serde_json::Value;

use crate::support::*;

fn example(name: &str) -> String {
    std::fs::read_to_string(format!("{ROOT}/examples/monitoring/{name}")).unwrap()
}

#[test]
#[ignore = "needs Prometheus: run scripts/test"]
fn every_alert_has_a_test_that_passes_and_every_metric_that_is_named_exists() {
    let mut promtool = Command::new(program("promtool"));
    let output = output_of(promtool.args(["test", "rules", &format!("{ROOT}/examples/monitoring/alerts-test.yml")]));
    assert!(output.contains("SUCCESS") && !output.contains("FAILED"), "{output}");
    let (alerts, tests) = (example("alerts.yml"), example("alerts-test.yml"));
    for alert in alerts.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(tests.contains(&format!("alertname: {alert}\n")), "{alert}");
    }
    let metrics = std::fs::read_to_string(format!("{ROOT}/src/telemetry/metrics.rs")).unwrap();
    for rest in (alerts + &example("grafana-dashboard.json")).split("tidegate_").skip(1) {
        let name = rest.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap();
        assert!(metrics.contains(&format!(" \"{}\" [", name.trim_end_matches("_bucket"))), "{name}");
    }
}

#[test]
#[ignore = "needs Prometheus: run scripts/test"]
fn prometheus_scrapes_the_demo_and_every_grafana_query_has_data() {
    let (demo, folder, address) = (Demo::start(), Folder::new(), SocketAddr::from(([127, 0, 0, 1], free_port())));
    let config = example("prometheus.yml").replace("127.0.0.1:9901", &demo.admin.to_string()).replace("15s", "1s");
    folder.write("prometheus.yml", config).write("alerts.yml", example("alerts.yml"));
    let arguments =
        ["--config.file=prometheus.yml", "--storage.tsdb.path=data", &format!("--web.listen-address={address}")];
    let _prometheus = Process::quiet(&mut folder.command(program("prometheus"), &arguments));
    eventually("Prometheus is ready", || {
        TcpStream::connect(address).is_ok() && Wire::to(address).get("/-/ready").status == 200
    });
    let has_data = |query: &str| {
        let query = query.replace("$instance", ".*").replace("$route", ".*").replace("$__rate_interval", "1m");
        let encoded: String = form_urlencoded::byte_serialize(query.as_bytes()).collect();
        let answer = Wire::to(address).get(&format!("/api/v1/query?query={encoded}")).json();
        assert_eq!(answer["status"], "success", "{query}: {answer}");
        answer["data"]["result"].as_array().unwrap().iter().any(|series| series["value"][1] != "NaN")
    };
    demo.await_text("Your turn");
    let grafana: Value = serde_json::from_str(&example("grafana-dashboard.json")).unwrap();
    let targets = grafana["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let mut queries: Vec<String> = targets.map(|target| target["expr"].as_str().unwrap().to_owned()).collect();
    for variable in grafana["templating"]["list"].as_array().unwrap() {
        let arguments: Vec<&str> = variable["query"].as_str().unwrap().split(['(', ',', ')']).collect();
        queries.push(format!("{}{{{}!=''}}", arguments[1], arguments[2]));
    }
    assert!(queries.len() > 20);
    for query in &queries {
        eventually(query, || has_data(query));
    }
    assert!(Wire::to(address).get("/api/v1/rules").text().contains("TidegateBreakerOpen"));

    let scrape = folder.write("scrape", Wire::to(demo.admin).get("/metrics").body).path("scrape");
    let mut check = folder.command(program("promtool"), &["check", "metrics"]);
    assert_eq!(output_of(check.stdin(std::fs::File::open(scrape).unwrap())), "");
}
