//! Every request to the API server. Each has a deadline, and none is retried here.

mod connect;
mod inventory;
mod list;
mod objects;
mod plan;
mod resource;
mod rollouts;
mod scratch;
mod watch;
mod workloads;

use std::time::Duration;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{Method, Request};
use kube::Client;
use kube::core::Status;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use crate::class::Error;
pub use crate::karpenter::Kind;
pub use objects::PatchMode;
pub use resource::{Object, Resource};
pub use watch::Update;

#[derive(Clone)]
pub struct Cluster {
    client: Client,
    deadline: Duration,
    url: String,
}

impl Cluster {
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// `specs` are those whose secrets an error could quote.
    async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        url: &str,
        (content_type, body): (&str, String),
        specs: &[&Value],
    ) -> Result<T, Error> {
        let request = Request::builder().method(method).uri(url).header(CONTENT_TYPE, content_type);
        let request =
            request.body(body.into_bytes().into()).map_err(|error| Error::Refused(format!("{url}: {error}")))?;
        // Not kube's own `request`, which drops the headers of a refusal.
        let exchange = async {
            let (head, body) = self.client.send(request).await?.into_parts();
            Ok((head, body.collect_bytes().await?))
        };
        let response = tokio::time::timeout(self.deadline, exchange).await.map_err(|_| self.timed_out())?;
        let (head, body) = response.map_err(|error| interpret(error, specs))?;
        if !head.status.is_success() {
            // A proxy in front of the server answers in plain text.
            let plain = |_| Status::failure(&String::from_utf8_lossy(&body), "");
            let status = serde_json::from_slice(&body).unwrap_or_else(plain).with_code(head.status.as_u16());
            let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            return Err(Error::from_status(&status, seconds.map(Duration::from_secs), specs));
        }
        // Not the parser's own message, which quotes values.
        serde_json::from_slice(&body)
            .map_err(|_| Error::Unavailable(format!("the answer to {url} is not what was asked for")))
    }

    fn timed_out(&self) -> Error {
        Error::Unavailable(format!("the API server did not answer within {} s", self.deadline.as_secs()))
    }
}

fn interpret(error: kube::Error, specs: &[&Value]) -> Error {
    let kube::Error::Api(status) = &error else {
        let chain = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        return Error::unreachable(&chain.last().map(ToString::to_string).unwrap_or_default(), specs);
    };
    let seconds = status.details.as_ref().map(|details| details.retry_after_seconds).filter(|seconds| *seconds > 0);
    Error::from_status(status, seconds.map(|seconds| Duration::from_secs(seconds.into())), specs)
}
