//! The transactional and CDC streams, through forks and restarts that are scripted.

use std::sync::atomic::Ordering::SeqCst;

use futures_util::TryStreamExt;
use wakeline::amp::*;
use wakeline_services::amp::Amp;

use super::consumer::{Consumer, next, query, read_to_tip};

/// One row in each block, from block 100 on.
fn chain(blocks: usize, microbatch_blocks: usize) -> Amp {
    let amp = Amp::start();
    amp.set(|behaviour| behaviour.microbatch_blocks = microbatch_blocks);
    amp.mine(&vec![1; blocks]);
    amp
}

#[tokio::test]
async fn a_committed_delete_is_never_repeated() {
    let amp = chain(3, 1);
    let mut consumer = Consumer::new(query(&amp));
    let mut stream = consumer.open().await;
    consumer.follow(&mut stream, &amp, "+100 +101 +102").await;
    amp.fork(2, &[1, 1]);
    consumer.follow(&mut stream, &amp, "-101-102 +101 +102").await;
    amp.fork(2, &[1, 1]);
    let delete = consumer.read(&mut stream, "-101-102").await.remove(0);
    consumer.commit(delete).await.unwrap();
    assert_eq!(amp.cursors(), [None], "a fork between microbatches needs no new query");

    consumer.follow(&mut consumer.open().await, &amp, "+101 +102").await;
    assert_eq!(consumer.rows(), amp.canonical());
}

#[tokio::test]
async fn uncommitted_events_come_again_under_their_ids_before_they_are_undone() {
    let amp = chain(2, 1);
    let mut consumer = Consumer::new(query(&amp));
    let mut stream = consumer.open().await;
    let first = consumer.read(&mut stream, "+100").await.remove(0);
    // This one is stored, but never reaches the consumer.
    let (_, lost) = next(&mut stream).await.unwrap();
    consumer.commit(first).await.unwrap();

    let ids = |commits: Vec<Commit>| commits.iter().map(Commit::id).collect::<Vec<_>>();
    let before = ids(consumer.read(&mut consumer.open().await, "+101 -101").await);
    assert_eq!(before[0], lost.id());
    assert!(lost.commit().await.is_err(), "a handle has outlived its stream");
    let after = ids(consumer.read(&mut consumer.open().await, "+101 -101 +101").await);
    assert_eq!(after[..2], before);
    assert_eq!(consumer.rows(), amp.canonical());
}

#[tokio::test]
async fn a_watermark_is_committed_as_soon_as_all_before_it_is_and_no_sooner() {
    let amp = chain(2, 1);
    amp.mine(&[0, 0]);
    let mut consumer = Consumer::new(query(&amp));
    let mut stream = consumer.open().await;
    let commits = consumer.read(&mut stream, "+100 +101").await;
    read_to_tip(&mut stream, &amp).await;
    assert!(consumer.watermarks().is_empty());
    for (index, expected) in [(0, &[100][..]), (1, &[100, 101, 102, 103]), (0, &[100, 101, 102, 103])] {
        consumer.commit(commits[index].clone()).await.unwrap();
        assert_eq!(consumer.watermarks(), expected);
    }

    // Blocks without rows are undone without an event.
    amp.fork(2, &[0, 0, 0]);
    read_to_tip(&mut stream, &amp).await;
    amp.mine(&[1]);
    consumer.follow(&mut consumer.open().await, &amp, "+105").await;
    assert_eq!(amp.cursors(), [None, Some(104)]);
}

#[tokio::test]
async fn a_fork_within_a_microbatch_recovers_by_itself_even_within_the_first() {
    let amp = chain(6, 3);
    let mut consumer = Consumer::new(query(&amp));
    let mut stream = consumer.open().await;
    consumer.follow(&mut stream, &amp, "+100 +101 +102 +103 +104 +105").await;
    amp.fork(1, &[1]);
    consumer.follow(&mut stream, &amp, "-103-104-105 +103 +104 +105").await;
    amp.fork(5, &[1]);
    consumer.follow(&mut stream, &amp, "-100-101-102-103-104-105 +100 +101").await;
    assert_eq!(amp.cursors(), [None, Some(102), None]);
    assert_eq!(consumer.rows(), amp.canonical());
}

