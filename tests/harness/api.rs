use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::{AsyncBufReadExt, StreamExt};
use kube::{Client, Config};
use serde_json::{Value, json};

use super::RUNTIME;

/// A blocking client that speaks JSON and URLs.
#[derive(Clone)]
pub struct Api(pub Client);

/// A failed request. The code is 0 if there was no answer.
#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub message: String,
}

pub type Answer = Result<Value, Refusal>;

impl Api {
    pub fn new(url: &str, certificate: Option<&[u8]>, token: Option<&str>) -> Self {
        let mut config = Config::new(url.parse().unwrap());
        // With no list at all, the client would load the machine's roots, and a lab has none.
        config.root_cert = Some(certificate.into_iter().map(<[u8]>::to_vec).collect());
        config.auth_info.token = token.map(|token| token.to_owned().into());
        config.default_retry = false;
        let _inside = RUNTIME.enter();
        Self(Client::try_from(config).unwrap())
    }

    pub fn text(&self, method: &str, url: &str, content_type: &str, body: String) -> Result<String, Refusal> {
        let request = http::Request::builder().method(method).uri(url).header("content-type", content_type);
        let response = self.0.request_text(request.body(body.into_bytes()).unwrap());
        match RUNTIME.block_on(async { tokio::time::timeout(Duration::from_secs(60), response).await }) {
            Ok(Ok(text)) => Ok(text),
            Ok(Err(kube::Error::Api(status))) => Err(Refusal { code: status.code, message: status.message }),
            other => Err(Refusal { code: 0, message: format!("{other:?}") }),
        }
    }

    pub fn send(&self, method: &str, url: &str, content_type: &str, body: &Value) -> Answer {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.text(method, url, content_type, body).map(|text| serde_json::from_str(&text).unwrap_or(text.into()))
    }

    /// Null if there is no such object.
    #[track_caller]
    pub fn get(&self, url: &str) -> Value {
        match self.try_get(url) {
            Err(Refusal { code: 404, .. }) => Value::Null,
            other => other.unwrap(),
        }
    }

    pub fn try_get(&self, url: &str) -> Answer {
        self.send("GET", url, "application/json", &Value::Null)
    }

    pub fn list(&self, url: &str) -> Vec<Value> {
        self.get(url)["items"].as_array().cloned().unwrap_or_default()
    }

    pub fn post(&self, url: &str, body: &Value) -> Answer {
        self.send("POST", url, "application/json", body)
    }

    pub fn create(&self, manager: &str, object: &Value) -> Answer {
        self.post(&format!("{}?fieldManager={manager}", Self::collection(object)), object)
    }

    /// A forced server-side apply.
    pub fn apply(&self, manager: &str, object: &Value) -> Answer {
        let url = format!("{}?fieldManager={manager}&force=true", Self::url(object));
        self.send("PATCH", &url, "application/apply-patch+yaml", object)
    }

    pub fn merge(&self, manager: &str, url: &str, patch: &Value) -> Answer {
        self.send("PATCH", &format!("{url}?fieldManager={manager}"), "application/merge-patch+json", patch)
    }

    pub fn delete(&self, url: &str) -> Answer {
        self.send("DELETE", url, "application/json", &json!({}))
    }

    pub fn url(object: &Value) -> String {
        format!("{}/{}", Self::collection(object), object["metadata"]["name"].as_str().unwrap())
    }

    fn collection(object: &Value) -> String {
        let (version, kind) = (object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap().to_lowercase());
        let plural = match kind.strip_suffix('y') {
            Some(stem) => format!("{stem}ies"),
            None => format!("{kind}{}", if kind.ends_with('s') { "es" } else { "s" }),
        };
        let namespace = object["metadata"]["namespace"].as_str().map(|name| format!("/namespaces/{name}"));
        format!("/{}/{version}{}/{plural}", if version == "v1" { "api" } else { "apis" }, namespace.unwrap_or_default())
    }

    /// Every version of every object in a collection from now on.
    pub fn record(&self, collection: &str) -> Recording {
        let since = self.get(&format!("{collection}?limit=1"))["metadata"]["resourceVersion"].take();
        let url = format!("{collection}?watch=true&timeoutSeconds=3600&resourceVersion={}", since.as_str().unwrap());
        self.stream(http::Request::get(url).body(Vec::new()).unwrap())
    }

    /// Collects the lines of JSON in a response that does not end.
    pub fn stream(&self, request: http::Request<Vec<u8>>) -> Recording {
        let lines = RUNTIME.block_on(self.0.request_stream(request)).unwrap().lines();
        let events = Arc::new(Mutex::new(Vec::new()));
        let sink = events.clone();
        let task = RUNTIME.spawn(async move {
            let mut lines = Box::pin(lines);
            while let Some(Ok(line)) = lines.next().await {
                sink.lock().unwrap().push((Instant::now(), line));
            }
        });
        Recording { events, task }
    }
}

pub struct Recording {
    events: Arc<Mutex<Vec<(Instant, String)>>>,
    task: tokio::task::JoinHandle<()>,
}

impl Recording {
    /// The events since the last call, each with the time when it arrived.
    pub fn take(&self) -> Vec<(Instant, Value)> {
        let events = std::mem::take(&mut *self.events.lock().unwrap());
        events.into_iter().map(|(time, line)| (time, serde_json::from_str(&line).unwrap())).collect()
    }

    /// The versions since the last call, up to and including `last`.
    pub fn through(&self, last: &Value) -> Vec<Value> {
        let mut versions = Vec::new();
        super::eventually(|| {
            versions.extend(self.take().into_iter().map(|(_, mut event)| event["object"].take()));
            let is_last =
                |version: &Value| version["metadata"]["resourceVersion"] == last["metadata"]["resourceVersion"];
            versions.iter().any(is_last).then_some(()).ok_or("the watch lags".into())
        });
        versions
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.task.abort();
    }
}
