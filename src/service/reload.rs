//! Applies a changed config.
//!
//! All that can fail comes first, so a config that is refused changes nothing. A source that must restart is drained and
//! checkpointed as for a clean stop, which is why nothing is lost or repeated.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::join_all;
use tokio::sync::{mpsc, oneshot};
use wakeline_actors::status::Phase;
use wakeline_actors::{Fault, Release};

use super::registry::Registry;
use super::{Reloaded, Service, spec};
use crate::config::{Changes, Config, SourceConfig};
use crate::logging;
use crate::wording::{list, list_held};

impl Service {
    pub(super) async fn serve_reloads(
        self: Arc<Self>,
        mut requests: mpsc::UnboundedReceiver<oneshot::Sender<Reloaded>>,
    ) {
        let mut waiting = Vec::new();
        // Requests that have queued up all get the file as it is now.
        while requests.recv_many(&mut waiting, usize::MAX).await > 0 {
            let outcome = self.apply_file().await;
            match &outcome {
                Ok(done) => done.iter().for_each(|step| tracing::info!("reload: {step}")),
                Err(reason) => tracing::error!("the reload changed nothing: {reason}"),
            }
            let label = if outcome.is_ok() { "applied" } else { "refused" };
            metrics::counter!("wakeline_reloads_total", "outcome" => label).increment(1);
            *self.refusal.lock() = outcome.clone().err();
            waiting.drain(..).for_each(|reply| drop(reply.send(outcome.clone())));
        }
    }

    async fn apply_file(&self) -> Reloaded {
        let mut registry = self.registry.lock().await;
        if self.is_stopping.load(Relaxed) {
            return Err("the service is stopping".into());
        }
        if !self.options.path.is_file() && self.options.path.exists() {
            return Err(format!("{} is not a plain file, so it cannot be read again", self.options.path.display()));
        }
        let (old, new) = (self.config.get(), Config::load(&self.options.path)?);
        let changes = Changes::between(&old, &new)?;
        if changes.registry {
            let start = |settings| Registry::start(settings, self.options.once, registry.as_ref());
            *registry = new.registry.as_ref().map(start).transpose().map_err(|fault| fault.message)?;
        }

        self.note_claims();
        let already_left = self.left_behind();
        self.config.set(new);
        let config = self.config.get();
        logging::set(config.log_level, self.options.log_format.unwrap_or(config.log_format));
        logging::otlp::set(config.otlp.as_ref());
        self.store.set_limits(config.store);
        self.engine.retune(config.supervision);
        self.cluster.iter().zip(config.cluster.clone()).for_each(|(cluster, settings)| cluster.follow(settings));

        let mut done: Vec<_> = changes.tuned.iter().map(|key| format!("applied {key}")).collect();
        // First, because a source that is added may take over the slot or the file of one that goes.
        done.extend(join_all(changes.removed.iter().map(|name| self.remove(name, &config))).await);
        let followed = config.sources.iter().map(|source| self.follow(source, &config, &changes, &registry));
        done.extend(join_all(followed).await.into_iter().flatten());
        let left = self.left_behind().into_iter().filter(|left| !already_left.contains(left));
        done.extend(left.map(|left| left.to_string()));
        self.note_claims();
        Ok(if done.is_empty() { vec!["nothing has changed".into()] } else { done })
    }

    async fn remove(&self, name: &str, config: &Config) -> String {
        let stopped = match self.engine.source(name) {
            Some(source) => self.engine.remove(&source, config.shutdown_timeout).await,
            None => Ok(()),
        };
        format!("removed the source {name}, and kept its state{}", caveat(stopped))
    }

    /// Brings one source into line, and says what that took.
    async fn follow(
        &self,
        source: &SourceConfig,
        config: &Config,
        changes: &Changes,
        registry: &Option<Registry>,
    ) -> Option<String> {
        let (name, timeout) = (&source.name, config.shutdown_timeout);
        let (handle, step) = match (self.engine.source(name), changes.restarted.get(name)) {
            (None, _) if !self.owns(name) => {
                return changes.added.contains(name).then(|| format!("offered the source {name} to the cluster"));
            }
            (None, _) => {
                (self.engine.add(spec(source, config, registry, &self.cluster)), format!("added the source {name}"))
            }
            (Some(handle), Some(causes)) => {
                let drained = handle.replace(spec(source, config, registry, &self.cluster), timeout).await;
                (handle, format!("restarted {name}, because {}{}", list(causes), caveat(drained)))
            }
            (Some(handle), None) => {
                handle.retune(source.tuning(config));
                if handle.phase() != Phase::Halted {
                    let released = handle.release(None, None, Release::default()).unwrap_or_default();
                    return (!released.is_empty()).then(|| format!("retrying {}", list_held(&released)));
                }
                let _ = handle.restart(timeout).await;
                (handle, format!("restarted {name}, which had halted"))
            }
        };
        Some(match handle.outcome_of_restart().await {
            Ok(()) => step,
            Err(fault) => format!("{step}. It is not running: {fault}"),
        })
    }
}

pub fn caveat(drained: Result<(), Fault>) -> String {
    drained.err().map(|fault| format!(". Some changes may be sent again, because {fault}")).unwrap_or_default()
}
