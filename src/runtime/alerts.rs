//! Sends an alert when a finding that has one begins, and when it ends. Each receiver has its own task on the main
//! thread, so a slow one delays neither traffic nor other receivers. Each time that a problem comes back, it must stay
//! away for longer before its alert is resolved.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use http::header::CONTENT_TYPE;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Gateway, findings};
use crate::base::clock;
use crate::config::fleet::Receiver;
use crate::features::resilience::retry_after;
use crate::policy::{MILLISECOND, MINUTE, Micros, SECOND, retry};
use crate::telemetry::events::{self, Kind};
use crate::telemetry::metrics::METRICS;
use crate::upstream::Upstream;

const LOOK_EVERY: Micros = 100 * MILLISECOND;
/// With thousands of routes, looking takes a while. The pause then grows to this many times as long.
const PAUSE_PER_WORK: u64 = 50;
/// How long a problem must be gone before its alert is resolved. This grows each time that the problem returns.
const SHORTEST_CALM: Micros = SECOND;
const LONGEST_CALM: Micros = 5 * MINUTE;
/// Alertmanager forgets an alert that is not sent again.
const REPEAT_EVERY: Micros = 30 * SECOND;
/// A receiver's `Retry-After` is obeyed up to this.
const LONGEST_PAUSE: Micros = 10 * MINUTE;
const MAX_UNSENT: usize = 1_000;
const MAX_PER_POST: usize = 100;

/// An alert's name, and what it is about.
type Subject = (&'static str, String);

#[derive(Clone)]
struct Alert {
    subject: Subject,
    summary: String,
    description: String,
    began: Micros,
    last_seen: Micros,
    has_ended: bool,
    calm_needed: Micros,
}

pub(super) async fn inform(gateway: Arc<Gateway>, receiver: Receiver) {
    let unsent = Mutex::default();
    tokio::join!(watch(&gateway, receiver.is_alertmanager, &unsent), post_all(&gateway, &receiver, &unsent));
}

async fn watch(gateway: &Gateway, repeats: bool, unsent: &Mutex<VecDeque<Alert>>) {
    let (mut alerts, mut repeated_at) = (BTreeMap::<Subject, Alert>::new(), clock::now());
    loop {
        let (now, mut news) = (clock::now(), Vec::new());
        let findings = findings::report(gateway).findings;
        let time_taken = clock::now() - now;
        for finding in findings {
            let Some(name) = finding.alert else { continue };
            let (subject, summary, description) = ((name, finding.subject), finding.title, finding.detail);
            match alerts.get_mut(&subject) {
                Some(alert) if !alert.has_ended => {
                    (alert.last_seen, alert.summary, alert.description) = (now, summary, description);
                }
                earlier => {
                    let calm_needed =
                        earlier.map_or(SHORTEST_CALM, |earlier| (4 * earlier.calm_needed).min(LONGEST_CALM));
                    let alert = Alert {
                        subject: subject.clone(),
                        summary,
                        description,
                        began: now,
                        last_seen: now,
                        has_ended: false,
                        calm_needed,
                    };
                    news.push(alert.clone());
                    alerts.insert(subject, alert);
                }
            }
        }
        for alert in alerts.values_mut().filter(|alert| !alert.has_ended && now >= alert.last_seen + alert.calm_needed)
        {
            alert.has_ended = true;
            news.push(alert.clone());
        }
        alerts.retain(|_, alert| now < alert.last_seen + 2 * LONGEST_CALM);
        if repeats && now >= repeated_at + REPEAT_EVERY && unsent.lock().is_empty() {
            news.extend(alerts.values().filter(|alert| !alert.has_ended).cloned());
            repeated_at = now;
        }
        for alert in news {
            let mut unsent = unsent.lock();
            if unsent.len() == MAX_UNSENT {
                unsent.pop_front();
            }
            unsent.push_back(alert);
        }
        clock::sleep(LOOK_EVERY.max(PAUSE_PER_WORK * time_taken).min(SECOND)).await;
    }
}

async fn post_all(gateway: &Gateway, receiver: &Receiver, unsent: &Mutex<VecDeque<Alert>>) {
    let name = receiver.server.servers.first().map(|server| server.origin.to_string()).unwrap_or_default();
    let server = Upstream::own("alerts", &receiver.server, &gateway.snapshot.load().config.dns_servers);
    let (mut batch, mut failures) = (Vec::new(), 0);
    loop {
        clock::sleep(if failures == 0 {
            5 * LOOK_EVERY
        } else {
            retry::backoff(SECOND, failures - 1, fastrand::f64())
        })
        .await;
        batch.extend(std::iter::from_fn(|| unsent.lock().pop_front()).take(MAX_PER_POST - batch.len()));
        if batch.is_empty() {
            continue;
        }
        let mut request =
            http::Request::new(body(&batch, &gateway.name(), receiver.is_alertmanager).to_string().into_bytes());
        (*request.method_mut(), *request.uri_mut()) = (http::Method::POST, receiver.path.clone().into());
        request.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static("application/json"));
        request.headers_mut().extend(receiver.headers.clone());
        let answer = server.fetch(request, 10 * SECOND).await;
        let failure = match &answer {
            Ok(response) => (!response.status().is_success()).then(|| format!("it answered {}", response.status())),
            Err(cause) => Some(cause.to_string()),
        };
        METRICS.alerts_sent.with_label_values(&[if failure.is_none() { "success" } else { "failure" }]).inc();
        match failure {
            None => (batch, failures) = (Vec::new(), 0),
            Some(_) if failures > 0 => failures += 1,
            Some(why) => {
                failures = 1;
                events::trouble(
                    Kind::Alert,
                    &name,
                    format!("cannot send alerts to {name}, and will keep trying: {why}"),
                );
            }
        }
        // A `Retry-After` that cannot be parsed is reported as the longest possible wait.
        let asked_pause = answer.ok().and_then(|response| retry_after(&response.map(Into::into)));
        if let Some(pause) = asked_pause.filter(|pause| failures > 0 && *pause != Micros::MAX) {
            clock::sleep(pause.min(LONGEST_PAUSE)).await;
        }
    }
}

fn body(alerts: &[Alert], gateway: &str, is_for_alertmanager: bool) -> Value {
    let as_json = |alert: &Alert| {
        let ends = if alert.has_ended { alert.last_seen + LOOK_EVERY } else { clock::now() + 4 * REPEAT_EVERY };
        let mut json = json!({
            "labels": {"alertname": alert.subject.0, "subject": alert.subject.1, "instance": gateway, "severity": "warning"},
            "annotations": {"summary": alert.summary, "description": alert.description},
            "startsAt": clock::timestamp(alert.began),
            "endsAt": (alert.has_ended || is_for_alertmanager).then(|| clock::timestamp(ends)),
        });
        if !is_for_alertmanager {
            json["status"] = if alert.has_ended { "resolved" } else { "firing" }.into();
        }
        json
    };
    let listed: Value = alerts.iter().map(as_json).collect();
    let line = |Alert { summary, description, has_ended, .. }: &Alert| {
        if *has_ended {
            format!("Over on {gateway}: {summary}")
        } else {
            format!("Trouble on {gateway}: {summary}. {description}")
        }
    };
    // Chat services show `text`, and read angle brackets in it as commands.
    let text = alerts
        .iter()
        .map(line)
        .collect::<Vec<_>>()
        .join("\n")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    if is_for_alertmanager { listed } else { json!({"text": text, "alerts": listed}) }
}
