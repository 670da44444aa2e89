//! `wakeline check`

use std::path::Path;

use wakeline_actors::Fault;

use super::{Failure, terminal};
use crate::check::{Finding, Severity, writable};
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
            let findings = source.upstream.check(source.initial_snapshot || source.fetch_unchanged, has_state).await;
            errors += show(&format!("source {}", source.name), &findings.unwrap_or_else(Finding::failed));
            if let Some(shapes) = &source.shapes
                && let Ok(tables) = source.upstream.tables().await
            {
                errors += show(&format!("source {}", source.name), &shapes.check(&tables));
            }
            let keys = source.upstream.keys().await.unwrap_or_default();
            for sink in &source.sinks {
                errors += show(&format!("sink {}", sink.name), &sink.check(&keys).await);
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
