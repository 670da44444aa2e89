//! `wakeline schema`

use clap::{Args, Subcommand};
use serde_json::Value;

use super::client::{Client, escape, items, text};
use super::{Failure, terminal};
use crate::admin::requests::Migration;
use crate::wording::list;

#[derive(Args)]
pub struct Schema {
    #[command(subcommand)]
    command: Command,
    /// Where several sources have the table
    #[arg(long, global = true)]
    source: Option<String>,
    #[command(flatten)]
    client: Client,
}

#[derive(Subcommand)]
enum Command {
    /// List the tables, or one table's versions
    List {
        /// As schema.table
        table: Option<String>,
    },
    /// Show what differs between two versions [default: the last two]
    Diff {
        /// As schema.table
        table: String,
        /// A version, like 1 or v1
        #[arg(requires = "new")]
        old: Option<String>,
        /// The version to compare it with
        new: Option<String>,
    },
    /// Say what a migration would do, without touching the table. Exits 1 if it would hold it
    #[command(after_help = "Example:\n  wakeline schema check public.orders 'ALTER TABLE orders DROP COLUMN note'")]
    Check {
        /// As schema.table
        table: String,
        /// One or more ALTER TABLE statements
        #[arg(allow_hyphen_values = true)]
        statements: String,
    },
    /// Accept the change that holds a table, or a migration beforehand
    #[command(after_help = "Examples:\n  wakeline schema accept public.orders\n  \
        wakeline schema accept public.orders 'ALTER TABLE orders DROP COLUMN note'")]
    Accept {
        /// As schema.table
        table: String,
        /// The ALTER TABLE statements of a migration that has yet to run
        #[arg(allow_hyphen_values = true)]
        statements: Option<String>,
    },
}

impl Schema {
    pub(super) fn execute(&self) -> Result<(), Failure> {
        let client = &self.client;
        let query = self.source.as_ref().map(|source| format!("?source={}", escape(source))).unwrap_or_default();
        let path = |table: &str, rest: &str| format!("/schemas/{}/{rest}{query}", escape(table));
        match &self.command {
            Command::List { table: None } => print(items(&client.get(&format!("/schemas{query}"))?).map(table_line)),
            Command::List { table: Some(table) } => {
                print(items(&client.get(&path(table, "versions"))?).flat_map(version_lines))
            }
            Command::Diff { table, old: Some(old), new: Some(new) } => {
                print(verdict_lines(&client.get(&path(table, &format!("diff/{}/{}", escape(old), escape(new))))?))
            }
            Command::Diff { table, .. } => match items(&client.get(&path(table, "versions"))?).count() {
                0 | 1 => terminal::say(&format!("{table} has not changed.")),
                newest => print(verdict_lines(&client.get(&path(table, &format!("diff/{}/{newest}", newest - 1)))?)),
            },
            Command::Check { table, statements } => {
                let verdict =
                    client.post(&path(table, "check"), &Migration { statements: Some(statements.clone()) })?;
                print(verdict_lines(&verdict));
                if verdict["stops"] == true {
                    let outcome = text(&verdict["on_incompatible"]);
                    return Err(Failure::Runtime(format!(
                        "this would {outcome} {table}. To allow it, give `wakeline schema accept` the same arguments"
                    )));
                }
            }
            Command::Accept { table, statements } => {
                client.command(&path(table, "accept"), &Migration { statements: statements.clone() })?
            }
        }
        Ok(())
    }
}

fn print(lines: impl IntoIterator<Item = String>) {
    terminal::print(&lines.into_iter().map(|line| terminal::entry(&line) + "\n").collect::<String>());
}

fn table_line(table: &Value) -> String {
    let newest = &table["newest"];
    let version = if newest.is_null() {
        "no events yet".to_owned()
    } else {
        format!("v{} since {}", newest["version"], text(&newest["since"]))
    };
    format!("{}  {}  {version}", text(&table["source"]), text(&table["table"]))
}

fn version_lines(version: &Value) -> Vec<String> {
    let column = |column: &Value| {
        let required = if column["nullable"] == true { "" } else { " not null" };
        let default = column["default"].as_str().map(|default| format!(" default {default}")).unwrap_or_default();
        format!("  {} {}{required}{default}", text(&column["name"]), text(&column["type"]))
    };
    let key = list(items(&version["key"]).map(text));
    let accepted = if version["accepted"] == true { ", accepted" } else { "" };
    let heading = format!("{} since {}, key ({key}){accepted}", text(&version["id"]), text(&version["since"]));
    [heading].into_iter().chain(items(&version["columns"]).map(column)).collect()
}

fn verdict_lines(verdict: &Value) -> Vec<String> {
    let word = |judged: &Value| if judged["compatible"] == true { "compatible" } else { "incompatible" };
    let mut lines = vec![format!("{} (compatibility = \"{}\")", word(verdict), text(&verdict["compatibility"]))];
    lines.extend(items(&verdict["changes"]).map(|change| format!("  {:<13}{}", word(change), text(&change["text"]))));
    let altered = list(items(&verdict["may_have_altered"]).map(text));
    if !altered.is_empty() {
        lines.push(format!(
            "Existing rows may get other values in {altered} with no events. `wakeline snapshot` sends them again."
        ));
    }
    lines
}
