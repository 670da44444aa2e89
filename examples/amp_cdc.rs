//! Prints an Amp query's inserts and deletes, and resumes where it stopped.
//!
//! ```text
//! cargo run --example amp_cdc -- amp://localhost:1602 'SELECT * FROM eth.logs' amp-state
//! ```
//!
//! With `AMP_TOKEN` set, it sends that token. With no arguments, it follows a simulated chain through a few forks.

use std::process::ExitCode;
use std::time::Duration;

use futures_util::TryStreamExt;
use wakeline::amp::{CdcEvent, CdcStream, Client, Error, MemoryBatchStore, MemoryStateStore, RocksStore};
use wakeline_services::amp::Amp;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [url, sql, folder] => follow(url, sql, folder).await,
        [] => simulate().await,
        _ => Err(Error::Settings("give a URL, a query and a folder for the state, or no arguments".into())),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn follow(url: &str, sql: &str, folder: &str) -> Result<(), Error> {
    let mut client = Client::new(url)?;
    if let Ok(token) = std::env::var("AMP_TOKEN") {
        client = client.token(&token)?;
    }
    let (query, store) = (client.query(sql), RocksStore::open(folder)?);
    loop {
        match async { print(query.cdc(store.state(), store.batches()).await?).await }.await {
            Err(error) if error.is_transient() => eprintln!("{error}; trying again"),
            outcome => return outcome,
        }
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}

async fn print(stream: CdcStream) -> Result<(), Error> {
    let handle = async |event| {
        match event {
            CdcEvent::Insert { id, batch, ranges } => {
                println!("{id}: insert {} rows of blocks {:?}", batch.num_rows(), ranges[0].numbers);
            }
            CdcEvent::Delete { id, mut batches } => {
                while let Some(original) = batches.try_next().await? {
                    println!("{id}: delete the {} rows of insert {}", original.batch.num_rows(), original.id);
                }
            }
        }
        Ok(())
    };
    stream.for_each(handle).await
}

async fn simulate() -> Result<(), Error> {
    let amp = Amp::start();
    amp.mine(&[3]);
    let query = Client::new(&amp.url())?.query("SELECT * FROM eth.logs");
    let stream = query.cdc(MemoryStateStore::default(), MemoryBatchStore::default()).await?;
    let chain = async {
        for (depth, blocks) in [(0, &[5][..]), (0, &[2]), (2, &[4, 1]), (1, &[6, 7])] {
            tokio::time::sleep(Duration::from_millis(400)).await;
            println!("-- the chain loses {depth} blocks and gains {}", blocks.len());
            amp.fork(depth, blocks);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    tokio::select! {
        outcome = print(stream) => outcome,
        () = chain => Ok(()),
    }
}
