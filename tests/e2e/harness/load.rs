use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Instant;

use postgres::{Client, NoTls};
use wakeline_services::wait_until;

use super::{Database, PATIENCE};

/// Seeded random writes from two sessions to a table made by [`Load::table`]. They carry on through a server's restart.
pub struct Load {
    stop: Arc<AtomicBool>,
    commits: Arc<AtomicU64>,
    writers: Vec<JoinHandle<()>>,
}

impl Load {
    pub fn table(name: &str, rows: u32) -> String {
        format!(
            "CREATE TABLE {name} (id int PRIMARY KEY, n int NOT NULL, note text);
             INSERT INTO {name} SELECT id, 0, md5(id::text) FROM generate_series(1, {rows}) id;"
        )
    }

    /// Writes to the ids up to `keys`.
    pub fn start(database: &Database, tables: &'static [&'static str], keys: u32) -> Self {
        Self::of(|| {
            let (url, mut client) = (database.url(), None::<Client>);
            move |random| {
                client =
                    client.take().filter(|client| !client.is_closed()).or_else(|| Client::connect(&url, NoTls).ok());
                let sql = transaction(random, tables, keys);
                // A clash of keys or a deadlock is one more rollback.
                client.as_mut().is_some_and(|client| client.batch_execute(&sql).is_ok())
            }
        })
    }

    /// Each call of a session tries one transaction, and says whether it committed.
    pub fn of<S: FnMut(&mut fastrand::Rng) -> bool + Send + 'static>(session: impl Fn() -> S) -> Self {
        let (stop, commits) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU64::new(0)));
        let writer = |seed| {
            let (mut write, stop, commits, began) = (session(), stop.clone(), commits.clone(), Instant::now());
            std::thread::spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed);
                while !stop.load(Relaxed) && began.elapsed() < 4 * PATIENCE {
                    commits.fetch_add(write(&mut random).into(), Relaxed);
                    // Sets the rate, leaving the other tests some processor.
                    std::thread::sleep(std::time::Duration::from_millis(3));
                }
            })
        };
        Self { writers: vec![writer(1), writer(2)], stop, commits }
    }

    pub fn wait_for_commits(&self, count: u64) {
        let target = self.commits.load(Relaxed) + count;
        wait_until("the load has committed more", PATIENCE, || (self.commits.load(Relaxed) >= target).then_some(()));
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        self.writers.drain(..).for_each(|writer| drop(writer.join()));
    }
}

fn transaction(random: &mut fastrand::Rng, tables: &[&str], keys: u32) -> String {
    let count = random.usize(1..4);
    let statement = |_| {
        let (table, id, other) = (tables[random.usize(..tables.len())], random.u32(1..=keys), random.u32(1..=keys));
        match random.u8(..10) {
            0..4 => {
                format!("INSERT INTO {table} AS t VALUES ({id}, 0, 'new') ON CONFLICT (id) DO UPDATE SET n = t.n + 1;")
            }
            4..7 => format!("UPDATE {table} SET n = n + 1 WHERE id BETWEEN {id} AND {id} + 5;"),
            7..9 => format!("DELETE FROM {table} WHERE id = {id};"),
            _ => format!("UPDATE {table} SET id = {other} WHERE id = {id};"),
        }
    };
    format!("SET LOCAL lock_timeout = '100ms'; {}", (0..count).map(statement).collect::<String>())
}
