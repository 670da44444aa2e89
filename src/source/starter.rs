//! What `wakeline init` learns of a source from its URL alone.

use std::path::Path;

use wakeline_actors::Fault;
use wakeline_actors::model::TableName;

use super::{Kind, mysql, postgres};

pub enum Starter {
    Database(Database),
    /// The source's section as it is, for one that has nothing to look at.
    Example(String),
}

pub struct Database {
    pub name: String,
    /// Without its secrets.
    pub url: String,
    pub has_password: bool,
    /// Those with a table that can be captured.
    pub schemas: Vec<String>,
    /// Each with its cause and remedy.
    pub unsafe_tables: Vec<(TableName, String)>,
    pub obstacles: Vec<String>,
    /// Ends the section.
    pub comment: &'static str,
}

pub enum Setback {
    Url(String),
    Server(Fault),
}

/// Paths in the URL are taken relative to `base`.
pub async fn starter(url: &str, base: &Path) -> Result<Starter, Setback> {
    match Kind::of(url).map_err(|reason| Setback::Url(reason.into()))? {
        Kind::Postgres => postgres::starter(url, base).await.map(Starter::Database),
        Kind::Mysql => mysql::starter(url, base).await.map(Starter::Database),
        #[cfg(feature = "amp")]
        Kind::Amp => super::amp::starter_section(url).map(Starter::Example).map_err(|it| Setback::Url(it.to_string())),
        #[cfg(not(feature = "amp"))]
        Kind::Amp => Err(Setback::Url(super::WITHOUT_AMP.into())),
    }
}

/// A source's name for this database.
pub(super) fn plain_name(database: &str) -> String {
    let plain = |character: char| if character.is_ascii_alphanumeric() { character.to_ascii_lowercase() } else { '_' };
    database.chars().map(plain).take(50).collect()
}
