use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio_rustls::rustls::{ServerConfig, crypto::ring, pki_types::PrivatePkcs8KeyDer};

use super::{Plane, RUNTIME, Rig, merged};

/// A TLS server on loopback that answers the API server's reviews.
pub struct Webhook {
    pub client_config: Value,
    down: Arc<AtomicBool>,
    task: tokio::task::JoinHandle<()>,
}

impl Webhook {
    /// Stands in for Karpenter 1.0's conversion. All that matters of it is that v1beta1 has no `kubelet`.
    pub fn lossy_conversion(plane: &Plane) -> Self {
        Self::start(plane, |request| {
            let version = &request["desiredAPIVersion"];
            let is_old = version.as_str().unwrap().ends_with("v1beta1");
            let convert = |object: &Value| {
                // v1beta1 has no AMI alias either. That does come back, so it travels as an id that fits the pattern.
                let (new, old) = (r#""alias":""#, r#""id":"ami-alias:"#);
                let text =
                    if is_old { object.to_string().replace(new, old) } else { object.to_string().replace(old, new) };
                let group =
                    |group: Option<&str>| json!({"spec": {"template": {"spec": {"nodeClassRef": {"group": group}}}}});
                let lost = match object["kind"].as_str() {
                    Some("NodePool") => group((!is_old).then_some("karpenter.k8s.aws")),
                    _ if is_old => json!({"spec": {"kubelet": null}}),
                    _ => json!({}),
                };
                merged(merged(serde_json::from_str(&text).unwrap(), lost), json!({"apiVersion": version}))
            };
            let converted: Vec<_> = request["objects"].as_array().unwrap().iter().map(convert).collect();
            json!({"result": {"status": "Success"}, "convertedObjects": converted})
        })
    }

    /// Karpenter 1.0's own conversion of classes. It converts no NodePool.
    pub fn real_conversion(plane: &Plane, rig: Rig) -> Self {
        Self::start(plane, move |request| {
            let method = if request["desiredAPIVersion"] == "karpenter.k8s.aws/v1" { "toV1" } else { "toV1beta1" };
            let objects = request["objects"].as_array().unwrap().iter();
            match objects.map(|object| rig.call(method, object)).collect::<Result<Vec<_>, _>>() {
                Ok(converted) => json!({"result": {"status": "Success"}, "convertedObjects": converted}),
                Err(message) => json!({"result": {"status": "Failure", "message": message}}),
            }
        })
    }

    /// Denies every write with this HTTP status.
    pub fn denying(plane: &Plane, code: u16) -> Self {
        Self::start(plane, move |_| json!({"allowed": false, "status": {"code": code, "message": "overloaded"}}))
    }

    /// `review` takes the class, and returns a JSON patch or a reason to deny.
    pub fn admission(plane: &Plane, review: impl Fn(&Value) -> Result<Value, String> + Send + Sync + 'static) -> Self {
        Self::start(plane, move |request| match review(&request["object"]) {
            Ok(patch) => {
                json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())})
            }
            Err(message) => json!({"allowed": false, "status": {"message": message}}),
        })
    }

    fn start(plane: &Plane, respond: impl Fn(&Value) -> Value + Send + Sync + 'static) -> Self {
        let key = PrivatePkcs8KeyDer::from(plane.tls.signing_key.serialize_der());
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, which a loopback test does not need")]
        let tls = ServerConfig::builder_with_provider(ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![plane.tls.cert.der().clone()], key.into());
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(tls.unwrap()));
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let client_config =
            json!({"url": format!("https://{}", listener.local_addr().unwrap()), "caBundle": plane.ca_bundle()});

        let down = Arc::new(AtomicBool::new(false));
        let state = Arc::new((down.clone(), respond));
        let service = hyper::service::service_fn(move |request: http::Request<Incoming>| {
            let state = state.clone();
            async move {
                let body = request.into_body().collect().await.map_err(|_| "cut off")?.to_bytes();
                if state.0.load(Ordering::SeqCst) {
                    return Err("down");
                }
                let review: Value = serde_json::from_slice(&body).unwrap();
                let response = merged(state.1(&review["request"]), json!({"uid": review["request"]["uid"]}));
                let answer = json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response});
                Ok(http::Response::builder()
                    .header("content-type", "application/json")
                    .body(answer.to_string())
                    .unwrap())
            }
        });
        let task = RUNTIME.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (handshake, service) = (acceptor.accept(socket), service.clone());
                tokio::spawn(async move {
                    if let Ok(stream) = handshake.await {
                        let _ = hyper::server::conn::http1::Builder::new()
                            .serve_connection(TokioIo::new(stream), service)
                            .await;
                    }
                });
            }
        });
        Self { client_config, down, task }
    }

    pub fn set_down(&self, down: bool) {
        self.down.store(down, Ordering::SeqCst);
    }
}

impl Drop for Webhook {
    fn drop(&mut self) {
        self.task.abort();
    }
}
