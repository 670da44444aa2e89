//! `wakeline check`

use std::path::Path;

use wakeline_actors::Fault;
use wakeline_actors::shaping::Shaping;

use super::{Failure, terminal};
use crate::check::{Checked, Finding, Severity, writable};
use crate::config::{Config, RegistryConfig};
use crate::registry::{builtin, external};
use crate::sink::blocking;
use crate::sink::kafka::topics::IfAbsent;
use crate::wording::counted;

pub async fn check(config: &Config, offline: bool) -> Result<(), Failure> {
    let mut errors = show("config", &[Severity::Ok.finding("is valid")]);
    if !offline {
        errors += show("state", &[Finding::usable(config.state_dir.display(), check_state(&config.state_dir))]);
        for source in &config.sources {
            let has_state = wakeline_actors::Store::knows(&config.state_dir, &source.name);
            let checked = source.upstream.check(source.initial_snapshot || source.fetch_unchanged, has_state).await;
            let (findings, tables) = match (checked, &source.shapes) {
                (Err(fault), _) => (Finding::failed(fault), Vec::new()),
                (Ok(Checked { findings, tables }), None) => (findings, tables),
                (Ok(Checked { findings, tables }), Some(shapes)) => {
                    let views = tables.iter().filter_map(|table| shapes.view(table).ok()).collect();
                    ([findings, shapes.check(&tables)].concat(), views)
                }
            };
            errors += show(&format!("source {}", source.name), &findings);
            for sink in &source.sinks {
                errors += show(&format!("sink {}", sink.name), &sink.check(&tables).await);
            }
        }
        if let Some(cluster) = config.cluster.clone() {
            let group = format!("the group {}", cluster.group.name);
            let outcome = blocking(move || cluster.prepare_topics(IfAbsent::Rehearse)).await;
            errors += show("cluster", &[Finding::usable(group, outcome)]);
        }
        if let Some(registry) = &config.registry {
            let findings = match registry {
                RegistryConfig::BuiltIn(settings) => builtin::check(settings.clone()).await,
                RegistryConfig::External(settings) => external::check(settings).await,
            };
            errors += show("registry", &findings.unwrap_or_else(Finding::failed));
        }
    }
    match errors {
        0 => Ok(()),
        _ => Err(Failure::Runtime(format!("{} must be mended", counted(errors, "finding")))),
    }
}

fn check_state(folder: &Path) -> Result<(), Fault> {
    writable(folder).map_err(|error| {
        Fault::definite(format!(
            "cannot write to {}: {error}. Point `state_dir` at a writable folder",
            folder.display()
        ))
    })
}

/// Returns how many are errors.
fn show(subject: &str, findings: &[Finding]) -> usize {
    for Finding { severity, text } in findings {
        let label = format!("{severity:?}").to_lowercase();
        terminal::print(&format!("{}\n", terminal::entry(&format!("{label:<7} {subject}: {text}"))));
    }
    findings.iter().filter(|finding| finding.severity == Severity::Error).count()
}
