//! The demo's sample services. Each has a few workers, and requests wait for one, as in a real service.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::admin::{DemoFault, DemoFaults};
use crate::base::clock;
use crate::policy::{MILLISECOND, Micros};

const WORKERS: usize = 4;
const SLOWDOWN: u64 = 9;

pub struct Service {
    answer: fn(&str) -> Value,
    caching: &'static str,
    work: Micros,
    workers: Semaphore,
    slow_in: DemoFault,
    down_in: DemoFault,
    /// It is a bad release, which fails every request.
    is_broken: bool,
}

/// Each service, with the placeholder for its address in `shop.yaml`.
pub fn all(demo_faults: &DemoFaults) -> [(&'static str, Service); 6] {
    let catalog = Service {
        caching: "public, max-age=0",
        work: 40 * MILLISECOND,
        slow_in: demo_faults.slowdown.clone(),
        ..Service::new(|_| json!({"items": [{"name": "Tide table", "price": 4.5}, {"name": "Sea boots", "price": 39}]}))
    };
    let fragile = |answer| Service { down_in: demo_faults.outage.clone(), ..Service::new(answer) };
    let user = |path: &str| {
        let id = path.rsplit('/').next().unwrap_or_default();
        json!({"id": id, "name": format!("Shopper {id}")})
    };
    let search = |_: &str| json!({"results": ["Sea boots"]});
    [
        ("CATALOG", catalog),
        ("REVIEWS", Service::new(|_| json!({"stars": 4.6}))),
        ("USERS", fragile(user)),
        ("ORDERS", fragile(|_| json!({"status": "paid"}))),
        ("OLD_SEARCH", Service::new(search)),
        ("NEW_SEARCH", Service { is_broken: true, ..Service::new(search) }),
    ]
}

impl Service {
    fn new(answer: fn(&str) -> Value) -> Self {
        let (workers, slow_in, down_in) = (Semaphore::new(WORKERS), DemoFault::default(), DemoFault::default());
        Self { answer, caching: "private", work: 6 * MILLISECOND, workers, slow_in, down_in, is_broken: false }
    }

    pub async fn start(self) -> io::Result<SocketAddr> {
        let (listener, serving) = (TcpListener::bind("127.0.0.1:0").await?, Arc::new(self));
        let address = listener.local_addr();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let service = serving.clone();
                let respond = service_fn(move |request| service.clone().respond(request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), respond));
            }
        });
        address
    }

    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<String>, Infallible> {
        let _worker = self.workers.acquire().await;
        let work = self.work * if self.slow_in.is_on() { SLOWDOWN } else { 1 };
        clock::sleep(fastrand::u64(work * 3 / 4..work * 5 / 4)).await;
        let (status, body) = if self.down_in.is_on() {
            (StatusCode::INTERNAL_SERVER_ERROR, json!({"error": "the database is unreachable"}))
        } else if self.is_broken {
            (StatusCode::INTERNAL_SERVER_ERROR, json!({"error": "the search index has no column `rank`"}))
        } else {
            (StatusCode::OK, (self.answer)(request.uri().path()))
        };
        let response = Response::builder().status(status).header(CONTENT_TYPE, "application/json");
        Ok(response.header(CACHE_CONTROL, self.caching).body(format!("{body}\n")).unwrap_or_default())
    }
}
