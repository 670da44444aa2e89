use std::fs::read_to_string;

use super::{PgVersion, Postgres};
use crate::Certificates;

const DEFAULT_SETTINGS: &[(&str, &str)] = &[
    ("listen_addresses", "127.0.0.1"),
    ("wal_level", "logical"),
    ("max_connections", "300"),
    ("max_replication_slots", "200"),
    ("max_wal_senders", "100"),
    ("max_prepared_transactions", "50"),
    ("fsync", "off"),
    // A container's /dev/shm is small.
    ("dynamic_shared_memory_type", "mmap"),
    ("timezone", "UTC"),
];

const DEFAULT_HBA: &str = "local all,replication all trust\nhost all,replication all all scram-sha-256\n";

/// How a [`Postgres`] is set up.
#[derive(Clone, Default)]
pub struct PostgresBuilder {
    pub(super) version: PgVersion,
    settings: Vec<(String, String)>,
    hba: String,
    tls_files: Vec<(String, String)>,
}

impl PostgresBuilder {
    pub fn version(mut self, version: PgVersion) -> Self {
        self.version = version;
        self
    }

    /// A line of `postgresql.conf`, so `ALTER SYSTEM` can still override it.
    pub fn setting(mut self, name: &str, value: impl ToString) -> Self {
        self.settings.push((name.to_owned(), value.to_string()));
        self
    }

    /// Lines for `pg_hba.conf`. They go before the defaults: trust on the unix socket, SCRAM on TCP.
    pub fn hba(mut self, lines: &str) -> Self {
        self.hba = format!("{}{lines}\n", self.hba);
        self
    }

    /// Offers TLS, and trusts client certificates of the same authority.
    pub fn tls(mut self, certificates: &Certificates) -> Self {
        for (setting, source) in [
            ("ssl_ca_file", certificates.ca()),
            ("ssl_cert_file", certificates.server_cert()),
            ("ssl_key_file", certificates.server_key()),
        ] {
            let file_name = format!("{setting}.pem");
            self = self.setting(setting, &file_name);
            self.tls_files.push((file_name, read_to_string(source).expect("cannot read a certificate")));
        }
        self.setting("ssl", "on")
    }

    pub fn start(self) -> Postgres {
        let server = Postgres::without_data(self);
        server.initialise();
        server.start_again();
        server
    }

    /// The name and content of each file that configures the data folder.
    pub(super) fn files(&self) -> Vec<(String, String)> {
        let chosen = self.settings.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let settings = DEFAULT_SETTINGS.iter().copied().chain(chosen);
        let conf = settings.map(|(name, value)| format!("{name} = '{}'\n", value.replace('\'', "''"))).collect();
        let mut files = self.tls_files.clone();
        files.push(("postgresql.conf".to_owned(), conf));
        files.push(("pg_hba.conf".to_owned(), format!("{}{DEFAULT_HBA}", self.hba)));
        files
    }
}
