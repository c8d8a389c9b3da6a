//! Lets any gateway report the status of a request that another has queued. The question and the answer go through the
//! store and expire within seconds. Nothing is written there until a client asks.

use crate::features::fallback::queue::{self, relay};
use crate::features::store::Session;
use crate::features::store::request::SharedEntry;
use crate::policy::SECOND;
use crate::runtime::Gateway;

pub async fn relay(gateway: &Gateway, session: &mut Session) -> Option<()> {
    let components = &gateway.snapshot.load_full().components;
    let questions = &components.relay.as_ref()?.0;
    let queues: Vec<String> = gateway.fleet.lock().members.iter().filter_map(|member| member.queue.clone()).collect();
    let can_be_answered = |ticket: &str| queues.iter().any(|id| queue::issuer_of(ticket) == Some(id));
    questions.lock().retain(|question| !question.reply_to.is_closed() && can_be_answered(&question.ticket));
    let asked: Vec<String> = questions.lock().iter().map(|question| format!("?{}", question.ticket)).collect();
    if asked.is_empty() && components.queue.is_none() {
        return None;
    }
    let asked: std::collections::BTreeSet<&String> = asked.iter().collect();
    let entries: Vec<SharedEntry> = asked
        .into_iter()
        .map(|name| SharedEntry { name, value: b"", ttl: relay::PATIENCE / 4, is_claim: false })
        .collect();
    let map = session.shared_map("tickets", &entries).await.ok()?;

    let answered: Vec<_> = questions.lock().extract_if(.., |question| map.contains_key(&question.ticket)).collect();
    for question in answered {
        _ = serde_json::from_slice(&map[&question.ticket]).map(|shown| question.reply_to.send(shown));
    }
    let queue = components.queue.as_ref()?;
    let own = map
        .keys()
        .filter_map(|name| name.strip_prefix('?'))
        .filter(|ticket| queue::issuer_of(ticket) == Some(&queue.id));
    let answers: Vec<_> =
        own.filter_map(|ticket| Some((ticket, serde_json::to_vec(&queue.look_up(ticket).ok()?).ok()?))).collect();
    for answers in answers.chunks(4) {
        let entries: Vec<SharedEntry> =
            answers.iter().map(|(name, value)| SharedEntry { name, value, ttl: SECOND / 2, is_claim: false }).collect();
        session.shared_map("tickets", &entries).await.ok()?;
    }
    Some(())
}
