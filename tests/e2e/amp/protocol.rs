//! The connection, and messages that the chain would not produce.

use std::time::Duration;

use futures_util::StreamExt;
use serde_json::{Value, json};
use wakeline::amp::*;
use wakeline_services::Proxy;
use wakeline_services::amp::{Amp, logs_in};

use super::consumer::{next, query};

/// A block's hash is its number, over and over.
fn blocks(start: u8, end: u8, is_complete: bool) -> Value {
    let [hash, prev_hash] = [end, start - 1].map(|number| BlockHash([number; 32]));
    let range =
        json!({ "network": "n", "numbers": { "start": start, "end": end }, "hash": hash, "prev_hash": prev_hash });
    json!({ "ranges": [range], "ranges_complete": is_complete })
}

#[tokio::test]
async fn odd_messages_lose_and_double_no_row() {
    let amp = Amp::start();
    for (script, expected) in [
        (vec![(0, blocks(5, 6, false)), (2, blocks(5, 6, true))], "alive, 2 rows, watermark"),
        (vec![(0, blocks(5, 6, true)), (0, blocks(5, 6, true)), (1, blocks(5, 6, false))], "watermark, reorg, 1 rows"),
        (vec![(1, blocks(5, 6, false)), (3, blocks(6, 7, false))], "1 rows, reorg, 3 rows"),
        (
            vec![(0, blocks(5, 6, true)), (1, blocks(8, 8, false))],
            "watermark, block 8 of \"n\" came where block 7 was due",
        ),
        (vec![(1, json!({ "ranges": [] }))], "rows came without their block ranges"),
        (vec![(1, json!({ "ranges": [{ "hash": "0x1" }] }))], "a message cannot be read"),
    ] {
        amp.set(|behaviour| behaviour.script = Some(script));
        let shown = query(&amp).protocol(&[]).await.unwrap().map(|event| match event {
            Ok(ProtocolEvent::Data { batch, .. }) => format!("{} rows", batch.num_rows()),
            Ok(ProtocolEvent::KeepAlive { .. }) => "alive".into(),
            Ok(ProtocolEvent::Reorg { .. }) => "reorg".into(),
            Ok(ProtocolEvent::Watermark { .. }) => "watermark".into(),
            Err(Error::Protocol(violation)) => violation.to_string().split(':').next().unwrap().into(),
            other => panic!("{other:?}"),
        });
        assert_eq!(shown.collect::<Vec<_>>().await.join(", "), expected);
    }
}

#[tokio::test]
async fn a_fork_of_one_network_within_an_open_microbatch_takes_back_the_rows_of_both() {
    let both = |first: (u8, u8), second: (u8, u8), is_complete| {
        let (mut metadata, mut other) = (blocks(first.0, first.1, is_complete), blocks(second.0, second.1, false));
        other["ranges"][0]["network"] = "m".into();
        metadata["ranges"].as_array_mut().unwrap().push(other["ranges"][0].take());
        metadata
    };
    let amp = Amp::start();
    let script = vec![
        (1, both((5, 5), (50, 50), true)),
        (1, both((6, 6), (51, 52), true)),
        (1, both((7, 7), (53, 53), false)),
        (1, both((8, 8), (52, 54), false)),
    ];
    amp.set(|behaviour| behaviour.script = Some(script));
    let mut stream = query(&amp).transactional(MemoryStateStore::default()).await.unwrap();
    let (event, _) = next(&mut stream.by_ref().skip(5)).await.unwrap();
    let cause = Cause::Reorg(vec![Invalidation { network: "m".into(), numbers: 52..=54 }]);
    let TransactionEvent::Undo(undo) = event else { panic!("{event:?} is no undo") };
    assert_eq!(undo, Undo { id: 5, cause, invalidate: Vec::from_iter(Some(2..=4)) });
    assert_eq!(stream.progress().watermark().iter().map(BlockRange::end).collect::<Vec<_>>(), [5, 50]);
}

#[tokio::test]
async fn small_batches_that_wait_are_joined_within_their_microbatch() {
    let amp = Amp::start();
    amp.set(|behaviour| behaviour.microbatch_blocks = 70);
    amp.mine(&[1; 200]);
    let mut stream = query(&amp).merge_up_to(1 << 20).protocol(&[]).await.unwrap();
    let (mut rows, mut batches) = (Vec::new(), 0);
    while rows.len() < 200 {
        if let ProtocolEvent::Data { batch, ranges } = next(&mut stream).await.unwrap() {
            assert!(logs_in(&batch).iter().all(|log| ranges[0].numbers.contains(&log.block_num)));
            rows.extend(logs_in(&batch));
            batches += 1;
            // A slow consumer, behind which they queue up.
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
    assert_eq!(rows, amp.canonical());
    assert!(batches < 100, "{batches}");
}

#[tokio::test]
async fn a_server_that_has_frozen_is_told_from_one_that_waits_for_a_block() {
    let amp = Amp::start();
    amp.mine(&[0]);
    let proxy = Proxy::start(amp.port());
    let client = Client::new(&format!("amp://127.0.0.1:{}", proxy.port())).unwrap();
    let mut stream = client.ping_interval(Duration::from_secs(1)).query(super::SQL).protocol(&[]).await.unwrap();
    while !matches!(next(&mut stream).await.unwrap(), ProtocolEvent::Watermark { .. }) {}
    assert!(tokio::time::timeout(Duration::from_millis(2500), stream.next()).await.is_err());
    proxy.stall();
    let error = next(&mut stream).await.unwrap_err();
    assert!(matches!(error, Error::Connection(_)) && error.is_transient(), "{error:?}");
}
