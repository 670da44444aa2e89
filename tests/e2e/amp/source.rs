//! The built binary with an Amp source.

use std::io::Read;
use std::process::Command;
use std::time::Duration;

use serde_json::json;
use wakeline_services::amp::Amp;
use wakeline_services::{Certificates, poll_until};

use super::{KEY, SQL, by_count, config, log_of, wait_for_chain, wait_until_settled};
use crate::harness::*;

/// Like `+100 -100`.
fn outline(events: &[Line]) -> String {
    let shown = |line: &Line| match line.operation() {
        "INSERT" => format!("+{}", log_of(line.after()).block_num),
        _ => format!("-{}", log_of(line.before()).block_num),
    };
    events.iter().map(shown).collect::<Vec<_>>().join(" ")
}

fn started(blocks: &[usize], settings: &str) -> (Amp, Service) {
    let amp = Amp::start();
    amp.set(|behaviour| behaviour.microbatch_blocks = 1);
    amp.mine(blocks);
    let service = Service::start(&config(&amp, settings));
    wait_until_settled(&service, &amp);
    (amp, service)
}

#[track_caller]
fn assert_halts(service: &Service, expected: &str) {
    assert_contains(&service.once().expect(1).stderr, expected);
}

#[test]
fn a_fork_deletes_the_original_rows_ahead_of_their_replacements_and_a_clean_stop_repeats_nothing() {
    let (amp, service) = started(&[1, 2], KEY);
    amp.fork(1, &[1]);
    let events = wait_for_chain(&service, &amp);
    assert_eq!(outline(&events), "+100 +101 +101 -101 -101 +101");
    assert_eq!((&events[4].topic[..], &events[4].key), ("db.eth.logs", &json!({ "block_num": 101, "log_index": 1 })));
    assert_eq!(events[4].before(), events[2].after());
    assert!(events.iter().map(Line::id).is_sorted());
    assert_eq!(service.records().len(), events.len() + 2, "a tombstone follows each delete");
    assert_contains(&service.cli(&["snapshot", "db"]).stderr, "no snapshots");

    amp.mine(&[0]);
    wait_until_settled(&service, &amp);
    service.stop();
    amp.fork(1, &[1, 1]);
    service.once().expect(0);
    assert_eq!(outline(&service.events()[6..]), "+102 +103");
}

#[test]
fn an_unfinished_microbatch_is_deleted_and_inserted_again_after_a_crash_or_an_outage() {
    let (amp, service) = started(&[1], "");
    amp.set(|behaviour| behaviour.withholds_watermarks = true);
    amp.mine(&[1]);
    service.wait_for_events(2);
    service.wait_for("it is confirmed", |status| status["confirmed_position"] == status["read_position"]);
    service.kill();
    service.spawn();
    service.wait_for_events(4);
    amp.cut_streams();
    let events = service.wait_for_events(6);
    assert_eq!(outline(&events), "+100 +101 -101 +101 -101 +101");
    events.assert_no_repeats();
    assert!(events.iter().all(|line| line.key.is_null()));
}

#[test]
fn a_delete_that_a_kill_interrupts_goes_on_under_the_same_ids() {
    let (amp, service) = started(&[1, 2000], "");
    service.stop();
    // Nobody reads the pipe, so that sink holds the commit back while the file gets everything.
    let with_pipe = config(&amp, "") + "[sinks.pipe]\ntype = 'stdout'\n";
    service.configure(&with_pipe);
    let (mut pipe, writer) = std::io::pipe().unwrap();
    amp.fork(1, &[1]);
    service.sandbox.spawn_with_stdout(&mut service.command(&["run", "--config", "wakeline.toml"]), writer);
    let first_run = service.wait_for_events(4002);
    service.kill();
    let mut piped = String::new();
    pipe.read_to_string(&mut piped).unwrap();
    assert!(piped.lines().count() < 2000);

    service.spawn();
    wait_until_settled(&service, &amp);
    service.stop();
    let ids = |text: &str| text.lines().map(|line| line.split('"').nth(3).unwrap().to_owned()).collect::<Vec<_>>();
    let (repeated, deletes) = (ids(&service.stdout()), &first_run[2001..4001]);
    let repeated: Vec<_> = repeated.iter().take_while(|id| id[..16] == deletes[0].id()[..16]).collect();
    assert!(repeated.len() > 1000);
    assert!(deletes[2000 - repeated.len()..].iter().map(Line::id).eq(repeated));
}

