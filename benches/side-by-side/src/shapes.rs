//! Backlogs that nothing was tuned to. Each is `bulk` but for what its entry says.

use crate::debezium::Settings;

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Network {
    Loopback,
    Tls,
    DistantDatabase,
    DistantBroker,
    BothDistant,
}

pub struct Shape {
    pub name: &'static str,
    pub about: &'static str,
    /// Changes over all tables and sources. At least 15 s of work for Debezium, so that compiling is a small part of it.
    pub rows: u64,
    pub per_transaction: u64,
    /// Runs before the rows are written. `shapes.sql` has what it calls.
    pub prepare: &'static str,
    /// If there is such a statement, it makes the backlog from rows that were written beforehand.
    pub change: Option<&'static str>,
    /// How many records each id gets. An id has `changes_per_id` of the rows.
    pub records_per_id: u64,
    pub changes_per_id: u64,
    /// With more than one, each contender creates the topics itself.
    pub tables: u64,
    /// Each is a database of its own.
    pub sources: u64,
    pub network: Network,
    /// The clock starts when every slot is being read, because a first record would come long after or before that.
    pub is_timed_from_connection: bool,
    /// `pg_recvlogical` takes a turn too, to show how fast the server can send.
    pub is_server_bound: bool,
    /// It runs only when it is named.
    pub is_apart: bool,
    /// More keys for wakeline's source and sink, and Debezium's equivalents and tuning.
    pub source_keys: &'static str,
    pub sink_keys: &'static str,
    pub debezium: Settings,
}

pub const BULK: Shape = Shape {
    name: "",
    about: "",
    rows: 1_500_000,
    per_transaction: 1_000,
    prepare: "",
    change: None,
    records_per_id: 1,
    changes_per_id: 1,
    tables: 1,
    sources: 1,
    network: Network::Loopback,
    is_timed_from_connection: false,
    is_server_bound: false,
    is_apart: false,
    source_keys: "",
    sink_keys: "",
    debezium: &[],
};

/// The default of 128 kB would cap what is in flight.
const DISTANT: Settings = &[("producer.override.send.buffer.bytes", "-1")];

pub const SHAPES: &[Shape] = &[
    Shape {
        name: "old-rows",
        about: "each row is updated and then deleted, with REPLICA IDENTITY FULL",
        rows: 1_200_000,
        prepare: "ALTER TABLE orders REPLICA IDENTITY FULL",
        change: Some("CALL update_and_delete()"),
        // With the tombstone.
        records_per_id: 3,
        changes_per_id: 2,
        ..BULK
    },
    Shape { name: "wide", about: "200 columns", rows: 150_000, prepare: "CALL widen(192)", ..BULK },
    Shape {
        name: "large-values",
        about: "100 kB of JSON and 100 kB of bytes in each row",
        rows: 5_000,
        per_transaction: 10,
        prepare: "CALL add_large_values()",
        is_server_bound: true,
        // Its queue counts rows, and would otherwise outgrow the heap.
        debezium: &[("max.batch.size", "64"), ("max.queue.size", "256"), ("producer.override.batch.size", "1000000")],
        ..BULK
    },
    Shape {
        name: "escapes",
        about: "500 characters of quotes, control characters and non-ASCII in each row",
        rows: 800_000,
        prepare: "CALL add_awkward_text()",
        ..BULK
    },
    Shape {
        name: "arrays",
        about: "four arrays and three long numerics in each row",
        rows: 400_000,
        prepare: "CALL add_arrays_and_numerics()",
        ..BULK
    },
    Shape {
        name: "many-tables",
        about: "2,000 tables that take turns at transactions of 10 rows, into topics that do not exist yet",
        rows: 500_000,
        change: Some("CALL deal_out(10)"),
        per_transaction: 10,
        tables: 2_000,
        // Each partition takes a whole batch from the producer's buffer.
        debezium: &[("producer.override.batch.size", "16384")],
        ..BULK
    },
    Shape {
        name: "many-sources",
        about: "20 databases into one process",
        sources: 20,
        is_timed_from_connection: true,
        // Twenty of each share the heap.
        debezium: &[
            ("max.batch.size", "1024"),
            ("max.queue.size", "2048"),
            ("producer.override.buffer.memory", "8388608"),
        ],
        ..BULK
    },
    Shape {
        name: "masked-flat",
        about: "one column hashed, one masked and one truncated, as flat rows",
        source_keys: "columns.hash = { '*.customer' = 'pepper' }
                      columns.mask = { '*.reference' = 8 }
                      columns.truncate = { '*.note' = 40 }",
        sink_keys: "flat = {}",
        debezium: &[
            ("column.mask.hash.v2.SHA-256.with.salt.pepper", "public.orders.customer"),
            ("column.mask.with.8.chars", "public.orders.reference"),
            ("column.truncate.to.40.chars", "public.orders.note"),
            ("transforms", "flat"),
            ("transforms.flat.type", "io.debezium.transforms.ExtractNewRecordState"),
        ],
        // Debezium masks only text.
        prepare: "ALTER TABLE orders ALTER reference TYPE text",
        ..BULK
    },
    Shape { name: "tls", about: "verified TLS to the database and to the broker", network: Network::Tls, ..BULK },
    Shape {
        name: "distant-broker",
        about: "a 20 ms round trip to the broker (needs root)",
        rows: 1_000_000,
        network: Network::DistantBroker,
        debezium: DISTANT,
        ..BULK
    },
    Shape {
        name: "distant-both",
        about: "the same to the database as well (needs root)",
        rows: 1_000_000,
        network: Network::BothDistant,
        debezium: DISTANT,
        ..BULK
    },
    Shape {
        name: "one-transaction",
        about: "all rows in one transaction; runs only when it is named",
        rows: 10_000_000,
        per_transaction: 1_000_000_000,
        is_timed_from_connection: true,
        is_apart: true,
        ..BULK
    },
];
