//! One order for one host's certificate (RFC 8555).

use std::fmt;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use instant_acme::{AuthorizationStatus, ChallengeType, Identifier, NewOrder, Order, OrderStatus, RetryPolicy};

use super::client::Client;
use super::record::{Certificate, Issued};
use super::{Context, wall_clock};
use crate::config::tls::acme::{Answering, Challenge, ChallengeKind};
use crate::config::tls::covers;

const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(120));

/// In an order's error, this says that the other kind of challenge may do better.
#[derive(Debug)]
pub struct ChallengeFailed(ChallengeKind);

impl fmt::Display for ChallengeFailed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self.0 {
            ChallengeKind::Http => "the HTTP-01 challenge on port 80 failed",
            ChallengeKind::TlsAlpn => "the TLS-ALPN-01 challenge on port 443 failed",
        })
    }
}

pub async fn place(context: &Context, client: &Client, host: &str, kind: ChallengeKind) -> anyhow::Result<Certificate> {
    let account = context.account.lock().await.open(&context.settings, client).await?;
    let mut order = account.new_order(&NewOrder::new(&[Identifier::Dns(host.to_owned())])).await?;
    if let Some(answering) = accept_challenge(context, &mut order, host, kind).await.context(ChallengeFailed(kind))? {
        let validated = await_validation(&mut order).await;
        if let Some(relay) = &context.relay {
            relay.withdraw(answering.challenge()).await;
        }
        validated.context(ChallengeFailed(kind))?;
    }

    let key = order.finalize().await?;
    let chain = order.poll_certificate(&POLLING).await?;
    let certificate = Certificate::try_from(Issued { chain, key, obtained_at: wall_clock(), challenge: kind });
    let certificate = certificate.map_err(|why| anyhow!("the authority's certificate cannot be used: {why}"))?;
    ensure!(covers(&certificate.key, host), "the authority's certificate is for another host");
    Ok(certificate)
}

/// `None` if the authority still trusts an earlier validation.
async fn accept_challenge(
    context: &Context,
    order: &mut Order,
    host: &str,
    kind: ChallengeKind,
) -> anyhow::Result<Option<Answering>> {
    let mut authorizations = order.authorizations();
    let Some(mut authorization) = authorizations.next().await.transpose()? else { return Ok(None) };
    if authorization.status == AuthorizationStatus::Valid {
        return Ok(None);
    }
    let wanted = match kind {
        ChallengeKind::Http => ChallengeType::Http01,
        ChallengeKind::TlsAlpn => ChallengeType::TlsAlpn01,
    };
    let mut offered = authorization.challenge(wanted).context("the authority does not offer it")?;
    let key_authorization = offered.key_authorization().as_str().to_owned();
    let challenge = Challenge { kind, host: host.to_owned(), token: offered.token.clone(), key_authorization };
    let answering = challenge.clone().start_answering()?;
    if let Some(relay) = &context.relay {
        relay.announce(&challenge).await;
    }
    offered.set_ready().await?;
    Ok(Some(answering))
}

async fn await_validation(order: &mut Order) -> anyhow::Result<()> {
    if order.poll_ready(&POLLING).await? == OrderStatus::Ready {
        return Ok(());
    }
    // Some authorities give the reason only with the challenge.
    if let Some(mut authorization) = order.authorizations().next().await.transpose()?
        && let Some(problem) = authorization.refresh().await?.challenges.iter().find_map(|each| each.error.clone())
    {
        return Err(problem.into());
    }
    bail!("the authority gave no reason")
}