#[test]
fn the_manuals_config_repeats_nothing_through_a_reload_and_a_pause() {
    let amp = Amp::start();
    amp.mine(&[1]);
    let page = include_str!("../../../docs/amp.md").split("```toml").nth(1).unwrap().split("```").next().unwrap();
    let text =
        page.replace("amp://localhost:1602", &amp.url()).replace("sources.eth", "sources.db") + Service::FILE_SINK;
    let service = Service::start(&text);
    wait_until_settled(&service, &amp);
    service.configure(&text.replace("# retention = 128", "retention = 500"));
    assert_contains(&service.cli(&["reload"]).expect(0).stderr, "retention");
    service.cli(&["pause", "db"]).expect(0);
    amp.fork(1, &[1]);
    service.cli(&["resume", "db"]).expect(0);
    assert_eq!(outline(&wait_for_chain(&service, &amp)), "+100 -100 +100");
    assert_eq!(amp.cursors()[..2], [None, Some(100)]);
    assert!(!service.sandbox.log().contains("WARN"), "{}", service.sandbox.log());
}

#[test]
fn a_silent_server_is_no_stall_and_a_backlog_ends_at_a_block_that_is_new() {
    let amp = Amp::start();
    let service =
        Service::start(&format!("[supervision]\nstall_timeout = '3s'\nblocked_after = '1s'\n{}", config(&amp, "")));
    amp.mine(&[1]);
    wait_for_chain(&service, &amp);
    let is_unwell = || Some(service.status()).filter(|status| status["health"] != "HEALTHY" || status["restarts"] != 0);
    assert_eq!(poll_until(Duration::from_secs(4), is_unwell), None);
    service.stop();

    // This chain is never silent.
    service.spawn_with(&["--once"]);
    let exit = wakeline_services::wait_until("--once ends", PATIENCE, || {
        amp.mine(&[0]);
        service.sandbox.wait_for_exit(Duration::from_millis(100))
    });
    assert!(exit.success(), "{}", service.sandbox.log());
}

#[test]
fn once_waits_for_a_server_that_is_slow_and_trusts_no_time_in_the_future() {
    let amp = Amp::start();
    amp.set(|behaviour| (behaviour.seconds_ahead, behaviour.stalls_at) = (3600, Some(101)));
    amp.mine(&[1]);
    let service = Service::new(&config(&amp, ""));
    service.spawn_with(&["--once"]);
    service.wait_for_events(1);
    amp.mine(&[1]);
    service.sandbox.wait_until("it asks whether there is more", PATIENCE, || (amp.cursors().len() > 1).then_some(()));
    assert_eq!(service.sandbox.wait_for_exit(Duration::from_secs(1)), None);
    amp.set(|behaviour| behaviour.stalls_at = None);
    assert!(service.sandbox.wait_for_exit(PATIENCE).unwrap().success());
    assert_eq!(outline(&service.events()), "+100 +101");
    assert!(!service.sandbox.log().contains("WARN"), "{}", service.sandbox.log());
}

#[test]
fn the_starter_config_passes_check_and_quotes_no_secret() {
    let amp = Amp::start();
    let init = |url: &str| Service::new("").cli(&["init", url]);
    Service::new(&init(&amp.url()).expect(0).stdout).check().expect(0);
    let refusal = init("amp://me:271828@node").expect(2).stderr;
    assert!(refusal.contains("amp://host:port") && !refusal.contains("271828"), "{refusal}");
}

#[test]
fn a_fork_deeper_than_the_retention_halts_until_the_source_is_dropped() {
    let (amp, service) = started(&[1; 6], "retention = 2");
    amp.fork(5, &[1; 5]);
    let status = service.wait_for("it halts", |status| status["state"] == "halted");
    assert_contains(&status["error"].to_string(), "deeper than the retention: it takes back block 101");
    assert_contains(&status["error"].to_string(), "wakeline drop db");
    service.stop();
    let before = service.events();
    assert_eq!(before.len(), 6);

    service.cli(&["drop", "--config", "wakeline.toml", "db", "--yes"]).expect(0);
    assert!(!service.path("state/amp/db").exists());
    std::fs::remove_file(service.path("events.jsonl")).unwrap();
    service.spawn();
    assert!(wait_for_chain(&service, &amp)[0].id() > before[5].id(), "no id is used again");
}

#[test]
fn old_state_refuses_another_query_table_or_key_and_the_loss_of_its_stores() {
    let (amp, service) = started(&[1], KEY);
    service.stop();
    let original = config(&amp, KEY);
    service.configure(&original.replace(SQL, "SELECT * FROM eth.blocks"));
    assert_halts(&service, "Restore `query`, or start over");
    assert_contains(&service.check().expect(1).stdout, "Restore `query`");
    for changed in [config(&amp, ""), original.replace("table = 'eth", "table = 'base")] {
        service.configure(&changed);
        assert_halts(&service, "another `table` or `key`");
        assert_contains(&service.check().expect(1).stdout, "another `table` or `key`");
    }
    service.configure(&original);
    service.check().expect(0);
    std::fs::remove_dir_all(service.path("state/amp")).unwrap();
    assert_halts(&service, "is missing, or older than the rest of the state");
    assert_eq!(service.events().len(), 1);
}

