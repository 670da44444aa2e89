//! What `wakeline init` finds in a database. Nothing here changes it.

use std::collections::BTreeSet;
use std::path::Path;

use wakeline_actors::Fault;

use super::{ConnInfo, Settings, capture, check};
use crate::source::starter::{Database, Setback, plain_name};

const COMMENT: &str = "# Before images hold at most the key, unless a table has REPLICA IDENTITY FULL. To have wakeline set that:\n\
                       # replica_identity = \"full\"\n";

pub async fn starter(url: &str, base: &Path) -> Result<Database, Setback> {
    let conninfo = ConnInfo::parse(url, base).map_err(Setback::Url)?.or_password_from_env();
    look(Settings::new(&plain_name(&conninfo.database), conninfo), url).await.map_err(Setback::Server)
}

async fn look(settings: Settings, url: &str) -> Result<Database, Fault> {
    let (pool, inventory) = settings.inspect().await?;
    let capture = capture::plan(&settings, &inventory);
    let schemas: BTreeSet<_> = capture.usable().map(|table| table.name().schema).collect();
    // A glob on their schema would match them, though the default does not.
    let of_extensions =
        inventory.tables.iter().filter(|table| table.in_extension && schemas.contains(&table.name().schema));
    let of_extensions = of_extensions.map(|table| (table.name(), "it belongs to an extension".to_owned()));
    let refused = capture.refused.iter().map(|refusal| (refusal.table.clone(), refusal.describe()));
    let obstacles = check::server_obstacles(&mut *pool.get().await?, &pool).await?;
    Ok(Database {
        name: settings.name.clone(),
        url: ConnInfo::without_secrets(url),
        has_password: settings.conninfo.password.is_some(),
        unsafe_tables: refused.chain(of_extensions).collect(),
        schemas: if schemas.is_empty() { vec!["public".to_owned()] } else { Vec::from_iter(schemas) },
        obstacles,
        comment: COMMENT,
    })
}
