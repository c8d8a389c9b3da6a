//! The task that keeps one host's certificate fresh.

use std::rc::Rc;

use super::client::Client;
use super::order::{self, ChallengeFailed};
use super::record::{Failure, Record};
use super::shared::SharedRecords;
use super::{CertificateStatus, Context, date, wall_clock};
use crate::base::clock;
use crate::config::tls::acme::ChallengeKind;
use crate::policy::renewal::{self, Backoff};
use crate::policy::{MINUTE, Micros, SECOND};
use crate::telemetry::events::{self, Kind};
use crate::telemetry::metrics::METRICS;

/// The wall clock may be set, and the store may get a newer record or lose one.
const LONGEST_SLEEP: Micros = MINUTE;
/// How often to look again while another gateway orders, or the store is down.
const POLL_INTERVAL: Micros = SECOND;
/// The authority writes part of the reason.
const MAX_REASON_CHARS: usize = 500;

pub struct Host {
    context: Rc<Context>,
    name: String,
    record: Record,
    is_saved: bool,
}

impl Host {
    pub async fn keep_certified(context: Rc<Context>, name: String) {
        let record = Record::load(&context.settings.folder(), &name);
        let mut host = Self { context: context.clone(), name, record, is_saved: true };
        host.publish();
        loop {
            let is_in_step = match &context.shared {
                Some(shared) => host.exchange(shared).await,
                None => true,
            };
            if host.is_due() {
                host.order_in_turn().await;
            }
            if !host.is_saved {
                host.is_saved = host.record.save(&context.settings.folder(), &host.name).await.is_ok();
            }
            let longest = if is_in_step { LONGEST_SLEEP } else { 5 * POLL_INTERVAL };
            clock::sleep(host.next_order().saturating_sub(wall_clock()).clamp(POLL_INTERVAL, longest)).await;
        }
    }

    fn next_order(&self) -> Micros {
        renewal::next_order(self.record.dates(), self.record.backoff(), self.context.started_at, wall_clock())
    }

    fn is_due(&self) -> bool {
        self.next_order() <= wall_clock()
    }

    /// False if the store is down.
    async fn exchange(&mut self, shared: &SharedRecords) -> bool {
        let Some(record) = shared.exchange(&self.name, &self.record).await else { return false };
        self.adopt_if_newer(record).await;
        true
    }

    /// Orders, unless another gateway of the fleet does.
    async fn order_in_turn(&mut self) {
        let context = self.context.clone();
        let _permit = context.order_permits.acquire().await;
        let Some(shared) = &context.shared else { return self.adopt(self.order().await).await };
        let Some(claim) = shared.claim(&self.name).await else {
            if renewal::may_order_alone(self.record.dates(), shared.outage().unwrap_or(0), wall_clock()) {
                self.adopt(self.order().await).await;
            }
            return;
        };
        self.adopt_if_newer(claim.record).await;
        if !claim.is_won {
            return;
        }
        if self.is_due() {
            let record = tokio::select! {
                record = self.order() => record,
                never = shared.hold(&self.name) => never,
            };
            self.adopt(record).await;
        }
        // If the record cannot be written now, the lock keeps the others waiting for a later try.
        if self.exchange(shared).await {
            shared.release(&self.name).await;
        }
    }

    /// Returns the record as the order leaves it.
    async fn order(&self) -> Record {
        let (context, kind) = (&self.context, self.challenge_kind());
        let client = Client::new(&context.settings.acme.tls, &context.gateway.snapshot.load().config.dns_servers);
        let mut result = order::place(context, &client, &self.name, kind).await;
        if let Err(error) = &result
            && context.account.lock().await.forget_if_unknown(error)
        {
            result = order::place(context, &client, &self.name, kind).await;
        }
        METRICS.certificate_orders.with_label_values(&[if result.is_ok() { "success" } else { "failure" }]).inc();
        match result {
            Ok(certificate) => Record { certificate: Some(certificate), failure: None },
            Err(error) => {
                let reason =
                    format!("{error:#}").replace(char::is_control, " ").chars().take(MAX_REASON_CHARS).collect();
                let backoff =
                    Backoff::after_failure(self.record.backoff(), client.asked_wait(), wall_clock(), fastrand::f64());
                // A firewall may block either port.
                let next_challenge = match kind {
                    _ if !error.is::<ChallengeFailed>() => kind,
                    ChallengeKind::Http => ChallengeKind::TlsAlpn,
                    ChallengeKind::TlsAlpn => ChallengeKind::Http,
                };
                let failure = Some(Failure { reason, backoff, next_challenge });
                Record { certificate: self.record.certificate.clone(), failure }
            }
        }
    }

    fn challenge_kind(&self) -> ChallengeKind {
        let listeners = &self.context.gateway.snapshot.load().config.listeners;
        let serves_plain_http = listeners.iter().any(|listener| listener.tls.is_none() && !listener.decides);
        if serves_plain_http { self.record.next_challenge() } else { ChallengeKind::TlsAlpn }
    }

    async fn adopt_if_newer(&mut self, record: Record) {
        if record.is_newer_than(&self.record) {
            self.adopt(record).await;
        }
    }

    async fn adopt(&mut self, record: Record) {
        let (host, is_new_certificate) = (self.name.clone(), record.dates() != self.record.dates());
        self.record = record;
        let saved = self.record.save(&self.context.settings.folder(), &host).await;
        self.is_saved = saved.is_ok();
        self.publish();
        if let Some(dates) = self.record.dates().filter(|_| is_new_certificate) {
            let message = format!("{host} has a new certificate, valid until {}", date(dates.not_after));
            events::notice(Kind::Certificate, &host, message);
        }
        if let Some(Failure { reason, backoff, .. }) = &self.record.failure {
            let next_try = date(backoff.retry_at);
            let message = format!("cannot get a certificate for {host}, and will try again at {next_try}: {reason}");
            events::trouble(Kind::Certificate, &host, message);
        }
        if let Err(why) = saved {
            let message = format!("the certificate of {host} cannot be kept in `state_dir`: {why}");
            events::trouble(Kind::Certificate, &host, message);
        }
    }

    /// Shows the record to the listeners and the admin API.
    fn publish(&self) {
        self.record.serve(&self.name);
        let status = CertificateStatus {
            expires_at: self.record.dates().map(|dates| dates.not_after),
            next_order_at: self.next_order(),
            error: self.record.failure.as_ref().map(|failure| failure.reason.clone()),
        };
        self.context.gateway.certificate_statuses.lock().insert(self.name.clone(), status);
    }
}
