//! The keys of a MySQL or MariaDB source.

use std::sync::Arc;

use super::{Common, unusable_url};
use crate::config::keys::source::Source;
use crate::config::parse::Mistake;
use crate::source::Upstream;
use crate::source::mysql::{Settings, Url, parse_position};

pub fn resolve(section: &Source, common: Common) -> Result<Arc<dyn Upstream>, Mistake> {
    let url = Url::parse(&section.url.get_ref().0, common.base);
    let mut url = url.map_err(|reason| unusable_url(section, reason))?;
    url.password = common.password.or(url.password);
    url.password_command = common.password_command;
    let start_at = section
        .start_at
        .as_ref()
        .map(|key| parse_position(key.get_ref().trim()).map_err(|fault| Mistake::at(key, fault.message)));
    Ok(Arc::new(Settings { name: common.name.to_owned(), url, tables: common.tables, start_at: start_at.transpose()? }))
}
