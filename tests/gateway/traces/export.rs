//! How spans reach the collector, and what happens when they cannot.

use std::net::TcpStream;
use std::process::Stdio;

use rustix::process::Signal;

use super::collector::{Collector, start_with_variables};
use crate::support::*;

const ROUTES: &str = "routes: {all: {respond: {}}}\n";

#[test]
#[ignore = "needs otel-tui: run scripts/test"]
fn the_opentelemetry_collectors_receiver_reads_the_spans() {
    let (folder, port, upstream) = (Folder::new(), free_port(), Upstream::named("a"));
    // otel-tui is the Collector with a screen, so it needs a terminal. It ends when that closes.
    let viewer = format!(
        "stty cols 250 rows 100; exec '{}' --host 127.0.0.1 --http {port} --grpc {} --disable-internal-metrics",
        program("otel-tui").display(),
        free_port()
    );
    let mut command = folder.command(program("script"), &["-qfc", &viewer, "/dev/null"]);
    command.env("TERM", "xterm").env("AUTH_TOKEN", "let-me-in").stdin(Stdio::piped());
    let _terminal = Process(command.stdout(std::fs::File::create(folder.path("screen")).unwrap()).spawn().unwrap());
    eventually("the receiver listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());

    let config = format!(
        "tracing: {{otlp: 'http://127.0.0.1:{port}', service_name: edge-7, headers: {{Authorization: Bearer let-me-in}}}}\n\
         routes: {{user: {{path: '/users/{{id}}', upstream: '{upstream}'}}}}"
    );
    let gateway = start_with_variables(&config, &[("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")]);
    gateway.get("/users/7");
    eventually("the spans are accepted", || gateway.metric("trace_spans_total", &["result=exported"]) == 2.0);
    eventually("the trace is shown", || {
        let screen = String::from_utf8_lossy(&std::fs::read(folder.path("screen")).unwrap()).into_owned();
        screen.contains("/users/{id}") && screen.contains("edge-7")
    });
}

#[test]
fn a_collector_that_hangs_costs_only_spans() {
    let collector = Collector::new();
    collector.0.hold(true);
    let config = format!("{ROUTES}tracing: {{otlp: '{}'}}", collector.0);
    let mut gateway =
        start_with_variables(&config, &[("OTEL_BSP_MAX_QUEUE_SIZE", "10"), ("OTEL_EXPORTER_OTLP_TIMEOUT", "900000")]);
    gateway.get("/");
    collector.0.await_hits(1);
    assert_eq!(gateway.passes("/", &[]), 30);
    eventually("spans are dropped", || gateway.metric("trace_spans_total", &["result=dropped"]) == 20.0);
    gateway.signal(Signal::TERM);
    assert!(gateway.process.wait().success());
}

#[test]
fn a_batch_is_sent_again_only_if_the_protocol_allows_it_and_only_a_few_times() {
    for (status, tries) in [(503, 3), (400, 1)] {
        let collector = Collector::new();
        collector.0.set_status(status);
        let gateway = collector.gateway("", ROUTES);
        gateway.get("/lost");
        eventually("the span is dropped", || gateway.metric("trace_spans_total", &["result=dropped"]) == 1.0);
        assert_eq!(collector.0.hits(), tries);
        gateway.await_log(&format!("cannot send spans to the collector: it answered {status}"));

        collector.0.set_status(200);
        gateway.get("/kept");
        eventually("the next is exported", || gateway.metric("trace_spans_total", &["result=exported"]) == 1.0);
    }
}

#[test]
fn spans_that_the_collector_rejects_count_as_dropped() {
    let one_rejected = [0x0a, 0x02, 0x08, 0x01];
    let collector = Collector(Upstream::answering(move |_| response(200, &[], one_rejected)));
    let gateway = collector.gateway("", ROUTES);
    gateway.get("/");
    eventually("the span is dropped", || gateway.metric("trace_spans_total", &["result=dropped"]) == 1.0);
}

#[test]
fn no_span_is_lost_to_a_reload_or_a_stop() {
    let (old, new, upstream) = (Collector::new(), Collector::new(), Upstream::named("a"));
    let config = |collector: &Collector| {
        format!("tracing: {{otlp: '{}'}}\nroutes: {{all: {{upstream: '{upstream}'}}}}", collector.0)
    };
    let gateway = start_with_variables(&config(&old), &[]);
    upstream.hold(true);
    let mut wire = gateway.connect();
    wire.begin("GET /before", &[], b"");
    upstream.await_hits(1);
    gateway.reload(&config(&new));
    upstream.hold(false);
    gateway.get("/after");
    old.trace_where(|span| span["url.path"] == "/before");
    new.trace_where(|span| span["url.path"] == "/after");

    let mut gateway = start_with_variables(&config(&new), &[("OTEL_BSP_SCHEDULE_DELAY", "900000")]);
    gateway.get("/last");
    gateway.signal(Signal::TERM);
    new.trace_where(|span| span["url.path"] == "/last");
    assert!(gateway.process.wait().success());
}

#[test]
fn the_standard_variables_fill_in_what_the_file_leaves_out() {
    let collector = Collector::new();
    let endpoint = format!("{}/otlp/", collector.0);
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*endpoint),
        ("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Basic%20a2V5==, x-team=a"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
        ("OTEL_RESOURCE_ATTRIBUTES", "service.name=ignored,zone=eu%2C1"),
        ("OTEL_SERVICE_NAME", "edge"),
        ("OTEL_TRACES_SAMPLER", "always_off"),
    ];
    let gateway =
        start_with_variables(&format!("{ROUTES}tracing: {{sample: 100%, headers: {{X-Team: b}}}}"), &variables);
    gateway.get("/");
    let ((span, _), sent) = (collector.trace("GET /*"), collector.0.last());
    assert_eq!([&span["service.name"], &span["zone"]], ["edge", "eu,1"]);
    assert!(sent.first_line.starts_with("POST /otlp/v1/traces "), "{}", sent.first_line);
    assert_eq!([sent.all("authorization"), sent.all("x-team")], [["Basic a2V5=="], ["b"]]);
}

#[test]
fn check_says_where_traces_go_and_what_is_wrong_with_a_variable() {
    let ratio = [("OTEL_TRACES_SAMPLER", "parentbased_traceidratio"), ("OTEL_TRACES_SAMPLER_ARG", "0.07")];
    for (tracing, variables, expected) in [
        ("true", &[][..], "; traces 100% of requests, to http://localhost:4318\n"),
        ("{otlp: 'https://a.test/secret', sample: 1%}", &ratio, "traces 1% of requests, to https://a.test\n"),
        ("true", &ratio, "traces 7% of requests"),
        ("true", &[("OTEL_SDK_DISABLED", "TRUE")], " flags\n"),
        ("true", &[("OTEL_EXPORTER_OTLP_HEADERS", "secret")], "OTEL_EXPORTER_OTLP_HEADERS is ignored"),
        ("true", &[("OTEL_EXPORTER_OTLP_ENDPOINT", "http://a:secret@b")], "cannot hold a user name or password"),
        ("true", &[("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")], "traces are sent over HTTP"),
        ("{otlp: 'http://a.test:4317'}", &[], "port 4317 is usually OTLP over gRPC"),
        ("{sample: 5}", &[], "expected a share"),
    ] {
        let folder = Folder::new();
        folder.write("tidegate.yaml", format!("{ROUTES}tracing: {tracing}"));
        let printed = output_of(folder.command(BINARY, &["check"]).envs(variables.iter().copied()));
        assert!(printed.contains(expected) && !printed.contains("secret"), "{printed}");
    }
}
