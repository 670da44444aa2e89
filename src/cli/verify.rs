//! `wakeline verify`

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use wakeline_actors::Fault;

use super::client::Client;
use super::{ConfigFile, Failure, terminal};
use crate::admin::requests::MAX_AWAIT_SECONDS;
use crate::config::{Config, SinkConfig, SourceConfig};
use crate::pattern::Pattern;
use crate::verify::{self, Options, Report, Run, Verdict};
use crate::wording::list;

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    config: ConfigFile,
    /// Tables as schema.table, or patterns [default: all that are captured]
    #[arg(value_name = "TABLE", value_parser = Pattern::new)]
    tables: Vec<Pattern>,
    /// Only this source
    #[arg(long)]
    source: Option<String>,
    /// Only this sink
    #[arg(long)]
    sink: Option<String>,
    /// Have the running service send the right rows and deletes, then compare again
    #[arg(long)]
    repair: bool,
    /// Let a repair send a truncate and every row, where keys cannot be repaired one by one
    #[arg(long, requires = "repair")]
    allow_truncate: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// How many keys to list for each table
    #[arg(long, value_name = "COUNT", default_value_t = 20)]
    max_keys: usize,
    /// How long to wait for the service to catch up, or for a transaction to end
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = parse_wait)]
    wait: Duration,
    /// Where keys and digests are kept meanwhile [default: TMPDIR, or /tmp]
    #[arg(long, value_name = "FOLDER")]
    temp_dir: Option<PathBuf>,
    #[command(flatten)]
    client: Client,
}

fn parse_wait(text: &str) -> Result<Duration, &'static str> {
    let wait = humantime::parse_duration(text).ok().filter(|wait| (1..=MAX_AWAIT_SECONDS).contains(&wait.as_secs()));
    wait.ok_or("write a time from 1s to 10m")
}

impl Verify {
    pub(super) async fn execute(self) -> Result<(), Failure> {
        let config = self.config.load()?;
        let chosen = self.choose(&config)?;
        let options = Options {
            tables: self.tables,
            repairs: self.repair,
            may_truncate: self.allow_truncate,
            max_keys: self.max_keys,
            patience: self.wait,
            temp_dir: self.temp_dir.unwrap_or_else(std::env::temp_dir).into(),
        };
        options.check_temp_dir().map_err(|fault| Failure::Usage(fault.message))?;
        let mut opened = Vec::new();
        for (source, _) in &chosen {
            opened.push(verify::open(source).await);
        }
        let known: Vec<_> = opened.iter().flatten().flat_map(|readable| &readable.wanted).collect();
        let is_idle = |pattern: &&Pattern| !known.iter().any(|(table, _)| verify::names(pattern, table));
        if let Some(pattern) = options.tables.iter().find(is_idle).filter(|_| opened.iter().all(Result::is_ok)) {
            return Err(Failure::Usage(format!("{pattern} matches no captured table")));
        }

        let client = self.client.or_configured(&config.admin);
        let service_is_away = match client.get("/health/live") {
            Ok(_) => None,
            Err(Failure::Runtime(why)) if !self.repair => Some(why),
            Err(Failure::Runtime(why)) => {
                return Err(Failure::Inconclusive(format!("--repair needs the service: {why}")));
            }
            Err(usage) => return Err(usage),
        };
        let post = Arc::new(move |path: &str, body: &_| {
            let fault =
                |(Failure::Usage(why) | Failure::Runtime(why) | Failure::Inconclusive(why))| Fault::definite(why);
            client.post(path, body).map_err(fault)
        });
        let (run, mut reports) = (Run { options, post, service_is_away, under_way: Default::default() }, Vec::new());
        let mut done = |report: Report| {
            if !self.json {
                terminal::set_footer(&[]);
                terminal::print(&format!("{}\n", terminal::entry(&report.to_string())));
            }
            reports.push(report);
        };
        let work = async {
            for ((source, sinks), readable) in chosen.iter().zip(&opened) {
                for sink in sinks {
                    run.verify(&config, (source, readable), sink, &mut done).await;
                }
            }
        };
        tokio::select! {
            () = work => terminal::set_footer(&[]),
            () = show_progress(&run) => {}
        }
        conclude(reports, self.json)
    }

    fn choose<'a>(&self, config: &'a Config) -> Result<Vec<(&'a SourceConfig, Vec<&'a SinkConfig>)>, Failure> {
        let is_chosen = |choice: &Option<String>, name: &String| choice.as_ref().is_none_or(|choice| choice == name);
        let sources = config.sources.iter().filter(|source| is_chosen(&self.source, &source.name));
        let with_sinks = |source: &'a SourceConfig| {
            let sinks: Vec<_> = source.sinks.iter().filter(|sink| is_chosen(&self.sink, &sink.name)).collect();
            (!sinks.is_empty()).then_some((source, sinks))
        };
        let chosen: Vec<_> = sources.filter_map(with_sinks).collect();
        if chosen.is_empty() {
            let pair =
                |source: &'a SourceConfig| source.sinks.iter().map(|sink| format!("{} of {}", sink.name, source.name));
            let all = list(config.sources.iter().flat_map(pair));
            return Err(Failure::Usage(format!("there is no such source or sink; the sinks are {all}")));
        }
        Ok(chosen)
    }
}

async fn show_progress(run: &Run) {
    let is_terminal = std::io::stderr().is_terminal();
    loop {
        tokio::time::sleep(Duration::from_millis(if is_terminal { 250 } else { 10_000 })).await;
        let lines: Vec<_> = run.under_way.lock().iter().map(ToString::to_string).collect();
        if is_terminal { terminal::set_footer(&lines) } else { lines.iter().for_each(|line| terminal::say(line)) }
    }
}

fn conclude(mut reports: Vec<Report>, json: bool) -> Result<(), Failure> {
    #[derive(serde::Serialize)]
    struct Document<'a> {
        verdict: Verdict,
        tables: &'a [Report],
    }
    let verdict = reports.iter().map(|report| report.verdict).max().unwrap_or(Verdict::Unverified);
    if json {
        reports.sort_by(|a, b| (&a.source, &a.sink, &a.table).cmp(&(&b.source, &b.sink, &b.table)));
        let text = serde_json::to_string_pretty(&Document { verdict, tables: &reports }).expect("a report is JSON");
        terminal::print(&format!("{text}\n"));
    }
    let count = |verdict| reports.iter().filter(|report| report.verdict == verdict).count();
    let [equal, different, unverified] = [Verdict::Equal, Verdict::Different, Verdict::Unverified].map(count);
    let summary = format!("{equal} equal, {different} different, {unverified} unverified");
    match verdict {
        Verdict::Equal => {
            terminal::say(&summary);
            Ok(())
        }
        Verdict::Different => Err(Failure::Runtime(summary)),
        Verdict::Unverified if reports.is_empty() => Err(Failure::Inconclusive("no table is captured".into())),
        Verdict::Unverified => Err(Failure::Inconclusive(summary)),
    }
}
