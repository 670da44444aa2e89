//! `wakeline run`

use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::signal::unix::{Signal, SignalKind, signal};
use wakeline_actors::format::Registrar;
use wakeline_actors::status::{BreakerState, Phase, SourceReport};
use wakeline_actors::{Engine, FaultKind, SourceHandle, SourceSpec, Store};

use super::Failure;
use crate::admin::{self, Admin};
use crate::config::{Config, RegistryConfig, SourceConfig};
use crate::registry::builtin::{self, BuiltIn};
use crate::registry::external::External;

/// For `--once`, when the failures come too slowly to open the breaker.
const MAX_RESTARTS: u64 = 5;

pub async fn run(config: Config, once: bool) -> Result<(), Failure> {
    let mut signals =
        Signals::listen().map_err(|error| Failure::Runtime(format!("cannot listen for signals: {error}")))?;
    let store = Store::open(&config.state_dir, config.store)?;
    let unusable = |error| cannot_listen(config.listen, "admin", error);
    let listener = TcpListener::bind(config.listen).map_err(unusable)?;
    let address = listener.local_addr().map_err(unusable)?;
    tracing::info!(admin = %format_args!("http://{address}"), "wakeline {} is starting", env!("CARGO_PKG_VERSION"));

    let metrics = admin::prometheus::install();
    let registrar = config.registry.as_ref().map(|registry| start_registry(registry, once)).transpose()?;
    let sources = config.sources.iter().map(|source| spec(source, &config, &registrar)).collect();
    let engine = Arc::new(Engine::start(store, sources, config.supervision));
    let admin = Admin { engine: engine.clone(), metrics, shutdown_timeout: config.shutdown_timeout };
    actix::spawn(admin::serve(admin, listener, config.token.clone()).map_err(unusable)?);

    let mut failures = tokio::select! {
        () = signals.next() => Vec::from_iter(once.then(|| "interrupted before all was delivered".to_owned())),
        fault = engine.failure() => vec![fault.message],
        failures = catch_up(&engine, config.blocked_after * 3), if once => failures,
    };
    tracing::info!("stopping");
    tokio::select! {
        unfinished = engine.stop(config.shutdown_timeout) => for (source, fault) in unfinished {
            tracing::warn!(source, "stopped early, because {fault}. Some changes may be sent again");
        },
        () = signals.next() => failures.push("stopped at once. Some changes may be sent again".into()),
    }
    if failures.is_empty() { Ok(()) } else { Err(Failure::Runtime(failures.join("\n"))) }
}

fn cannot_listen(address: SocketAddr, section: &str, error: std::io::Error) -> Failure {
    Failure::Runtime(format!(
        "cannot listen on {address}: {error}. Stop what uses that port, or choose another with `listen` in [{section}]"
    ))
}

fn start_registry(config: &RegistryConfig, once: bool) -> Result<Arc<dyn Registrar>, Failure> {
    match config {
        RegistryConfig::External(settings) => Ok(Arc::new(External::new(settings))),
        // Nobody could rely on a listener that is about to go.
        RegistryConfig::BuiltIn(settings) if once => Ok(Arc::new(BuiltIn::start(settings.clone()))),
        RegistryConfig::BuiltIn(settings) => {
            let unusable = |error| cannot_listen(settings.listen, "registry", error);
            let listener = TcpListener::bind(settings.listen).map_err(unusable)?;
            let address = listener.local_addr().map_err(unusable)?;
            tracing::info!(registry = %format_args!("http://{address}"), "serving the schemas in {}", settings.topic);
            let registry = Arc::new(BuiltIn::start(settings.clone()));
            actix::spawn(builtin::serve(registry.clone(), listener).map_err(unusable)?);
            Ok(registry)
        }
    }
}

fn spec(source: &SourceConfig, config: &Config, registrar: &Option<Arc<dyn Registrar>>) -> SourceSpec {
    let mut spec = source.spec(config);
    for (sink, _) in spec.sinks.iter_mut().zip(&source.sinks).filter(|(_, sink)| sink.is_avro) {
        sink.registrar = registrar.clone();
    }
    spec
}

struct Signals([Signal; 3]);

impl Signals {
    fn listen() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?]))
    }

    async fn next(&mut self) {
        futures_util::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}

/// Waits until each source has caught up or cannot. Returns why not.
async fn catch_up(engine: &Engine, patience: Duration) -> Vec<String> {
    let (mut pending, mut failures): (Vec<&SourceHandle>, _) = (engine.sources().iter().collect(), Vec::new());
    let mut troubled_since = HashMap::new();
    while !pending.is_empty() {
        tokio::time::sleep(Duration::from_millis(25)).await;
        pending.retain(|source| {
            let (has_caught_up, report) = (source.has_caught_up(), source.report());
            let delivered: u64 = report.flow.sinks.iter().map(|sink| sink.delivered_events).sum();
            let (since, delivered_then) = troubled_since.entry(source.name()).or_insert((Instant::now(), delivered));
            // A sink that is only slow is waited for.
            if delivered != *delivered_then || report.problems.iter().all(|problem| !problem.is_transient()) {
                (*since, *delivered_then) = (Instant::now(), delivered);
            }
            let out_of_patience = since.elapsed() > patience;
            let Some(causes) = verdict(&report, has_caught_up, out_of_patience) else { return true };
            failures.extend(causes.into_iter().map(|cause| format!("{}: {cause}", report.name)));
            false
        });
    }
    failures
}

/// What kept the source from delivering everything, once it has got as far as it will.
fn verdict(report: &SourceReport, has_caught_up: bool, out_of_patience: bool) -> Option<Vec<String>> {
    if let Some(error) = report.error.as_ref().filter(|_| {
        report.state == Phase::Halted || report.breaker == BreakerState::Open || report.restarts >= MAX_RESTARTS
    }) {
        let gap_advice =
            format!(". Set `on_gap`, or run the service and: {}", admin::views::halt_command(&report.name, error));
        return Some(vec![format!("{error}{}", if error.kind == FaultKind::Gap { &gap_advice } else { "" })]);
    }
    let held =
        report.flow.held.iter().map(|held| format!("sink {} holds {}: {}", held.sink, held.table, held.hold.cause));
    let problems = report.problems.iter().filter(|problem| !has_caught_up || !problem.is_transient());
    let causes: Vec<_> = problems.map(ToString::to_string).chain(held).collect();
    // A report without a position is of a source that has failed since it was asked.
    let is_done = has_caught_up && report.flow.read_position.is_some();
    (is_done || (!causes.is_empty() && (out_of_patience || report.is_stuck))).then_some(causes)
}
