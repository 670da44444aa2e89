//! `wakeline drop`

use wakeline_actors::{Store, empty_copy};

use super::{Failure, terminal};
use crate::config::Config;
use crate::service::claims::Claims;
use crate::wording::list;

pub async fn drop(config: &Config, name: &str, sink: Option<&str>, confirmed: bool) -> Result<(), Failure> {
    let source = config.source(name).ok_or_else(|| {
        let names = list(config.sources.iter().map(|source| &source.name));
        Failure::Usage(format!("the config has no such source; it has {names}"))
    })?;
    // Opening it also proves that the service is not running.
    let store = config.state_dir.exists().then(|| Store::open(&config.state_dir, config.store)).transpose()?;
    if let Some(sink) = sink {
        if source.sinks.iter().any(|other| other.name == sink) {
            return Err(Failure::Usage(format!("take the sink {sink} out of the config first")));
        }
        confirm(&[format!("the position of the sink {sink}, and any changes in its spool")], name, confirmed)?;
        let was_there = store.map(|store| store.forget_sink(name, sink)).transpose()? == Some(true);
        terminal::say(&if was_there { "Removed.".into() } else { format!("Nothing is left of {sink}.") });
        return Ok(());
    }
    let mut doomed = source.upstream.leftovers().await?;
    if store.as_ref().map(|store| store.memo(name)).transpose()?.flatten().is_some() {
        doomed.push(format!("its positions, and any changes in its spool, in {}", config.state_dir.display()));
    }
    let mut keepers = Vec::new();
    for sink in source.sinks.iter().map(|sink| sink.spec(source)) {
        doomed.extend(sink.sink.exactly_once().map(|settings| format!("any state in {}", settings.place)));
        keepers.push(sink);
    }
    if doomed.is_empty() {
        terminal::say(&format!("Nothing is left of {name}."));
        return Ok(());
    }
    confirm(&doomed, name, confirmed)?;
    let left_for_owner = source.upstream.remove_leftovers().await?;
    for sink in keepers {
        if let Some(transactions) = sink.sink.connection().transactions() {
            empty_copy(transactions, name, &sink.name).await?;
        }
    }
    if let Some(store) = &store {
        store.forget(name)?;
        source.upstream.claim().map(|claim| Claims::load(store)?.forget(&claim.place)).transpose()?;
    }
    terminal::say(&match left_for_owner {
        Some(rest) => format!("Removed, but for {rest}"),
        None => "Removed.".into(),
    });
    if config.cluster.is_some() {
        terminal::say("If another node's status names it as left behind, run there: wakeline dismiss");
    }
    Ok(())
}

fn confirm(doomed: &[String], name: &str, confirmed: bool) -> Result<(), Failure> {
    terminal::say(&format!("This removes, for good:\n{}", doomed.join("\n")));
    if !confirmed {
        terminal::say(&format!("Type the source's name, {name}, to go on:"));
        let answer = std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
        if answer.trim() != name {
            return Err(Failure::Runtime("nothing was removed. In a script, pass --yes".into()));
        }
    }
    Ok(())
}
