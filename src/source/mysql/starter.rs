//! What `wakeline init` finds on a server.

use std::path::Path;

use super::overview::overview;
use super::{Settings, Url};
use crate::source::starter::{Database, Setback, plain_name};

pub async fn starter(text: &str, base: &Path) -> Result<Database, Setback> {
    let url = Url::parse(text, base).map_err(Setback::Url)?.or_password_from_env();
    let name = plain_name(if url.database.is_empty() { url.scheme } else { &url.database });
    let settings = Settings { name, url, tables: Default::default(), start_at: None };
    let found = overview(&settings).await.map_err(Setback::Server)?;
    Ok(Database {
        name: settings.name,
        url: settings.url.without_secrets,
        has_password: settings.url.password.is_some(),
        schemas: found.databases,
        unsafe_tables: found.refused,
        obstacles: found.obstacles,
        comment: "",
    })
}