#[test]
fn cursors_from_an_old_backup_are_a_gap() {
    let (amp, service) = started(&[1], "");
    service.stop();
    let shell = |script| wakeline_services::run(Command::new("sh").args(["-c", script]).current_dir(service.path("")));
    shell("cp -r state backup && rm -r backup/amp");
    amp.mine(&[1]);
    service.spawn();
    wait_until_settled(&service, &amp);
    service.stop();

    shell("mv state/amp backup && rm -r state && mv backup state");
    service.spawn();
    assert_contains(&service.wait_for_halt_at_gap(), "without it");
    assert_contains(&service.cli(&["recover", "db", "--resnapshot"]).stderr, "no snapshots");
    service.cli(&["recover", "db", "--continue"]).expect(0);
    amp.mine(&[1]);
    assert_eq!(by_count(&service.wait_for_events(4).of("logs")), amp.canonical());
    assert_eq!(service.gaps().len(), 1);
}

#[test]
fn tls_and_the_token_are_checked_and_mistakes_are_named() {
    let certificates = Certificates::generate();
    let amp = Amp::start_with_tls(&certificates);
    amp.set(|behaviour| behaviour.token = Some("open-sesame".into()));
    amp.mine(&[1]);
    let settings = format!("{KEY}\ntoken = 'open-sesame'\nca_file = '{}'", certificates.ca().display());
    let right = config(&amp, &settings).replace("amp://127.0.0.1", "amps://localhost");
    let service = Service::new(&right);
    for (from, to, expected) in [
        ("open-sesame", "open-barley", "Check `token`"),
        ("ca.crt", "other-ca.crt", "UnknownIssuer"),
        ("localhost", "127.0.0.1", "not valid for name"),
        ("SELECT", "SELEKT", "the SQL cannot be parsed. Check `query`"),
        (SQL, "SELECT 1 LIMIT 1", "LIMIT cannot be streamed"),
        ("'log_index'", "'index'", "`key` names \"index\", and the query's columns are [\"_block_num\""),
    ] {
        service.configure(&right.replace(from, to));
        let report = service.check().expect(1).stdout;
        assert_contains(&report, expected);
        assert!(!report.contains("open-"), "{report}");
    }
    service.configure(&right);
    assert_contains(&service.check().expect(0).stdout, "streams the query's 13 columns");
    assert!(!service.path("state").exists());

    // A mistake that stops the first start binds the state to nothing.
    for (from, to, expected) in [(SQL, "SELECT 1 LIMIT 1", "LIMIT cannot"), ("'log_index'", "'index'", "`key` names")] {
        service.configure(&right.replace(from, to));
        assert_halts(&service, expected);
    }
    service.configure(&right);
    service.spawn();
    wait_for_chain(&service, &amp);
}

#[test]
fn reading_stops_while_the_disk_is_nearly_full() {
    let amp = Amp::start();
    amp.mine(&[1]);
    let service = Service::new(&format!("min_free_disk = '900PB'\n{}", config(&amp, "")));
    service.spawn();
    assert_eq!(service.wait_for_text("less than `min_free_disk` left")["health"], "DEGRADED");
    service.stop();
    assert!(service.events().is_empty());
    service.configure(&config(&amp, ""));
    service.spawn();
    wait_for_chain(&service, &amp);
}

#[test]
fn memory_stays_flat_through_a_large_fork() {
    let amp = Amp::start();
    amp.mine(&[2000; 80]);
    let service = Service::start(&config(&amp, KEY).replace("events.jsonl", "/dev/null"));
    let delivered =
        |count: u64| service.wait_for("all is delivered", |status| status["sinks"][0]["delivered_events"] == count);
    delivered(160_000);
    let before = service.usage().peak_rss_bytes;
    amp.fork(80, &[1]);
    delivered(320_001);
    // The rows are 43 MB in Arrow.
    let growth = service.usage().peak_rss_bytes.saturating_sub(before);
    println!("it grew by {growth} bytes");
    assert!(growth < 25 << 20, "from {before}");
}

#[test]
fn tail_prints_a_query_and_leaves_no_state() {
    let (amp, service) = (Amp::start(), Service::new(""));
    amp.set(|behaviour| behaviour.microbatch_blocks = 1);
    amp.mine(&[1, 2]);
    let mut tail =
        service.command(&["tail", "-c", &amp.url(), "--query", SQL, "--table", "logs", "--format", "feldera"]);
    tail.args(["--key", "block_num,log_index"]).env("TMPDIR", service.sandbox.folder());
    service.sandbox.spawn_with_stdout(&mut tail, std::fs::File::create(service.path("stdout")).unwrap());
    service.wait_for_output(r#""log_index":1"#);
    amp.fork(1, &[1]);
    service.wait_for_output("delete");
    service.stop();
    let delete = service.stdout().lines().map(values::parse).find(|line| line["delete"].is_object()).unwrap();
    assert_eq!(log_of(&delete["delete"]).block_num, 101);
    let mut left = std::fs::read_dir(service.sandbox.folder()).unwrap().map(|entry| entry.unwrap().file_name());
    assert!(!left.any(|name| name == "state" || name.to_string_lossy().starts_with("wakeline-tail")));
}
