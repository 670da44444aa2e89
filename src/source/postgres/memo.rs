//! What is remembered about the server, so that a gap can be noticed. Its JSON is part of the state format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use wakeline_actors::Fault;
use wakeline_actors::model::TableName;

use super::catalog::PublicationStamp;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ServerIdentity {
    pub system_id: String,
    pub timeline: u32,
    /// The host, if it was a standby. A standby changes timeline under a running stream, and loses nothing by it.
    pub standby: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableMemo {
    pub name: TableName,
    /// When its capture under this name began.
    pub since_us: i64,
    pub membership: Vec<String>,
    pub primary_key: Vec<String>,
    /// Each with what tells one attachment of it from another.
    pub partitions: BTreeMap<u32, String>,
}

impl TableMemo {
    /// All that it takes to read the table.
    pub fn named(name: TableName) -> Self {
        Self { name, since_us: 0, membership: Vec::new(), primary_key: Vec::new(), partitions: BTreeMap::new() }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Memo {
    pub server: ServerIdentity,
    pub publication: Option<PublicationStamp>,
    /// The config's choice of tables.
    pub selection: String,
    /// The captured tables by oid.
    pub tables: BTreeMap<u32, TableMemo>,
    /// The tables that had a row filter or column list when they were last in the publication.
    pub narrowed: BTreeSet<u32>,
    /// The number of the last sighting in `passed_over` that a survey has judged.
    #[serde(default)]
    pub judged: u64,
}

impl Memo {
    pub fn parse(text: &str) -> Result<Self, Fault> {
        serde_json::from_str(text).map_err(|_| {
            Fault::definite(
                "the state under this source's name is not a PostgreSQL source's. Give the source another name",
            )
        })
    }

    pub fn oid_of(&self, name: &TableName) -> Option<u32> {
        self.tables.iter().find(|(_, table)| table.name == *name).map(|(oid, _)| *oid)
    }

    /// The log can be read on with a publication that was altered, but not with one that was made anew.
    pub fn is_same_publication(&self, now: Option<&PublicationStamp>) -> bool {
        self.publication.as_ref().is_none_or(|known| now.is_some_and(|now| now.oid == known.oid))
    }

    /// Why the publication may have left changes out since it was last seen.
    pub fn publication_gap(&self, name: &str, now: Option<&PublicationStamp>) -> Option<String> {
        let known = self.publication.as_ref()?;
        match now {
            None => Some(format!("the publication {name} is gone")),
            Some(now) if now.oid != known.oid => {
                Some(format!("the publication {name} is not the one that was being read"))
            }
            Some(now) if now.revision != known.revision && now.owner == known.owner => {
                Some(format!("the settings of the publication {name} were changed, which may have left changes out"))
            }
            Some(_) => None,
        }
    }
}
