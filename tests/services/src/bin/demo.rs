//! `make demo`: runs wakeline on a small shop's database, and shows the events that each statement causes.

use std::path::PathBuf;
use std::process::exit;
use std::time::Duration;

use serde_json::Value;
use wakeline_services::{Postgres, WakelineProcess};

const SCHEMA: &str = "\
CREATE TABLE customers (id integer PRIMARY KEY, name text NOT NULL, email text);
CREATE TABLE orders (
    id bigint PRIMARY KEY, customer_id integer NOT NULL REFERENCES customers ON DELETE CASCADE,
    total numeric(12,2) NOT NULL, status text NOT NULL DEFAULT 'placed'
);
ALTER TABLE orders REPLICA IDENTITY FULL; -- so that the log carries whole before images";

/// Each transaction, and how many rows it changes for good.
const TRANSACTIONS: &[(&str, usize)] = &[
    ("INSERT INTO customers VALUES (1, 'Ada', 'ada@example.com'), (2, 'Grace', NULL);", 2),
    ("INSERT INTO orders VALUES (7, 1, 150.00), (8, 2, 19.90);", 2),
    ("UPDATE orders SET total = total + 5, status = 'paid' WHERE id = 7;", 1),
    ("BEGIN; UPDATE orders SET total = 0; ROLLBACK;", 0),
    ("BEGIN; INSERT INTO orders VALUES (9, 1, 42.00); DELETE FROM orders WHERE id = 9; COMMIT;", 2),
    ("DELETE FROM customers WHERE id = 2; -- and, by cascade, her order", 2),
];

const ACTOR_COLUMNS: [&str; 8] =
    ["kind", "name", "state", "restarts", "breaker", "queue", "last_progress", "last_error"];

fn main() {
    let Some(binary) = std::env::args_os().nth(1).map(PathBuf::from) else {
        eprintln!("usage: demo PATH_TO_WAKELINE");
        exit(2);
    };

    let postgres = Postgres::builder().start();
    postgres.create_database("shop");
    let mut shop = postgres.client("shop");
    shop.batch_execute(SCHEMA).expect("cannot create the shop");
    println!("\n== A throwaway PostgreSQL {} holds a shop\n\n{SCHEMA}", postgres.major());

    let url = postgres.url("shop");
    let pipeline =
        format!("[sources.shop]\nurl = \"{url}\"\nsnapshot = \"never\"\n\n[sinks.screen]\ntype = \"stdout\"");
    println!("\n== wakeline runs with this source and sink\n\n{pipeline}");
    let wakeline = WakelineProcess::start(&binary, &pipeline);
    wakeline.wait_until_healthy();

    println!("\n== The shop changes, and wakeline prints each committed change");
    let mut shown = 0;
    for (statements, changes) in TRANSACTIONS {
        println!("\nshop=# {statements}");
        shop.batch_execute(statements).expect("the shop refused a statement");
        let events = wakeline.sandbox().wait_until("it prints the changes", Duration::from_secs(30), || {
            Some(wakeline.stdout_lines()).filter(|lines| lines.len() >= shown + changes)
        });
        match &events[shown..] {
            [] => println!("(no events)"),
            new => println!("{}", new.join("\n")),
        }
        shown = events.len();
    }

    println!("\n== GET /health\n\n{:#}", wakeline.get("/health"));
    println!("\n== GET /actors\n");
    print_actors(wakeline.get("/actors").as_array().expect("/actors is not a list"));

    wakeline.stop();
    let committed: usize = TRANSACTIONS.iter().map(|(_, changes)| changes).sum();
    assert_eq!(wakeline.stdout_lines().len(), committed, "there must be one event for each committed change");
    println!("\n== wakeline stopped cleanly on SIGTERM, after {committed} events for {committed} committed changes");
}

fn print_actors(actors: &[Value]) {
    let mut rows = vec![ACTOR_COLUMNS.map(str::to_uppercase)];
    rows.extend(actors.iter().map(|actor| {
        ACTOR_COLUMNS.map(|column| match &actor[column] {
            Value::Null => "-".to_owned(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        })
    }));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    for row in &rows {
        let cells: Vec<_> =
            row.iter().enumerate().map(|(column, cell)| format!("{cell:width$}", width = width(column))).collect();
        println!("{}", cells.join("  ").trim_end());
    }
}
