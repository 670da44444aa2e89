//! `wakeline tail`: the service's engine, with flags for a config and a state that ends with it.

mod fence;
mod flags;
mod scratch;
mod voice;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use wakeline_actors::format::{Encoder, Format};
use wakeline_actors::model::{Operation, Table, TableKind};
use wakeline_actors::{Engine, SinkSpec, SourceSpec, Store};

pub use self::flags::Flags;

use self::fence::Fence;
use self::scratch::Scratch;
use self::watch::Watch;
use super::signals::StopSignals;
use super::{Failure, terminal};
use crate::check::Severity;
use crate::config::{Config, SourceConfig};
use crate::format::layout::Silent;
use crate::sink::stdout;
use crate::source::Tailing;

/// How long a signal waits for the present transaction to end.
const FINISH_TIMEOUT: Duration = Duration::from_secs(5);
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(15);

pub async fn tail(flags: &Flags) -> Result<(), Failure> {
    let usage = |message: String| Failure::Usage(voice::in_flags(&message));
    let (mut table, parent) = (flags.config().map_err(usage)?, std::env::temp_dir());
    let scratch = Scratch::create(&parent).map_err(|error| {
        Failure::Usage(format!("cannot make a folder in {}: {error}. Point TMPDIR at a writable one", parent.display()))
    })?;
    table.insert("state_dir".into(), scratch.state().to_string_lossy().as_ref().into());
    let mut config = Config::from_table(table).map_err(usage)?;
    let is_temporary = adapt(&mut config.sources[0], flags).map_err(usage)?;
    voice::start();
    match run(Arc::new(config), flags, is_temporary).await {
        Ok(()) => Ok(()),
        Err(message) => {
            // The log shows only warnings.
            terminal::say(&format!("error: {}", voice::in_flags(&message)));
            Err(Failure::Runtime(message))
        }
    }
}

/// Returns whether what the source makes on its server must be removed at the end.
fn adapt(source: &mut SourceConfig, flags: &Flags) -> Result<bool, String> {
    let parse = |text: &String| source.upstream.clone().source().parse_position(text.trim());
    let start = flags.start_lsn.as_ref().map(parse).transpose().map_err(|fault| format!("--start-lsn: {fault}"))?;
    let tailing = Tailing {
        names_slot: flags.slot.is_some(),
        names_publication: flags.publication.is_some(),
        creates_slot: flags.create_slot,
        // As for the server, 0/0 means wherever the slot stands.
        start: start.filter(|&start| start > 0),
    };
    if let Some(reason) = source.upstream.clone().source().refuses_snapshots().filter(|_| flags.snapshot) {
        return Err(format!("--snapshot: {reason}"));
    }
    source.initial_snapshot = flags.snapshot;
    source.sinks.iter_mut().for_each(|sink| sink.starts_empty = true);
    match source.upstream.for_tail(tailing) {
        Some(upstream) => source.upstream = upstream,
        None if start.is_some() => return Err("--start-lsn does not apply to this kind of source".into()),
        None => return Ok(false),
    }
    Ok(flags.slot.is_none())
}

async fn run(config: Arc<Config>, flags: &Flags, is_temporary: bool) -> Result<(), String> {
    let source = &config.sources[0];
    for sink in &source.sinks {
        for finding in sink.check(&[]).await {
            match finding.severity {
                Severity::Error => return Err(finding.text),
                Severity::Warning => voice::say(&finding.text),
                _ => {}
            }
        }
    }
    let mut signals = StopSignals::listen()?.and_hangup()?;
    let store = Store::open(&config.state_dir, config.store).map_err(|fault| fault.message)?;

    let (spec, fence) = spec(&config, flags);
    let positions = spec.source.clone();
    let engine = Engine::start(store, vec![spec], config.supervision);
    let mut watch = Watch::new(flags, engine.sources().remove(0), positions.clone(), fence.clone());
    let ended = tokio::select! {
        outcome = watch.until_done() => Some(outcome),
        fault = engine.failure() => Some(Err(fault.message)),
        () = signals.next() => None,
    };
    fence.close();
    let has_streamed = watch.has_streamed;
    let stop = async {
        let finished = match ended.is_none() && has_streamed {
            true => tokio::time::timeout(FINISH_TIMEOUT, watch.until_done()).await.is_ok_and(|it| it.is_ok()),
            false => ended == Some(Ok(())) || fence.truncated().is_some(),
        };
        for snapshot in engine.sources()[0].report().flow.snapshots {
            voice::say(&format!(
                "the snapshot of {} is incomplete. Only --snapshot sends it again",
                snapshot.report.table
            ));
        }
        engine.stop(config.shutdown_timeout).await.is_empty() && finished
    };
    let is_clean = tokio::select! {
        is_clean = stop => is_clean,
        // A closed pipe signals at each write.
        () = signals.next(), if !stdout::is_abandoned() => false,
    };
    if !is_clean {
        engine.stop(Duration::ZERO).await;
    }
    if is_temporary {
        clean_up(source, watch.has_streamed).await;
    } else if let Some(slot) = flags.slot.as_ref().filter(|_| has_streamed) {
        voice::say(&match fence.end().filter(|_| is_clean) {
            Some(end) => format!("the slot {slot} stands at {}", positions.show_position(end)),
            None => format!("the slot {slot} keeps what was not delivered. Some changes may be sent again"),
        });
    }
    match ended {
        None if flags.once && !stdout::is_abandoned() => Err("interrupted before all was delivered".into()),
        ended => ended.unwrap_or(Ok(())),
    }
}

fn spec(config: &Arc<Config>, flags: &Flags) -> (SourceSpec, Arc<Fence>) {
    let mut spec = config.sources[0].spec(config);
    let passes_truncates = flags.skip_undeliverable || spec.skip_operations.contains(&Operation::Truncate);
    let config = config.clone();
    let fence = Fence::new(move |table| {
        !passes_truncates && config.sources[0].sinks.iter().any(|sink| sink.refuses_truncate(table))
    });
    spec.source = fence.around(spec.source);
    let has_side_streams = flags.format != flags::Format::Debezium;
    let stateless =
        |sink: SinkSpec| SinkSpec { format: Box::new(Stateless { format: sink.format, has_side_streams }), ..sink };
    spec.sinks = spec.sinks.into_iter().map(stateless).collect();
    (spec, fence)
}

async fn clean_up(source: &SourceConfig, has_streamed: bool) {
    let removal = tokio::time::timeout(CLEAN_UP_TIMEOUT, source.upstream.remove_leftovers()).await;
    if let Ok(Ok(Some(rest))) = &removal {
        terminal::say(&format!("wakeline: could not remove {rest}"));
    } else if !matches!(removal, Ok(Ok(None))) && has_streamed {
        terminal::say("wakeline: could not remove its publication. The next `wakeline tail` on this database does");
    }
}

/// A format whose readers never see a key, so that a table's new key holds nothing.
struct Stateless {
    format: Box<dyn Format>,
    /// Debezium has none, and one stream has no side to put them on.
    has_side_streams: bool,
}

impl Format for Stateless {
    fn encoder(&self, table: &Arc<Table>, ids: &[u32]) -> Box<dyn Encoder> {
        if self.has_side_streams || table.kind == TableKind::Rows {
            self.format.encoder(table, ids)
        } else {
            Box::new(Silent)
        }
    }

    fn key_signature(&self, _table: &Table) -> String {
        String::new()
    }

    fn marks_transactions(&self) -> bool {
        self.format.marks_transactions()
    }
}
