//! The keys of an Amp source.

use std::path::Path;
use std::sync::Arc;

use wakeline_actors::GapPolicy;
use wakeline_actors::model::{Table, TableName};

use super::{Common, unusable_url};
use crate::amp::{Client, DEFAULT_RETENTION};
use crate::config::keys::source::Source;
use crate::config::parse::Mistake;
use crate::config::value;
use crate::source::Upstream;
use crate::source::amp::{NO_SNAPSHOTS, Settings};

pub fn resolve(section: &Source, common: Common, state_dir: &Path) -> Result<Arc<dyn Upstream>, Mistake> {
    if let Some(glob) = section.exclude_tables.first() {
        return Err(Mistake::at(glob, "`exclude_tables` applies only with a database as the source"));
    }
    if let Some(policy) = section.on_gap.as_ref().filter(|policy| policy.get_ref().0 == GapPolicy::Resnapshot) {
        return Err(Mistake::at(policy, NO_SNAPSHOTS));
    }
    let query = value(&section.query).filter(|query| !query.trim().is_empty()).ok_or_else(|| {
        Mistake::at(&section.url, "an Amp source needs `query`, like query = \"SELECT * FROM eth.logs\"")
    })?;
    Ok(Arc::new(Settings {
        name: common.name.to_owned(),
        client: client(section, common.base)?,
        query: query.trim().to_owned(),
        table: table(section)?,
        key: key(section)?,
        retention: value(&section.retention).unwrap_or(DEFAULT_RETENTION),
        folder: state_dir.join("amp").join(common.name),
    }))
}

fn client(section: &Source, base: &Path) -> Result<Client, Mistake> {
    let mut client = Client::new(&section.url.get_ref().0).map_err(|error| unusable_url(section, error))?;
    // An empty one lets "${TOKEN:-}" stand for none.
    if let Some(token) = section.token.as_ref().filter(|token| !token.get_ref().0.is_empty()) {
        client = client.token(token.get_ref().0.trim()).map_err(|error| Mistake::at(token, error.to_string()))?;
    }
    let Some(file) = &section.ca_file else { return Ok(client) };
    let path = base.join(file.get_ref());
    let pem =
        std::fs::read(&path).map_err(|error| Mistake::at(file, format!("cannot read {}: {error}", path.display())))?;
    client.authorities(&pem).map_err(|error| Mistake::at(file, format!("`ca_file` is not usable: {error}")))
}

fn table(section: &Source) -> Result<TableName, Mistake> {
    let Some(table) = &section.table else {
        return Err(Mistake::at(
            &section.url,
            "an Amp source needs `table`, a name for its rows, like table = \"logs\"",
        ));
    };
    let text = table.get_ref();
    let (schema, name) = text.split_once('.').unwrap_or(("", text));
    let name = TableName::new(schema, name);
    if name.name.is_empty() || text.starts_with('.') {
        return Err(Mistake::at(table, "write `table` as a name or as schema.name"));
    }
    if [Table::gaps(), Table::schema_changes(), Table::messages()].iter().any(|stream| stream.name == name) {
        return Err(Mistake::at(table, "wakeline has a topic of its own by that name. Choose another"));
    }
    Ok(name)
}

fn key(section: &Source) -> Result<Vec<String>, Mistake> {
    let Some(key) = &section.key else { return Ok(Vec::new()) };
    let mut seen = std::collections::HashSet::new();
    match key.get_ref().iter().find(|column| !seen.insert(*column)) {
        Some(column) => Err(Mistake::at(key, format!("`key` names {column:?} twice"))),
        None => Ok(key.get_ref().clone()),
    }
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    #[test]
    fn mistakes_name_their_remedy_and_no_secret() {
        let whole = "url = 'amp://node'\nquery = 'SELECT 1'\ntable = 'logs'\n";
        for (source, expected) in [
            (whole.replace("query", "#"), "needs `query`"),
            (whole.replace("table", "#"), "needs `table`"),
            (whole.replace("logs", "eth."), "as schema.name"),
            (whole.replace("logs", "_gaps"), "Choose another"),
            (whole.replace("node", "me:271828@node"), "amp://host:port"),
            (whole.replace("amp", "postgres"), "`query` applies only with an amp://"),
            (format!("{whole}token = '271828 x'"), "without spaces"),
            (format!("{whole}key = ['a', 'a']"), "twice"),
            (format!("{whole}ca_file = 'Cargo.toml'"), "only with amps://"),
            (format!("{whole}ca_file = 'Cargo.toml'").replace("amp:", "amps:"), "no certificate"),
            (format!("{whole}snapshot = 'never'"), "`snapshot` applies only with a database"),
            (format!("{whole}start_at = '7'"), "`start_at` applies only with a postgres://"),
            (format!("{whole}exclude_tables = ['a.b']"), "applies only with a database"),
            (format!("{whole}on_gap = 'resnapshot'"), "no snapshots"),
        ] {
            let text = format!("[sources.eth]\n{source}\n[sinks.out]\ntype = 'stdout'");
            let mistake = Config::from_text(&text, env!("CARGO_MANIFEST_DIR").as_ref(), &|_| None).err().expect(&text);
            assert!(mistake.message.contains(expected) && !mistake.message.contains("271828"), "{}", mistake.message);
        }
    }
}
