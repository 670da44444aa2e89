//! `wakeline run`

use std::io::IsTerminal;
use std::net::TcpListener;
use std::time::Duration;

use tokio::signal::unix::SignalKind;
use wakeline_actors::Store;
use wakeline_actors::status::shell_word;

use super::signals::{StopSignals, listen_for};
use super::{Failure, once, terminal};
use crate::admin::prometheus::Metrics;
use crate::config::{Config, Destination};
use crate::service::{Options, Service, cannot_listen};
use crate::{admin, logging};

pub async fn run(config: Config, options: Options) -> Result<(), Failure> {
    if options.once && config.cluster.is_some() {
        return Err(Failure::Usage(
            "--once cannot tell when a cluster is done. Stop its nodes, and take [cluster] out".into(),
        ));
    }
    let mut stops = StopSignals::listen().map_err(Failure::Runtime)?;
    let mut hangups = listen_for(SignalKind::hangup()).map_err(Failure::Runtime)?;
    logging::set(config.log_level, options.log_format.unwrap_or(config.log_format));
    logging::otlp::set(config.otlp.as_ref());
    let (store, listen, once) = (Store::open(&config.state_dir, config.store)?, config.admin.listen, options.once);
    let unusable = |error| cannot_listen(listen, "admin", error);
    let listener = TcpListener::bind(listen).map_err(unusable)?;
    let (scheme, address) =
        (if config.admin.tls.is_some() { "https" } else { "http" }, listener.local_addr().map_err(unusable)?);
    tracing::info!(admin = %format_args!("{scheme}://{address}"), "wakeline {} is starting", env!("CARGO_PKG_VERSION"));

    let (metrics, patience, shows_progress) =
        (Metrics::install(), config.blocked_after * 3, once && has_terminal(&config));
    let service = Service::start(config, store, options)?;
    actix::spawn(admin::serve(service.clone(), metrics, listener).map_err(unusable)?);
    let reloaded = service.clone();
    actix::spawn(async move {
        while hangups.recv().await.is_some() {
            // The log has the outcome.
            let _ = reloaded.reload().await;
        }
    });

    let mut failures = tokio::select! {
        () = stops.next() => Vec::from_iter(once.then(|| "interrupted before all was delivered".to_owned())),
        fault = service.engine.failure() => vec![fault.message],
        failures = once::catch_up(&service.engine, patience), if once => failures,
        () = show_progress(&service), if shows_progress => Vec::new(),
    };
    terminal::set_footer(&[]);
    tracing::info!("stopping");
    tokio::select! {
        unfinished = service.stop() => for (source, fault) in unfinished {
            tracing::warn!(source, "stopped early, because {fault}. Some changes may be sent again");
        },
        () = stops.next() => failures.push("stopped at once. Some changes may be sent again".into()),
    }
    if service.cluster.is_none() {
        remind_of_slots(&service);
    }
    if failures.is_empty() { Ok(()) } else { Err(Failure::Runtime(failures.join("\n"))) }
}

/// Whether stderr is a terminal that no events are printed to.
fn has_terminal(config: &Config) -> bool {
    let mut sinks = config.sources.iter().flat_map(|source| &source.sinks);
    let prints_events =
        std::io::stdout().is_terminal() && sinks.any(|sink| matches!(sink.destination, Destination::Stdout));
    std::io::stderr().is_terminal() && !prints_events
}

async fn show_progress(service: &Service) {
    loop {
        tokio::time::sleep(Duration::from_millis(250)).await;
        terminal::set_footer(&super::status::screen(&serde_json::json!(admin::views::Status::of(service))));
    }
}

fn remind_of_slots(service: &Service) {
    let config = shell_word(&service.path().to_string_lossy());
    for claim in service.claims_in_use() {
        let (place, source) = (claim.place, claim.source);
        let text = format!(
            "{place} makes the server keep its log until wakeline runs again. If you are done with it: wakeline drop --config {config} {source}"
        );
        if std::io::stderr().is_terminal() {
            terminal::say(&format!("Note: {text}"))
        } else {
            tracing::info!(source, "{text}")
        }
    }
}