#[tokio::test]
async fn a_fork_while_nobody_listened_is_followed_to_its_root_though_the_server_has_forgotten_it() {
    let amp = chain(5, 1);
    let mut consumer = Consumer::new(query(&amp));
    consumer.follow(&mut consumer.open().await, &amp, "+100 +101 +102 +103 +104").await;
    amp.fork(1, &[1]);
    consumer.follow(&mut consumer.open().await, &amp, "-104 +104").await;

    amp.set(|behaviour| behaviour.remembers_orphans = false);
    amp.fork(4, &[1; 4]);
    consumer.follow(&mut consumer.open().await, &amp, "-103-104 -101-102 +101 +102 +103 +104").await;
    assert_eq!(consumer.rows(), amp.canonical());
}

#[tokio::test]
async fn a_fork_as_deep_as_the_retention_is_undone_and_a_deeper_one_changes_nothing() {
    let amp = chain(8, 1);
    let mut consumer = Consumer::new(query(&amp).retention(2));
    let mut stream = consumer.open().await;
    consumer.follow(&mut stream, &amp, "+100 +101 +102 +103 +104 +105 +106 +107").await;
    assert_eq!((consumer.kept().len(), consumer.watermarks()), (3, vec![104, 105, 106, 107]));
    amp.fork(3, &[1; 3]);
    consumer.follow(&mut stream, &amp, "-105-106-107 +105 +106 +107").await;

    let state = consumer.state.load().unwrap();
    amp.fork(4, &[1; 4]);
    let too_deep = Error::ReorgTooDeep { network: "testnet".into(), block: 104, oldest_kept: 105 };
    assert_eq!(next(&mut stream).await.err().as_ref(), Some(&too_deep));
    assert_eq!(next(&mut consumer.open().await).await.err().as_ref(), Some(&too_deep));
    assert!(!too_deep.is_transient());
    assert_eq!(consumer.state.load().unwrap(), state);
}

#[tokio::test]
async fn batches_outlast_what_is_uncommitted_a_delete_that_is_being_read_and_a_failed_prune() {
    let amp = chain(5, 1);
    let mut consumer = Consumer::new(query(&amp).retention(1));
    let mut stream = consumer.open().await;
    consumer.read(&mut stream, "+100 +101 +102 +103 +104").await;
    read_to_tip(&mut stream, &amp).await;
    let originals = consumer.kept();
    assert_eq!(originals.len(), 5);

    amp.fork(4, &[1; 7]);
    let (CdcEvent::Delete { mut batches, .. }, _) = next(&mut stream).await.unwrap() else { panic!("no delete") };
    consumer.follow(&mut stream, &amp, "+101 +102 +103 +104 +105 +106 +107").await;
    assert_eq!(consumer.gauges.loads.load(SeqCst), 0);
    assert_eq!(next(&mut batches).await.unwrap().id, originals[1]);
    assert_eq!(consumer.gauges.loads.load(SeqCst), 1);
    // An id that has lost its batch is passed over.
    consumer.batches.store.prune(originals[2]).unwrap();
    assert_eq!(batches.map_ok(|stored| stored.id).try_collect::<Vec<_>>().await.unwrap(), originals[3..]);

    for (fails, block, kept) in [(true, "+108", 10), (false, "+109", 2)] {
        consumer.gauges.fails_to_prune.store(fails, SeqCst);
        amp.mine(&[1]);
        consumer.follow(&mut stream, &amp, block).await;
        assert_eq!(consumer.kept().len(), kept);
    }
}

#[tokio::test]
async fn a_microbatch_that_never_ends_is_kept_only_once_however_often_it_is_tried() {
    let (amp, folder) = (chain(1, 1), tempfile::tempdir().unwrap());
    amp.set(|behaviour| behaviour.withholds_watermarks = true);
    let (mut consumer, store) = (Consumer::new(query(&amp)), RocksStore::open(&folder).unwrap());
    for expected in ["+100", "-100 +100", "-100 +100"] {
        let mut stream = consumer.query.cdc(store.state(), store.batches()).await.unwrap();
        let insert = consumer.read(&mut stream, expected).await.pop().unwrap();
        let id = insert.id();
        consumer.commit(insert).await.unwrap();
        assert_eq!(store.batches().seek(0..=Id::MAX).unwrap(), [id]);
    }
}

