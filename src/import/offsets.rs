//! Where the connector left off.

use serde_json::Value;

use super::{Database, Import};

impl Import {
    pub(super) fn position(&mut self, offsets: Option<&Value>) {
        let streams = [
            "initial",
            "never",
            "no_data",
            "when_needed",
            "exported",
            "schema_only",
            "schema_only_recovery",
            "recovery",
        ];
        self.properties.take_choice("snapshot.mode", &streams);
        self.source.note("The connector has sent the existing rows. For a table that you add later: wakeline snapshot");
        self.source.set("snapshot", "never");
        // Connect's REST API wraps it, and its offsets topic does not.
        let offset = offsets.map(|offsets| offsets.pointer("/offsets/0/offset").unwrap_or(offsets));
        let is_in_snapshot = |offset: &Value| {
            !matches!(offset["snapshot"].to_string().trim_matches('"').to_lowercase().as_str(), "null" | "false")
                && offset["snapshot_completed"] != true
                && offset["last_snapshot_record"] != true
        };
        if offset.is_some_and(is_in_snapshot) {
            self.properties
                .refuse("the offset", "it is from the middle of a snapshot. Let the connector finish that first");
        }
        if self.database == Database::Postgres { self.slot() } else { self.binlog(offset) }
    }

    fn slot(&mut self) {
        if !self.properties.take_literal("plugin.name").is_some_and(|plugin| plugin.eq_ignore_ascii_case("pgoutput")) {
            self.properties.refuse(
                "plugin.name",
                "only a pgoutput slot can be taken over, and Debezium's default is decoderbufs. Move the connector to pgoutput first",
            );
        }
        self.properties.take_choice("slot.drop.on.stop", &["false"]);
        for (theirs, default, ours) in
            [("slot.name", "debezium", "slot"), ("publication.name", "dbz_publication", "publication")]
        {
            self.source.set(ours, self.properties.take(theirs).unwrap_or(default.into()));
        }
        self.source.set("failover", self.properties.take_flag("slot.failover").unwrap_or(false));
        self.source.note("With empty state it goes on where that slot stands, and halts if there is none.");
        self.source.set("start_at", "slot");
    }

    fn binlog(&mut self, offset: Option<&Value>) {
        let Some(offset) = offset else {
            let what =
                "FILE:POS of the stopped connector's offset. Or import again, with --offsets or from its Connect URL";
            return self.source.set("start_at", self.properties.variable("START_AT", what));
        };
        let Some((file, position)) = offset["file"].as_str().zip(offset["pos"].as_u64()) else {
            return self
                .properties
                .refuse("the offset", "it has no `file` and `pos`. Has the connector stored one yet?");
        };
        self.source.note("The connector's stored offset. It counts only while the state is empty.");
        self.source.set("start_at", crate::config::escape(&format!("{file}:{position}")));
    }
}
