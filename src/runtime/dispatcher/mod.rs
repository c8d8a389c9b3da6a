//! Delivers what is on the queue: one courier to each route that has a backlog, oldest request first.

mod backlogs;
mod delivery;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::task::{JoinHandle, spawn_local};

use super::Gateway;
use crate::base::clock;
use crate::features::fallback::queue::Queue;
use crate::policy::{HOUR, MILLISECOND, MINUTE, SECOND};
use crate::telemetry::events::{self, Kind};
use delivery::Delivery;

pub(super) async fn run(gateway: Arc<Gateway>) {
    let Some(queue) = gateway.snapshot.load().components.queue.clone() else { return };
    spawn_local(tidy(queue.clone()));
    tokio::join!(dispatch(&gateway, &queue), backlogs::share(&gateway, &queue), reclaim(&queue));
}

async fn dispatch(gateway: &Arc<Gateway>, queue: &Arc<Queue>) {
    let mut dispatcher: HashMap<String, JoinHandle<()>> = HashMap::new();
    loop {
        dispatcher.retain(|_, courier| !courier.is_finished());
        for (route, _) in queue.depths().unwrap_or_default().into_iter().filter(|(_, depth)| depth.waiting > 0) {
            dispatcher
                .entry(route)
                .or_insert_with_key(|route| spawn_local(courier(gateway.clone(), queue.clone(), route.clone())));
        }
        clock::sleep(10 * MILLISECOND).await;
        clock::within(SECOND, queue.arrivals.notified()).await;
    }
}

async fn courier(gateway: Arc<Gateway>, queue: Arc<Queue>, route: String) {
    let casualties = std::cell::Cell::new(0);
    let (mut errands, mut taken) = (FuturesUnordered::new(), BTreeSet::new());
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
        while taken.len() < concurrency
            && let Ok(Some(number)) = queue.first_waiting(&route, |number| !taken.contains(&number))
        {
            taken.insert(number);
            let delivery = Delivery {
                gateway: &gateway,
                queue: &queue,
                route: &route,
                number,
                is_alone: concurrency == 1,
                casualties: &casualties,
            };
            errands.push(async move {
                delivery.run().await;
                number
            });
        }
        match clock::within(100 * MILLISECOND, errands.next()).await {
            Some(Some(number)) => _ = taken.remove(&number),
            Some(None) => return,
            None => {}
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

/// On a full disk, compacts the database each time that the requests on it have halved, and otherwise once an hour.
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
