use crate::java::{self, Properties};
use crate::wait::PATIENCE;
use crate::{Kafka, Mysql, Postgres, Sandbox, free_port, installed};

/// Kafka Connect in standalone mode, running Debezium's PostgreSQL or MySQL connector.
pub struct Debezium {
    sandbox: Sandbox,
    port: u16,
}

/// How a [`Debezium`] is set up. By default it writes JSON without schemas to topics `cdc.<schema>.<table>`,
/// which it creates with one partition.
pub struct DebeziumBuilder {
    connector: Properties,
    worker: Properties,
    jvm_options: String,
    jars: &'static str,
    port: u16,
}

impl Debezium {
    pub fn builder(postgres: &Postgres, database: &str, kafka: &Kafka) -> DebeziumBuilder {
        let mut connector = Properties::default();
        connector
            .set("connector.class", "io.debezium.connector.postgresql.PostgresConnector")
            .set("plugin.name", "pgoutput")
            .set("database.hostname", "127.0.0.1")
            .set("database.port", postgres.port())
            .set("database.user", Postgres::USER)
            .set("database.password", Postgres::PASSWORD)
            .set("database.dbname", database);
        Self::with(connector, "debezium-postgres", kafka)
    }

    pub fn for_mysql(mysql: &Mysql, database: &str, kafka: &Kafka) -> DebeziumBuilder {
        let mut connector = Properties::default();
        connector
            .set("connector.class", "io.debezium.connector.mysql.MySqlConnector")
            .set("database.hostname", "127.0.0.1")
            .set("database.port", mysql.port())
            .set("database.user", "root")
            .set("database.server.id", free_port())
            .set("database.include.list", database)
            .set("include.schema.changes", false)
            .set("schema.history.internal", "io.debezium.relational.history.MemorySchemaHistory");
        Self::with(connector, "debezium-mysql", kafka)
    }

    fn with(mut connector: Properties, jars: &'static str, kafka: &Kafka) -> DebeziumBuilder {
        connector
            .set("name", "debezium")
            .set("topic.prefix", "cdc")
            .set("topic.creation.default.partitions", 1)
            .set("topic.creation.default.replication.factor", 1);
        let (mut worker, port) = (Properties::default(), free_port());
        worker
            .set("bootstrap.servers", kafka.brokers())
            .set("listeners", format!("http://127.0.0.1:{port}"))
            .set("plugin.discovery", "service_load")
            .set("offset.storage.file.filename", "offsets");
        for converter in ["key.converter", "value.converter"] {
            worker.set(converter, "org.apache.kafka.connect.json.JsonConverter");
            worker.set(&format!("{converter}.schemas.enable"), false);
        }
        DebeziumBuilder { connector, worker, jvm_options: java::QUICK_START.to_owned(), jars, port }
    }

    pub fn version() -> String {
        installed::jar_version("debezium-postgres", "debezium-connector-postgres")
    }

    #[track_caller]
    pub fn pid(&self) -> u32 {
        self.sandbox.running_pid()
    }

    /// The connector, in Connect's REST API.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/connectors/debezium", self.port)
    }

    pub fn log(&self) -> String {
        self.sandbox.log()
    }

    /// Returns once the snapshot is over and the connector reads the slot.
    #[track_caller]
    pub fn wait_until_streaming(&self) {
        self.sandbox.wait_until("it streams", PATIENCE, || {
            let log = self.log();
            // The worker outlives a task that failed.
            if log.contains("Task is being killed") {
                self.sandbox.fail("the connector's task failed");
            }
            (log.contains("Processing messages") || log.contains("Connected to binlog")).then_some(())
        });
    }

    /// Shuts down cleanly.
    #[track_caller]
    pub fn stop(&self) {
        self.sandbox.stop(libc::SIGTERM, PATIENCE);
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl DebeziumBuilder {
    pub fn connector(mut self, key: &str, value: impl ToString) -> Self {
        self.connector.set(key, value);
        self
    }

    /// Sets each line's `key=value` on the connector.
    pub fn connector_lines(self, lines: &str) -> Self {
        let pairs = lines.lines().filter_map(|line| line.trim().split_once('='));
        pairs.fold(self, |builder, (key, value)| builder.connector(key, value))
    }

    /// What the connector's and the worker's `.properties` files would hold.
    pub fn files(&self) -> [String; 2] {
        [self.connector.text(), self.worker.text()]
    }

    pub fn worker(mut self, key: &str, value: impl ToString) -> Self {
        self.worker.set(key, value);
        self
    }

    /// Replaces the default options, which favour a quick start over speed.
    pub fn jvm_options(mut self, options: &str) -> Self {
        self.jvm_options = options.to_owned();
        self
    }

    /// Returns as soon as the process exists: see [`Debezium::wait_until_streaming`].
    pub fn start(self) -> Debezium {
        let sandbox = Sandbox::new("debezium");
        let main_class = "org.apache.kafka.connect.cli.ConnectStandalone";
        sandbox.spawn(
            java::command(&["connect", self.jars], &self.jvm_options, main_class)
                .current_dir(sandbox.folder())
                .arg(sandbox.write("worker.properties", self.worker.text()))
                .arg(sandbox.write("connector.properties", self.connector.text())),
        );
        Debezium { sandbox, port: self.port }
    }
}
