//! For tests of what is captured, and of what is asked of the operator when it cannot be.

use serde_json::Value;
use wakeline_services::{PgVersion, Postgres};

use super::service::Outcome;
use super::values::leave_out;
use super::{Database, Service};

/// The newest version if it is at least `major`. Otherwise the test is left out, which CI does not allow.
pub fn needs_version(major: u32) -> Option<PgVersion> {
    let newest = Some(PgVersion::newest()).filter(|newest| newest.major() >= major);
    if newest.is_none() {
        leave_out(&format!("PostgreSQL {major} or later"));
    }
    newest
}

/// The statements that a report tells its reader to run, leaving out mere warnings.
pub fn statements_in(report: &str) -> Vec<&str> {
    let demands = report.lines().filter(|line| !line.starts_with("warning"));
    let rests = demands.filter_map(|line| Some(line.split_once("Run: ").or(line.split_once("run: "))?.1));
    rests.filter_map(|rest| Some(rest.rsplit_once(';')?.0)).collect()
}

impl<'a> Database<'a> {
    /// The same database on a standby or an upgraded copy.
    pub fn at<'b>(&self, postgres: &'b Postgres) -> Database<'b> {
        Database { postgres, name: self.name.clone() }
    }

    /// Makes a role named after the database, and returns its URL.
    pub fn role(&self, attributes: &str) -> String {
        self.run(&format!("CREATE ROLE {} LOGIN PASSWORD 'open-sesame' {attributes}", self.name));
        format!("postgres://{0}:open-sesame@127.0.0.1:{1}/{0}", self.name, self.postgres.port())
    }

    /// Runs `sql` with `$PUB` standing for the source's publication and slot.
    #[track_caller]
    pub fn run_named(&self, sql: &str) {
        self.run(&sql.replace("$PUB", &self.name));
    }

    pub fn published(&self) -> Vec<String> {
        self.column(&format!("SELECT tablename FROM pg_publication_tables WHERE pubname = '{}' ORDER BY 1", self.name))
    }

    pub fn slots(&self) -> Vec<String> {
        self.column("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()")
    }

    pub fn wait_until(&self, condition: &str) {
        wakeline_services::wait_until(condition, super::PATIENCE, || {
            (self.value(&format!("SELECT {condition}")) == "t").then_some(())
        });
    }

    /// Waits for the last reader to let go of it first.
    pub fn drop_slot(&self) {
        self.wait_until(&format!("NOT active FROM pg_replication_slots WHERE slot_name = '{}'", self.name));
        self.run_named("SELECT pg_drop_replication_slot('$PUB')");
    }

    pub fn create_slot(&self) {
        self.run_named("SELECT pg_create_logical_replication_slot('$PUB', 'pgoutput')");
    }
}

impl Service {
    /// Runs `--once`, which must deliver everything.
    #[track_caller]
    pub fn after_one_run(config: &str) -> Self {
        let service = Self::new(config);
        service.once().expect(0);
        service
    }

    pub fn check(&self) -> Outcome {
        self.cli(&["check", "--config", "wakeline.toml"])
    }

    /// Each announced gap's table (null for the whole log), reason and action.
    pub fn gaps(&self) -> Vec<Value> {
        let gaps = self.events().of("_gaps");
        assert!(gaps.iter().all(|gap| gap.topic == "db._gaps" && gap.operation() == "GAP_DETECTED"), "{gaps:?}");
        gaps.iter().map(|gap| gap.after().clone()).collect()
    }

    /// Returns the reason.
    #[track_caller]
    pub fn wait_for_halt_at_gap(&self) -> String {
        let status = self.wait_for("it halts at a gap", |status| status["state"] == "halted");
        assert_eq!([&status["health"], &status["error"]["kind"]], ["STOPPED", "gap"], "{status:#}");
        status["error"]["message"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn wait_for_tables(&self, count: u64) {
        self.wait_for(&format!("it captures {count} tables"), |status| status["tables"] == count);
    }

    /// The file sink's events for these tables of the schema `public` add up to their rows.
    #[track_caller]
    pub fn assert_mirrors(&self, database: &Database, tables: &[&str]) {
        let events = self.events();
        for table in tables {
            assert_eq!(events.of(table).fold(), database.rows(table), "{table}\n{}", self.sandbox.log());
        }
    }
}
