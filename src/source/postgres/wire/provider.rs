//! Who runs the server. A managed one takes neither `ALTER SYSTEM` nor, on RDS, the REPLICATION attribute.

use super::{Connection, Error, quote_name};

#[derive(Clone, Copy, PartialEq)]
pub enum Provider {
    SelfHosted,
    /// Or Aurora.
    Rds,
    CloudSql,
}

impl Provider {
    pub(super) async fn of(connection: &mut Connection) -> Result<Self, Error> {
        let sql = "SELECT current_setting('rds.logical_replication', true) IS NOT NULL OR to_regrole('rds_superuser') IS NOT NULL,
                          to_regrole('cloudsqlsuperuser') IS NOT NULL OR current_setting('cloudsql.logical_decoding', true) IS NOT NULL";
        let row = connection.row(sql).await?;
        Ok(match (row.flag(0), row.flag(1)) {
            (true, _) => Self::Rds,
            (_, true) => Self::CloudSql,
            _ => Self::SelfHosted,
        })
    }

    pub fn enable_logical_decoding(self) -> String {
        match self {
            Self::SelfHosted => self.set("wal_level", "logical", true),
            Self::Rds => self.set("rds.logical_replication", "1", true),
            Self::CloudSql => self.set("cloudsql.logical_decoding", "on", true),
        }
    }

    /// How to change a setting.
    pub fn set(self, name: &str, value: &str, needs_restart: bool) -> String {
        let (how, then) = match self {
            Self::SelfHosted if !needs_restart => {
                (format!("Run: ALTER SYSTEM SET {name} = {value}; SELECT pg_reload_conf();"), "")
            }
            Self::SelfHosted => (format!("Run: ALTER SYSTEM SET {name} = {value};"), " and restart PostgreSQL"),
            Self::Rds => (
                format!("Set {name} = {value} in its RDS parameter group (on Aurora, the cluster's)"),
                ", and reboot it",
            ),
            Self::CloudSql => (format!("Set its Cloud SQL database flag {name} to {value}"), ", which restarts it"),
        };
        how + if needs_restart { then } else { "" }
    }

    pub(super) fn allow_replication(self, role: &str) -> String {
        match self {
            Self::Rds => format!("GRANT rds_replication TO {};", quote_name(role)),
            _ => format!("ALTER ROLE {} LOGIN REPLICATION;", quote_name(role)),
        }
    }
}
