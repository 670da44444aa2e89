//! The cases `mysql-bulk` and `mysql-snapshot`: the same rows as in `bulk` and `snapshot`, from MySQL into Kafka.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use wakeline_services::{Debezium, Flavor, Kafka, Mysql, Sandbox, run as run_command};

use crate::case::Case;
use crate::contender::{Contender, Running, SNAPSHOT_THREADS, start_wakeline};
use crate::delivery::{Decoder, check_topic};
use crate::options::Options;
use crate::report::{Metric, Report};
use crate::{debezium, rig, throughput};

pub const DATABASE: &str = "shop";
const PREFIX: &str = "mysql";
const TOPIC: &str = "mysql.shop.orders";

struct Bench<'a> {
    options: &'a Options,
    mysql: Mysql,
    kafka: Kafka,
}

pub fn run(options: &Options, cases: &[Case], report: &mut Report) {
    if !Flavor::Mysql.is_installed() {
        return report.note("The MySQL cases are left out: MySQL comes through micromamba.".into());
    }
    eprintln!("Starting MySQL and Kafka");
    let bench = Bench { options, mysql: start(), kafka: rig::start_kafka() };
    report.note(format!(
        "{}.",
        run_command(Command::new(Flavor::Mysql.program()).arg("--version"))
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .trim()
    ));

    // Each contender notes the log's position before the rows are written, and starts every turn from a copy of that.
    let (notes, contenders) = (Sandbox::new("positions"), options.contenders(cases[0]));
    let noted = |contender: Contender| notes.folder().join(contender.to_string());
    for &contender in contenders.iter().filter(|_| cases.contains(&Case::MysqlBulk)) {
        bench.note_position(contender, &noted(contender));
    }
    let rows = options.rows(cases[0]);
    write_rows(&bench.mysql, rows);

    for &case in cases.iter().flat_map(|case| std::iter::repeat_n(case, options.runs as usize)) {
        for &contender in &contenders {
            let turn = Sandbox::new("turn");
            if case == Case::MysqlBulk {
                run_command(Command::new("cp").arg("-rT").arg(noted(contender)).arg(turn.folder()));
            }
            bench.kafka.create_topic(TOPIC, 1, &[]);
            rig::wait_until_it_rests(&bench.kafka);
            let running = bench.start(contender, case, turn.folder());
            let mut figures = throughput::time(running.sandbox(), rows, || bench.kafka.record_count(TOPIC));
            running.stop();
            figures.insert(Metric::ValueSize, check_topic(&bench.kafka, TOPIC, contender, &Decoder::Json, rows));
            bench.kafka.delete_topic(TOPIC);
            report.add(case, contender, figures);
        }
    }
}

pub fn start() -> Mysql {
    let mysql = Mysql::start(Flavor::Mysql, "--innodb-buffer-pool-size=2G --innodb-redo-log-capacity=2G");
    mysql.run(&format!("CREATE DATABASE {DATABASE}; USE {DATABASE}; {}", include_str!("mysql.sql")));
    mysql
}

pub fn write_rows(mysql: &Mysql, rows: u64) {
    eprintln!("mysql: writing {rows} rows");
    mysql.run(&format!("CALL {DATABASE}.write_orders({rows}); ANALYZE NO_WRITE_TO_BINLOG TABLE {DATABASE}.orders"));
    // Leaves no dirty pages to be written during a turn.
    mysql.run(&format!("FLUSH TABLES {DATABASE}.orders FOR EXPORT; UNLOCK TABLES"));
    run_command(Command::new("sync").arg("--file-system").arg(mysql.socket().with_file_name("")));
}

impl Bench<'_> {
    fn note_position(&self, contender: Contender, state: &Path) {
        std::fs::create_dir(state).expect("cannot create a folder");
        let running = self.start(contender, Case::MysqlBulk, state);
        // Debezium stores a position only with a record.
        match &running {
            Running::Debezium(debezium) => debezium.wait_until_streaming(),
            _ => running.sandbox().wait_until("it streams", Duration::from_secs(60), || {
                running.sandbox().log().contains("streaming").then_some(())
            }),
        }
        if contender == Contender::Debezium {
            let beats = format!("__debezium-heartbeat.{PREFIX}");
            running.sandbox().wait_until("it has sent its position", Duration::from_secs(60), || {
                (self.kafka.record_count(&beats) > 0).then_some(())
            });
        }
        running.stop();
    }

    fn start(&self, contender: Contender, case: Case, state: &Path) -> Running {
        let is_snapshot = case == Case::MysqlSnapshot;
        if contender == Contender::Debezium {
            let builder = Debezium::for_mysql(&self.mysql, DATABASE, &self.kafka)
                .worker("offset.storage.file.filename", state.join("offsets").display())
                .connector("schema.history.internal", "io.debezium.storage.file.history.FileSchemaHistory")
                .connector("schema.history.internal.file.filename", state.join("history").display())
                .connector("heartbeat.interval.ms", if is_snapshot || state.join("history").exists() { 0 } else { 100 })
                .connector("topic.prefix", PREFIX)
                .connector("snapshot.mode", if is_snapshot { "initial" } else { "no_data" });
            return Running::Debezium(debezium::tuned(builder, self.options, case).start());
        }
        let pipeline = format!(
            "state_dir = '{state}'
             [sources.bench]
             url = '{url}'
             snapshot = '{snapshot}'
             snapshot_threads = {SNAPSHOT_THREADS}

             [sinks.kafka]
             type = 'kafka'
             brokers = '{brokers}'
             topic_prefix = '{PREFIX}'
             format = '{format}'",
            state = state.display(),
            url = self.mysql.url(DATABASE),
            snapshot = if is_snapshot { "initial" } else { "never" },
            brokers = self.kafka.brokers(),
            format = self.options.format,
        );
        start_wakeline(self.options, case, &pipeline)
    }
}
