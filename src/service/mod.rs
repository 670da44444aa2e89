//! A running wakeline: the engine, the config that it follows, and the schema registry that its sinks share.

pub mod claims;
mod ownership;
mod registry;
mod reload;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use wakeline_actors::status::Phase;
use wakeline_actors::{Engine, Fault, SourceSpec, Store, Tunable};

pub use registry::cannot_listen;
pub use reload::caveat;

use self::claims::{Claims, LeftBehind};
use self::registry::Registry;
use crate::cluster::Cluster;
use crate::config::{Config, SourceConfig};
use crate::logging::LogFormat;

const IDLE_GAUGE_INTERVAL: Duration = Duration::from_secs(5);

/// What was done, or why nothing was.
pub type Reloaded = Result<Vec<String>, String>;

pub struct Options {
    pub path: PathBuf,
    pub once: bool,
    /// Outranks the config's.
    pub log_format: Option<LogFormat>,
}

pub struct Service {
    pub engine: Engine,
    pub config: Tunable<Config>,
    pub is_stopping: AtomicBool,
    pub cluster: Option<Arc<Cluster>>,
    options: Options,
    store: Store,
    claims: Claims,
    /// Held throughout a reload.
    registry: tokio::sync::Mutex<Option<Registry>>,
    reloads: mpsc::UnboundedSender<oneshot::Sender<Reloaded>>,
    /// Why the last reload was refused, if it was.
    refusal: Mutex<Option<String>>,
}

impl Service {
    /// Must be called within an actix system.
    pub fn start(config: Config, store: Store, options: Options) -> Result<Arc<Self>, Fault> {
        let claims = Claims::load(&store)?;
        let registry =
            config.registry.as_ref().map(|settings| Registry::start(settings, options.once, None)).transpose()?;
        let (cluster, assignments) = config.cluster.clone().map(Cluster::join).unzip();
        let sources = config.sources.iter().filter(|_| cluster.is_none());
        let sources = sources.map(|source| spec(source, &config, &registry, &None)).collect();
        let (engine, (reloads, requests)) =
            (Engine::start(store.clone(), sources, config.supervision), mpsc::unbounded_channel());
        let service = Arc::new(Self {
            engine,
            config: Tunable::new(config),
            is_stopping: AtomicBool::new(false),
            cluster,
            options,
            store,
            claims,
            registry: registry.into(),
            reloads,
            refusal: Mutex::default(),
        });
        actix::spawn(service.clone().serve_reloads(requests));
        actix::spawn(service.clone().keep_claims());
        actix::spawn(service.clone().gauge_idle_sources());
        assignments.map(|changes| actix::spawn(service.clone().follow_assignments(changes)));
        Ok(service)
    }

    pub fn path(&self) -> &Path {
        &self.options.path
    }

    /// It goes on even if the future is dropped.
    pub fn reload(&self) -> impl Future<Output = Reloaded> + use<> {
        let (reply, answer) = oneshot::channel();
        let _ = self.reloads.send(reply);
        async { answer.await.unwrap_or_else(|_| Err("the reload was cut short; the log says why".into())) }
    }

    pub fn refused_reload(&self) -> Option<String> {
        self.refusal.lock().clone()
    }

    pub fn left_behind(&self) -> Vec<LeftBehind> {
        self.claims.left_behind(&self.config.get())
    }

    /// Stops naming what is left behind, and returns it.
    pub fn dismiss(&self) -> Result<Vec<LeftBehind>, Fault> {
        let left = self.left_behind();
        left.iter().try_for_each(|claim| self.claims.forget(&claim.place))?;
        Ok(left)
    }

    /// Returns the sources that did not finish in time.
    pub async fn stop(&self) -> Vec<(String, Fault)> {
        self.is_stopping.store(true, Relaxed);
        let no_reload = self.registry.lock().await;
        self.note_claims();
        let unfinished = self.engine.stop(self.config.get().shutdown_timeout).await;
        drop(no_reload);
        if let Some(cluster) = &self.cluster {
            cluster.leave().await;
        }
        unfinished
    }

    /// The sources that make their server keep its log, and by what.
    pub fn claims_in_use(&self) -> Vec<LeftBehind> {
        self.claims.in_use(&self.config.get())
    }

    /// A source that runs has made its claim. Call it only between reloads, when the sources follow the config.
    fn note_claims(&self) {
        for source in &self.config.get().sources {
            if self.engine.source(&source.name).is_some_and(|handle| handle.phase() == Phase::Running) {
                // A store that cannot be written to shows in the source's health, and this is tried again.
                let _ = self.claims.note(source);
            }
        }
    }

    async fn keep_claims(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let _no_reload = self.registry.lock().await;
            self.note_claims();
        }
    }

    /// A halted source's slot goes on keeping log, which is when that figure matters most.
    async fn gauge_idle_sources(self: Arc<Self>) {
        // Asking again would only repeat a login that has failed.
        let mut refused = HashSet::new();
        loop {
            tokio::time::sleep(IDLE_GAUGE_INTERVAL).await;
            for source in &self.config.get().sources {
                let Some(handle) = self.engine.source(&source.name) else { continue };
                if !matches!(handle.phase(), Phase::Halted | Phase::Recovering) {
                    refused.remove(&source.name);
                } else if !refused.contains(&source.name) {
                    match source.upstream.gauge().await {
                        Ok(gauge) => gauge.into_iter().for_each(|gauge| handle.observe(gauge)),
                        Err(fault) => refused.extend((!fault.is_transient()).then(|| source.name.clone())),
                    }
                }
            }
        }
    }
}

fn spec(
    source: &SourceConfig,
    config: &Config,
    registry: &Option<Registry>,
    cluster: &Option<Arc<Cluster>>,
) -> SourceSpec {
    let lease = cluster.as_ref().map(|cluster| cluster.lease(&source.name));
    let mut spec = SourceSpec { lease, ..source.spec(config) };
    for (sink, _) in spec.sinks.iter_mut().zip(&source.sinks).filter(|(_, sink)| sink.is_avro) {
        sink.registrar = registry.as_ref().map(|registry| registry.registrar.clone());
    }
    spec
}
