//! Where the database is, and how to log in.

use percent_encoding::{AsciiSet, utf8_percent_encode};

use super::{Database, Import};
use crate::http::ESCAPED;

const ESCAPED_IN_QUERY: &AsciiSet = &ESCAPED.remove(b'/');

impl Import {
    pub(super) fn connection(&mut self) {
        let is_postgres = self.database == Database::Postgres;
        let (user, hosts) = (self.required("database.user"), self.hosts());
        let database = if is_postgres { self.required("database.dbname") } else { String::new() };
        for key in self.properties.keys_under("driver.") {
            self.properties.rename(&key, &key.replacen("driver.", "database.", 1));
        }
        self.properties.rename("database.sslMode", "database.ssl.mode");
        let query = if is_postgres { self.postgres_tls() } else { self.mysql_tls() };
        self.refuse_other_tls(if is_postgres { "database.sslmode" } else { "database.ssl.mode" });
        let scheme = ["postgres", "mysql", "mariadb"][self.database as usize];
        let url = format!("{scheme}://{user}@{hosts}/{database}?{}", query.join("&"));
        self.source.set("url", url.trim_end_matches('?'));

        let Some(password) = self.properties.take_raw("database.password") else { return };
        // That provider reads one whole file, as `password_file` does.
        let in_folder = ["${dir:", "${directory:"].iter().find_map(|start| password.strip_circumfix(start, '}'));
        match in_folder.and_then(|place| place.rsplit_once(':')) {
            Some((folder, file)) => self.source.set("password_file", format!("{folder}/{file}")),
            None => {
                let reference =
                    self.properties.secret(&password, "DATABASE_PASSWORD", "the connector's database.password");
                self.source.set("password", reference);
            }
        }
    }

    /// Dropping one of the driver's own ways to ask for TLS would weaken the connection.
    fn refuse_other_tls(&mut self, known: &str) {
        for key in ["database.", "driver."].map(|start| self.properties.keys_under(start)).concat() {
            if !key.to_lowercase().contains("ssl") || key.starts_with("database.history") {
                continue;
            }
            match self.properties.take_raw(&key).is_none_or(|value| value.eq_ignore_ascii_case("false")) {
                true => self.properties.ignore(&key, "TLS is used where the server offers it"),
                false => self
                    .properties
                    .refuse(&key, &format!("only the JDBC driver knows it. Ask for TLS with {known} instead")),
            }
        }
    }

    fn in_url(&mut self, key: &str, escaped: &'static AsciiSet) -> Option<String> {
        let value = self.properties.take_raw(key)?;
        Some(self.properties.with_variables(&value, |text| utf8_percent_encode(text, escaped).to_string()))
    }

    fn required(&mut self, key: &str) -> String {
        self.in_url(key, ESCAPED).unwrap_or_else(|| {
            self.properties.refuse(key, "it is missing, and Debezium needs it too");
            String::new()
        })
    }

    fn hosts(&mut self) -> String {
        let port = self.properties.take("database.port").map(|port| format!(":{port}")).unwrap_or_default();
        let Some(names) = self.properties.take("database.hostname") else { return self.required("database.hostname") };
        if names.contains('@') {
            self.properties.refuse("database.hostname", "it must be a host alone, without a login");
        }
        let host = |name: &str| match name.matches(':').count() {
            2.. if !name.starts_with('[') => format!("[{name}]{port}"),
            1 => name.to_owned(),
            _ => format!("{name}{port}"),
        };
        names.split(',').map(str::trim).map(host).collect::<Vec<_>>().join(",")
    }

    fn postgres_tls(&mut self) -> Vec<String> {
        let mut query = Vec::new();
        for name in ["sslmode", "sslrootcert", "sslcert", "sslkey"] {
            query.extend(
                self.in_url(&format!("database.{name}"), ESCAPED_IN_QUERY).map(|value| format!("{name}={value}")),
            );
        }
        if query.iter().any(|pair| pair.starts_with("sslkey=")) {
            self.source
                .note("sslkey must be PEM. The JDBC driver's is often DER: openssl pkey -inform der -in OLD -out NEW");
        }
        if query.iter().any(|pair| pair.starts_with("sslmode=verify"))
            && !query.iter().any(|pair| pair.starts_with("sslroot"))
        {
            let authority =
                self.properties.variable("DATABASE_CA_FILE", "the authority that Connect trusts, as a PEM file");
            query.push(format!("sslrootcert={authority}"));
        }
        let password = self.properties.take_secret("database.sslpassword", "DATABASE_KEY_PASSWORD");
        query.extend(password.map(|password| format!("sslpassword={password}")));
        query
    }

    fn mysql_tls(&mut self) -> Vec<String> {
        let modes = [
            ("disable", ["disabled", "disable"]),
            ("prefer", ["preferred", "preferred"]),
            ("require", ["required", "trust"]),
            ("verify-ca", ["verify_ca", "verify-ca"]),
            ("verify-full", ["verify_identity", "verify-full"]),
        ];
        let given = self.properties.take_choice("database.ssl.mode", &modes.map(|(_, names)| names).concat());
        let mode = modes.iter().find(|(_, names)| given.is_some_and(|given| names.contains(&given))).map(|mode| mode.0);
        let mut query = Vec::from_iter(mode.map(|mode| format!("sslmode={mode}")));
        let has_identity = self.properties.has("database.ssl.keystore");
        // Java's key stores cannot be read here.
        let mut convert = |parameter: &str, variable: &str, what: &str| {
            query
                .push(format!("{parameter}={}", self.properties.variable(variable, &format!("{what}, as a PEM file"))));
        };
        if mode.is_some_and(|mode| mode.starts_with("verify")) {
            convert("sslrootcert", "DATABASE_CA_FILE", "the authority in Connect's trust store");
        }
        if has_identity {
            convert("sslcert", "DATABASE_CERT_FILE", "the certificate and key of database.ssl.keystore");
        }
        self.properties.ignore_under("database.ssl.", "Java's key stores are replaced by PEM files");
        query
    }
}
