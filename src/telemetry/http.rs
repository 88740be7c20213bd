use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header::CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::serve::Listener;
use axum::{Router, routing::get};
use futures::{StreamExt, stream};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::Metrics;

/// Connections that stay open use up the process's files, and the probes then fail. So each gets one request and this
/// long, whether its client sends nothing, stops halfway, or never reads the answer.
const LIFETIME: Duration = Duration::from_secs(15);
/// Beyond this the oldest is closed. Refusing the newest would refuse the probes.
const MAX_CONNECTIONS: usize = 128;

pub trait Probed: Send + Sync {
    fn metrics(&self) -> &Metrics;
    fn readiness(&self) -> Result<(), String>;
    fn liveness(&self) -> Result<(), String>;
}

type Subject = State<Arc<dyn Probed>>;

/// Serves on the thread that does the work, so that a probe times out if that thread is stuck.
pub async fn serve(mut listener: TcpListener, subject: Arc<dyn Probed>) -> std::io::Result<()> {
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/readyz", get(async |State(subject): Subject| answer(subject.readiness())))
        .route("/healthz", get(async |State(subject): Subject| answer(subject.liveness())))
        .with_state(subject);
    let mut open = VecDeque::<JoinHandle<_>>::new();
    loop {
        // axum's accept waits out errors, such as too many open files.
        let (stream, _) = Listener::accept(&mut listener).await;
        open.retain(|task| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        let service = TowerToHyperService::new(routes.clone());
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        open.push_back(tokio::spawn(tokio::time::timeout(LIFETIME, connection)));
    }
}

/// Sent as it is rendered, so that a scrape neither holds the whole text nor holds up a repair.
async fn metrics(State(subject): Subject) -> impl IntoResponse {
    let text = stream::iter(subject.metrics().render()).chunks(32).then(async |parts| {
        tokio::task::yield_now().await;
        Ok::<_, Infallible>(parts.concat())
    });
    ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], Body::from_stream(text))
}

fn answer(health: Result<(), String>) -> impl IntoResponse {
    health.map(|()| "ok\n").map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why + "\n"))
}