#[tokio::test]
async fn empty_tables_are_waited_for_and_leave_no_cursor() {
    let amp = Amp::start();
    let mut consumer = Consumer::new(query(&amp));
    let mut stream = consumer.open().await;
    let mine = async {
        while amp.cursors().len() < 2 {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        amp.mine(&[1]);
    };
    tokio::join!(consumer.read(&mut stream, "+100"), mine);
    assert!(amp.cursors().iter().all(Option::is_none));
}

#[tokio::test]
async fn state_is_tied_to_its_query_its_columns_and_its_batches() {
    let amp = chain(1, 1);
    let mut consumer = Consumer::new(query(&amp));
    consumer.follow(&mut consumer.open().await, &amp, "+100").await;
    let other = Client::new(&amp.url()).unwrap().query("SELECT 1");
    assert_eq!(other.transactional(consumer.state.clone()).await.err(), Some(Error::QueryChanged));
    let strangers = consumer.query.cdc(MemoryStateStore::default(), consumer.batches.clone()).await;
    assert!(matches!(strangers.err(), Some(Error::UnusableStore(_))));
    amp.set(|behaviour| behaviour.schema = behaviour.schema.project(&[0, 1]).unwrap().into());
    assert_eq!(consumer.try_open().await.err(), Some(Error::SchemaChanged));
}

#[tokio::test]
async fn reading_ahead_costs_no_write_of_the_state() {
    let amp = chain(200, 2);
    let consumer = Consumer::new(query(&amp));
    let mut stream = consumer.query.transactional(consumer.state.clone()).await.unwrap();
    for id in 0..300 {
        assert_eq!(next(&mut stream).await.unwrap().0.id(), id, "a keep-alive takes no id");
    }
    assert_eq!(consumer.gauges.saves.load(SeqCst), 2);
}

#[tokio::test]
async fn for_each_commits_only_what_its_handler_has_dealt_with() {
    let (amp, folder) = (chain(3, 1), tempfile::tempdir().unwrap());
    let mut handled = Vec::new();
    for stop_at in [2, 4] {
        let store = RocksStore::open(&folder).unwrap();
        let stream = query(&amp).cdc(store.state(), store.batches()).await.unwrap();
        let handle = async |event: CdcEvent| {
            handled.push((event.id(), matches!(event, CdcEvent::Insert { .. })));
            if handled.len() == stop_at { Err(Error::store("the handler's own")) } else { Ok(()) }
        };
        assert_eq!(stream.for_each(handle).await, Err(Error::store("the handler's own")));
    }
    assert_eq!(handled[..3], [(0, true), (2, true), (2, true)]);
    assert!(!handled[3].1);
}

#[tokio::test]
async fn no_id_is_in_two_undos() {
    let (amp, store) = (chain(3, 1), MemoryStateStore::default());
    let undo = |event| match event {
        TransactionEvent::Undo(undo) => undo,
        other => panic!("{other:?} is no undo"),
    };
    let mut stream = query(&amp).retention(0).transactional(store.clone()).await.unwrap();
    for id in 0..6 {
        let (event, commit) = next(&mut stream).await.unwrap();
        assert_eq!((event.id(), matches!(event, TransactionEvent::Watermark { .. })), (id, id % 2 == 1));
        if id == 3 {
            commit.commit().await.unwrap();
        }
    }
    amp.fork(2, &[1, 1, 1]);
    let reorg = undo(next(&mut stream).await.unwrap().0);
    let cause = Cause::Reorg(vec![Invalidation { network: "testnet".into(), numbers: 101..=102 }]);
    assert_eq!((reorg.id, &reorg.cause, &reorg.invalidate[..]), (6, &cause, std::slice::from_ref(&(2..=5))));
    assert!(matches!(next(&mut stream).await.unwrap().0, TransactionEvent::Data { id: 7, .. }));
    assert!(matches!(next(&mut stream).await.unwrap().0, TransactionEvent::Watermark { id: 8, prune: Some(1), .. }));

    let mut stream = query(&amp).transactional(store).await.unwrap();
    assert_eq!(undo(next(&mut stream).await.unwrap().0), reorg);
    let rewind = undo(next(&mut stream).await.unwrap().0);
    assert_eq!((rewind.cause, &rewind.invalidate[..]), (Cause::Rewind, std::slice::from_ref(&(7..=rewind.id - 1))));
    assert_eq!(amp.cursors(), [None, Some(100)]);
}
