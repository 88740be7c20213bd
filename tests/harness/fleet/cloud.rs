//! A stand-in for the cloud controller manager, which EKS runs with the control plane.

use std::time::{Duration, Instant};

use super::Shared;
use super::objects::*;

/// The real one looks as often.
const PERIOD: Duration = Duration::from_secs(5);

/// It deletes the Node of an instance that has been terminated. Karpenter relies on that for a Node that it has not seen
/// register, and deletes the others itself.
#[derive(Default)]
pub struct CloudController {
    last_look: Option<Instant>,
}

impl CloudController {
    pub fn round(&mut self, client: &Client, shared: &Shared) {
        if self.last_look.is_some_and(|time| time.elapsed() < PERIOD) {
            return;
        }
        self.last_look = Some(Instant::now());
        // The Nodes are read first, so that none is newer than the list of instances.
        let (nodes, instances) = (client.list(NODES).unwrap_or_default(), shared.instances());
        for node in nodes.iter().filter(|node| node["metadata"]["finalizers"].is_null()) {
            let id = text(&node["spec"]["providerID"]).rsplit('/').next().unwrap_or_default();
            if id == name(node) && instances.iter().all(|instance| instance.id != id) {
                client.delete(node);
            }
        }
    }
}
