//! The autoscaler's metrics: prometheus-adapter's queries, asked of a real Prometheus about real gateways.

use std::net::{SocketAddr, TcpStream};
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::project::read;
use crate::support::*;

const CONFIG: &str = "
    forecast: {step: 1h}
    routes: {shop: {respond: {}}, cart: {prefix: /cart, respond: {}}}";

/// A gateway whose routes have had 100 and 20 requests a second for two weeks.
fn with_history(now: u64) -> Gateway {
    let (folder, step) = (Folder::new(), 3_600_000_000u64);
    let routes = json!({"shop": vec![100.0; 336], "cart": vec![20.0; 336]});
    let history = json!({"format": 1, "data": {"step": step, "until": now / 3_600 * step, "routes": routes}});
    std::fs::create_dir(folder.path("tidegate-state")).unwrap();
    let gateway = folder.write("tidegate-state/history.json", history.to_string()).start(CONFIG);
    eventually("it forecasts", || gateway.metric("forecast_requests_per_second", &[]) > 0.0);
    gateway
}

/// A gateway's metrics, as scraped from a pod at a time.
fn samples(metrics: &str, pod: &str, time: u64) -> String {
    let sample = |line: &str| {
        let (series, value) = line.rsplit_once(' ').unwrap();
        let (name, labels) =
            series.split_once('{').map_or((series, "}".into()), |(name, rest)| (name, format!(",{rest}")));
        format!("{name}{{namespace=\"tidegate\",pod=\"{pod}\"{labels} {value} {time}\n")
    };
    metrics.lines().filter(|line| !line.starts_with('#')).map(sample).collect()
}

#[test]
#[ignore = "needs Prometheus: run scripts/test"]
fn the_adapters_queries_give_each_pods_rates() {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let (busy, idle, folder) = (with_history(now), start(CONFIG), Folder::new());
    let scrape = |gateway: &Gateway| gateway.admin("GET /metrics", "").text();
    // Nothing here runs short, so the shedding is written in: by the gateway itself, and for an upstream.
    let shedding = |count: u64| {
        let own = r#"tidegate_shed_total{name="",priority="low",scope="gateway"}"#;
        let metrics = scrape(&busy).replace(&format!("{own} 0"), &format!("{own} {count}"));
        format!("{metrics}{} {count}\n", own.replace("gateway", "upstream"))
    };
    let traffic = |count| ["/", "/cart"].map(|path| busy.statuses(count, path, &[]));
    traffic(50);
    eventually("shedding is counted", || scrape(&busy).contains("tidegate_shed_total"));
    let mut stored = samples(&shedding(50), "busy", now - 50);
    traffic(100);
    stored += &(samples(&shedding(200), "busy", now) + &samples(&scrape(&idle), "idle", now));
    folder
        .write("samples.txt", stored + &samples(&scrape(&busy), "other", now) + "# EOF\n")
        .write("prometheus.yml", "");
    let loading = ["tsdb", "create-blocks-from", "openmetrics", "samples.txt", "data"];
    let said = output_of(&mut folder.command(program("promtool"), &loading));
    assert!(said.contains("BLOCK ULID"), "{said}");

    let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
    let options =
        ["--config.file=prometheus.yml", "--storage.tsdb.path=data", &format!("--web.listen-address={address}")];
    let _prometheus = Process::quiet(&mut folder.command(program("prometheus"), &options));
    eventually("Prometheus starts", || {
        TcpStream::connect(address).is_ok() && Wire::to(address).get("/-/ready").status == 200
    });
    let ask = |query: &Value| -> Vec<(String, f64)> {
        let query = query.as_str().unwrap().replace("<<.GroupBy>>", "pod");
        let query = query.replace("<<.LabelMatchers>>", r#"namespace="tidegate",pod=~"busy|idle""#);
        let query: String = form_urlencoded::byte_serialize(query.as_bytes()).collect();
        let answer = Wire::to(address).get(&format!("/api/v1/query?time={now}&query={query}")).json();
        let value = |each: &Value| each["value"][1].as_str().unwrap().parse::<f64>().unwrap().round();
        let results = answer["data"]["result"].as_array().unwrap().iter();
        let mut by_pod: Vec<_> =
            results.map(|each| (each["metric"]["pod"].as_str().unwrap().to_owned(), value(each))).collect();
        by_pod.sort_by_key(|(pod, _)| pod.clone());
        by_pod
    };

    let [rules, autoscaler] = ["adapter-rules", "autoscaler"].map(|name| {
        serde_yaml::from_str::<Value>(&read(format!("examples/kubernetes/autoscaling/{name}.yaml"))).unwrap()
    });
    // 200 requests, a forecast of 100 + 20, and 150 requests shed; the counts are over 50 seconds.
    for (index, expected) in [4.0, 120.0, 3.0].into_iter().enumerate() {
        let rule = &rules["rules"][index];
        assert_eq!(rule["name"]["as"], autoscaler["spec"]["metrics"][index]["pods"]["metric"]["name"]);
        assert_eq!(ask(&rule["seriesQuery"]).len(), 3);
        assert_eq!(ask(&rule["metricsQuery"]), [("busy".to_owned(), expected), ("idle".to_owned(), 0.0)], "{rule}");
    }
}
