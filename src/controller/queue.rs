use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use tokio::sync::Notify;

use crate::sync::lock;

/// The names that need another look. A set, so that it stays small however long nobody reads it.
#[derive(Default)]
pub struct Queue {
    names: Mutex<BTreeSet<String>>,
    filled: Notify,
}

impl Queue {
    pub fn push(&self, name: &str) {
        lock(&self.names).insert(name.into());
        self.filled.notify_one();
    }

    /// Yields each name `window` after the first of a batch arrived. Unlike a debounce, that cannot be put off.
    pub fn batches(&self, window: Duration) -> impl Stream<Item = String> + '_ {
        let batch = move |()| async move {
            self.filled.notified().await;
            if !window.is_zero() {
                tokio::time::sleep(window).await;
            }
            Some((stream::iter(std::mem::take(&mut *lock(&self.names))), ()))
        };
        stream::unfold((), batch).flatten()
    }
}
