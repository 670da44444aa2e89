//! Over random chains, forks and crashes, inserts minus deletes are the canonical chain.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::TryStreamExt;
use wakeline::amp::{CdcStream, Error};
use wakeline_services::amp::Amp;

use super::consumer::{Consumer, is_at_tip, query};
use super::{KEY, by_count, by_key, config, wait_until_settled};
use crate::harness::{Events, KAFKA, PATIENCE, Service};

const DEEPEST_FORK: usize = 5;

/// Takes up to one event, and perhaps commits it or an earlier one.
async fn step(
    consumer: &mut Consumer,
    stream: &mut CdcStream,
    random: &mut Rng,
    may_lose: bool,
) -> Result<bool, Error> {
    let Ok(event) = tokio::time::timeout(Duration::from_millis(1), stream.try_next()).await else { return Ok(false) };
    let (event, commit) = event?.unwrap();
    if may_lose && random.u8(..25) == 0 {
        return Err(Error::store("a crash before the event was seen"));
    }
    consumer.apply(event).await;
    if random.bool() {
        consumer.commit(commit).await?;
    }
    Ok(true)
}

async fn play(seed: u64) {
    let (amp, random) = (Amp::start(), &mut Rng::with_seed(seed));
    amp.mine(&[1, 2]);
    // A server that has forgotten its orphans makes a fork look a microbatch deeper than it is.
    let forgets = seed % 2 == 1;
    amp.set(|behaviour| behaviour.remembers_orphans = !forgets);
    let mut consumer = Consumer::new(query(&amp).retention(DEEPEST_FORK as u64).merge_up_to(seed as usize % 3 * 4096));
    for _life in 0..12 {
        consumer.gauges.fuse.store(random.usize(..30), SeqCst);
        consumer.gauges.fails_late.store(random.bool(), SeqCst);
        let outcome: Result<(), Error> = async {
            let mut stream = consumer.try_open().await?;
            for _ in 0..random.usize(..25) {
                match random.u8(..40) {
                    0 => amp.cut_streams(),
                    1..10 => amp.move_at_random(random, DEEPEST_FORK),
                    _ => drop(step(&mut consumer, &mut stream, random, true).await?),
                }
            }
            Ok(())
        }
        .await;
        assert!(outcome.as_ref().err().is_none_or(Error::is_transient), "seed {seed}: {outcome:?}");
        amp.move_at_random(random, DEEPEST_FORK);
    }

    consumer.gauges.fuse.store(0, SeqCst);
    let (mut stream, began) = (consumer.open().await, Instant::now());
    while step(&mut consumer, &mut stream, random, false).await.unwrap() || !is_at_tip(&stream, &amp) {
        assert!(began.elapsed() < PATIENCE, "seed {seed} does not reach the last block");
    }
    assert_eq!(consumer.rows(), amp.canonical(), "seed {seed}");
}

#[tokio::test]
async fn the_library_follows_the_chain_through_failing_writes_and_lost_events() {
    for seed in 0..std::env::var("AMP_SEEDS").map_or(30, |seeds| seeds.parse().unwrap()) {
        println!("seed {seed}");
        play(seed).await;
    }
}

#[test]
fn two_sinks_at_their_own_pace_follow_the_chain_through_kills() {
    let (amp, random) = (Amp::start(), &mut Rng::with_seed(8));
    amp.mine(&[2]);
    let kafka =
        format!("[sinks.kafka]\ntype = 'kafka'\nbrokers = '{}'\ntopic_prefix = 'amp-random'\n", KAFKA.brokers());
    let service = Service::new(&(config(&amp, &format!("{KEY}\nretention = {DEEPEST_FORK}")) + &kafka));
    for _life in 0..10 {
        service.spawn();
        for _ in 0..random.usize(1..25) {
            let length = || service.path("events.jsonl").metadata().map_or(0, |file| file.len());
            let before = length();
            amp.move_at_random(random, DEEPEST_FORK);
            amp.mine(&[1]);
            service.sandbox.wait_until("it writes more", PATIENCE, || (length() != before).then_some(()));
        }
        service.kill();
        amp.move_at_random(random, DEEPEST_FORK);
    }
    amp.mine(&[1]);
    service.spawn();
    wait_until_settled(&service, &amp);
    service.stop();
    for events in [service.records(), Events::from_kafka(&KAFKA, "amp-random.eth.logs")] {
        assert_eq!(by_key(&events), amp.canonical());
        assert_eq!(by_count(&events), amp.canonical());
        events.assert_in_order_per_key();
    }
}
