//! Runs those sources that the cluster assigns to this node, and no others.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::join_all;
use tokio::sync::mpsc::UnboundedReceiver;

use super::{Service, spec};
use crate::cluster::Reassigned;

impl Service {
    pub(super) fn owns(&self, source: &str) -> bool {
        self.cluster.as_ref().is_none_or(|cluster| cluster.owns(source))
    }

    pub(super) async fn follow_assignments(self: Arc<Self>, mut changes: UnboundedReceiver<Reassigned>) {
        while let Some(change) = changes.recv().await {
            let registry = self.registry.lock().await;
            if self.is_stopping.load(Relaxed) {
                return;
            }
            let leaving: Vec<_> =
                self.engine.sources().into_iter().filter(|source| !self.owns(source.name())).collect();
            leaving.iter().for_each(|source| tracing::info!(source = source.name(), "this node gives it up"));
            // What one leaves uncommitted is sent by its next node.
            join_all(leaving.iter().map(|source| self.engine.remove(source, change.patience))).await;
            let config = self.config.get();
            for source in config.sources.iter().filter(|source| self.owns(&source.name)) {
                if self.engine.source(&source.name).is_none() {
                    tracing::info!(source = source.name, "this node takes it over");
                    self.engine.add(spec(source, &config, &registry, &self.cluster));
                }
            }
        }
    }
}
