//! The keys of a PostgreSQL source.

use std::sync::Arc;

use super::{Common, unusable_url};
use crate::config::keys::source::{Pacing, ReplicaIdentity, Source};
use crate::config::parse::Mistake;
use crate::config::value;
use crate::source::Upstream;
use crate::source::postgres::{ConnInfo, Settings};

pub fn resolve(section: &Source, common: Common) -> Result<Arc<dyn Upstream>, Mistake> {
    Ok(Arc::new(settings(section, common)?))
}

fn settings(section: &Source, common: Common) -> Result<Settings, Mistake> {
    let conninfo = ConnInfo::parse(&section.url.get_ref().0, common.base);
    let mut conninfo = conninfo.map_err(|reason| unusable_url(section, reason))?;
    conninfo.password = common.password.or(conninfo.password);
    conninfo.password_command = common.password_command;
    let is_slot_name =
        |slot: &str| slot.len() < 64 && slot.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    if let Some(slot) = section.slot.as_ref().filter(|slot| slot.get_ref().is_empty() || !is_slot_name(slot.get_ref()))
    {
        return Err(Mistake::at(slot, "a slot's name has up to 63 lower-case letters, digits and _"));
    }
    if let Some(publication) = section.publication.as_ref().filter(|name| !(1..64).contains(&name.get_ref().len())) {
        return Err(Mistake::at(publication, "a publication's name has 1 to 63 bytes"));
    }
    if let Some(start) = section.start_at.as_ref().filter(|start| !start.get_ref().trim().eq_ignore_ascii_case("slot"))
    {
        return Err(Mistake::at(start, "PostgreSQL can start only where a slot stands, so write start_at = \"slot\""));
    }
    let defaults = Settings::new(common.name, conninfo);
    Ok(Settings {
        slot: value(&section.slot).unwrap_or(defaults.slot),
        publication: value(&section.publication).unwrap_or(defaults.publication),
        tables: common.tables,
        skip_operations: common.skip_operations,
        full_identity: value(&section.replica_identity).unwrap_or_default().0 == ReplicaIdentity::Full,
        messages: value(&section.messages).unwrap_or(defaults.messages),
        failover: value(&section.failover).unwrap_or(defaults.failover),
        pacing: value(&section.pacing).unwrap_or_default().0 == Pacing::Auto,
        needs_slot: section.start_at.is_some(),
        ..defaults
    })
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::config::parse::parse;

    fn load(lines: &str) -> Settings {
        let environment = |name: &str| (name == "PASSWORD").then(|| "a\"b\nslot = '${OTHER}'".to_owned());
        let text = format!("[sources.shop]\nurl = 'postgres://cdc@db/shop'\n{lines}");
        let section = parse(&text, &environment).unwrap().0.sources.pop_first().unwrap().1;
        let (base, tables) = (Path::new("/"), Default::default());
        let password = super::super::password(&section, base).unwrap();
        let common = Common { name: "shop", base, password, password_command: None, tables, skip_operations: vec![] };
        settings(&section, common).unwrap()
    }

    #[test]
    fn a_variable_stays_text() {
        let settings = load("password = \"<${PASSWORD}>\"");
        assert_eq!(settings.conninfo.password.as_deref(), Some("<a\"b\nslot = '${OTHER}'>"));
        assert_eq!((&*settings.slot, &*settings.publication), ("wakeline_shop", "wakeline_shop"));
        assert_eq!(load("password = \"${UNSET:-x}$${kept}\"").conninfo.password.as_deref(), Some("x${kept}"));
    }
}
