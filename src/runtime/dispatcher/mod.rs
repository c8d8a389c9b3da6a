//! Delivers queued requests. Each route that has a backlog gets one task, which starts with the oldest request.

mod backlogs;
mod claims;
mod delivery;

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, spawn_local};

use super::Gateway;
use crate::base::clock;
use crate::features::fallback::queue::Queue;
use crate::policy::{HOUR, MILLISECOND, MINUTE, SECOND};
use crate::telemetry::events::{self, Kind};
use claims::Claims;
use delivery::Delivery;

/// The most deliveries that are made out of turn at once.
const MAX_EXPEDITED: usize = 64;

pub(super) async fn run(gateway: Arc<Gateway>) {
    let Some(queue) = gateway.snapshot.load().components.queue.clone() else { return };
    spawn_local(tidy(queue.clone()));
    let claims = Claims::default();
    tokio::join!(
        dispatch(&gateway, &queue, &claims),
        expedite(&gateway, &queue, &claims),
        backlogs::share(&gateway, &queue),
        reclaim(&queue)
    );
}

async fn dispatch(gateway: &Arc<Gateway>, queue: &Arc<Queue>, claims: &Claims) {
    let mut dispatcher: HashMap<String, JoinHandle<()>> = HashMap::new();
    loop {
        dispatcher.retain(|_, task| !task.is_finished());
        for (route, _) in queue.depths().unwrap_or_default().into_iter().filter(|(_, depth)| depth.waiting > 0) {
            dispatcher.entry(route).or_insert_with_key(|route| {
                spawn_local(deliver_backlog(gateway.clone(), queue.clone(), claims.clone(), route.clone()))
            });
        }
        clock::sleep(10 * MILLISECOND).await;
        clock::within(SECOND, queue.arrivals.notified()).await;
    }
}

/// Delivers early the requests that live writes are waiting for. If one is skipped, its live write asks again.
async fn expedite(gateway: &Arc<Gateway>, queue: &Arc<Queue>, claims: &Claims) {
    let places = Arc::new(Semaphore::new(MAX_EXPEDITED));
    loop {
        queue.urgency.notified().await;
        for (number, route) in queue.expedited.take() {
            let Some(held) = places.clone().try_acquire_owned().ok().zip(claims.claim(number)) else { continue };
            let (gateway, queue, claims) = (gateway.clone(), queue.clone(), claims.clone());
            spawn_local(async move {
                let (gateway, queue, claims, route, dead_letters_in_a_row) =
                    (&gateway, &queue, &claims, &route, &Cell::new(0));
                Delivery { gateway, queue, claims, route, number, is_alone: false, dead_letters_in_a_row }.run().await;
                drop(held);
            });
        }
    }
}

async fn deliver_backlog(gateway: Arc<Gateway>, queue: Arc<Queue>, claims: Claims, route: String) {
    let dead_letters_in_a_row = Cell::new(0);
    let mut deliveries = FuturesUnordered::new();
    if !gateway.snapshot.load().config.routes.contains_key(&route) {
        events::trouble(
            Kind::Queue,
            &route,
            format!("queued requests are waiting for route {route}, which is not in the config"),
        );
    }
    loop {
        let config = gateway.snapshot.load().config.clone();
        let concurrency =
            config.routes.get(&route).and_then(|route| route.queue()).map_or(1, |queue| queue.concurrency);
        while deliveries.len() < concurrency
            && let Ok(Some(number)) = queue.first_waiting(&route, |number| claims.is_free(number))
        {
            let claim = claims.claim(number);
            let delivery = Delivery {
                gateway: &gateway,
                queue: &queue,
                claims: &claims,
                route: &route,
                number,
                is_alone: concurrency == 1,
                dead_letters_in_a_row: &dead_letters_in_a_row,
            };
            deliveries.push(async move {
                delivery.run().await;
                drop(claim);
            });
        }
        if clock::within(100 * MILLISECOND, deliveries.next()).await == Some(None) {
            return;
        }
    }
}

async fn tidy(queue: Arc<Queue>) {
    loop {
        if !queue.tidy().await {
            clock::sleep(MINUTE).await;
        }
    }
}

/// Compacts the database once an hour. While the disk is full, it also does so each time that the backlog has halved.
async fn reclaim(queue: &Queue) {
    let (mut most, mut due) = (0, 0);
    loop {
        if let Ok(depths) = queue.depths() {
            let held: u64 = depths.values().map(|depth| depth.waiting + depth.dead).sum();
            most = most.max(held);
            if (2 * held < most || clock::now() >= due) && queue.is_short_of_room() {
                queue.compact().await;
                (most, due) = (held, clock::now() + HOUR);
            }
        }
        clock::sleep(SECOND).await;
    }
}
