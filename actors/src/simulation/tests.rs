//! `WAKELINE_SCHEDULES` replaces the seeds that `seeded_schedules` runs: with a range such as `5000..900000`, or with
//! one schedule, whose whole trace is then printed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::world::{Mishap, Side, Step};
use super::{Outcome, Plant, Schedule};

const SEEDS: Range<u64> = 0..1000;
const VARIABLE: &str = "WAKELINE_SCHEDULES";

/// Runs them all, and fails with a way to replay each one that broke a promise. Returns how many got into each situation.
fn hold_to_promises(schedules: impl Iterator<Item = Schedule>) -> BTreeMap<&'static str, u32> {
    let (mut reached, mut failures) = (BTreeMap::new(), Vec::new());
    for schedule in schedules {
        let Outcome { trace, .. } = schedule.run(false);
        trace.reached.into_iter().for_each(|situation| *reached.entry(situation).or_default() += 1);
        // At once too, for a long run that is cut short.
        let failure = trace.violation.map(|violation| format!("{VARIABLE}={schedule}: {violation}"));
        failures.extend(failure.inspect(|failure| eprintln!("{failure}")));
        if failures.len() == 20 {
            break;
        }
    }
    assert!(
        failures.is_empty(),
        "\n{}\nTo replay one and see its trace: {VARIABLE}=… make test ARGS=seeded_schedules",
        failures.join("\n")
    );
    reached
}

fn run_chosen(text: &str) {
    if let Some((Ok(from), Ok(to))) = text.split_once("..").map(|(from, to)| (from.parse(), to.parse())) {
        return println!("{:#?}", hold_to_promises((from..to).map(Schedule::of)));
    }
    let schedule =
        Schedule::parse(text).unwrap_or_else(|| panic!("{VARIABLE} must be FROM..TO, SEED or SEED:POINT:MISHAP"));
    let Outcome { trace, .. } = schedule.run(true);
    trace.lines.iter().flatten().for_each(|line| println!("{line}"));
    assert_eq!(trace.violation, None);
}

#[test]
fn seeded_schedules_keep_every_promise() {
    if let Ok(chosen) = std::env::var(VARIABLE) {
        return run_chosen(&chosen);
    }
    let reached = hold_to_promises(SEEDS.map(Schedule::of));
    let situations = [
        "a clean stop",
        "a commit that outlived its sender",
        "a fenced writer",
        "a gap",
        "a gap for a lost spool",
        "a lost spool that the log can replace",
        "a lost state folder",
        "a refused row",
        "a released spool",
        "a repeat",
        "a seam while streaming",
        "a skip",
        "a snapshot by key",
        "a spool",
        "a streamed abort",
        "a streamed commit",
        "a take-over",
        "a transaction past the limit",
        "an aborted transaction",
        "an incompatible change",
    ];
    assert_eq!(Vec::from_iter(reached.into_keys()), situations, "the scripts must get into each of these");
}

#[test]
fn any_mishap_on_either_side_of_any_durable_step_is_survived() {
    use Step::*;
    let steps = [CreateSlot, ScratchWrite, LoggedWrite, SyncedWrite, Deliver, Confirm, Fence, Stage, Commit];
    let mut unstruck: BTreeSet<_> =
        steps.into_iter().flat_map(|step| [(step, Side::Before), (step, Side::After)]).collect();
    for seed in SEEDS {
        let Outcome { points, .. } = Schedule::of(seed).run(false);
        // The first short schedules that have every kind of step between them.
        if points.len() < 100 && points.iter().any(|point| unstruck.contains(point)) {
            let strikes = (0..points.len()).flat_map(|point| Mishap::ALL.map(|mishap| Some((point, mishap))));
            hold_to_promises(strikes.map(|strike| Schedule { seed, strike, plant: None }));
            unstruck.retain(|point| !points.contains(point));
        }
        if unstruck.is_empty() {
            return;
        }
    }
    panic!("no schedule has {unstruck:?}");
}

#[test]
fn a_seed_gives_the_same_trace_every_time() {
    let trace = |seed| Schedule::of(seed).run(true).trace.lines.unwrap();
    let first: Vec<_> = (0..25).map(trace).collect();
    // On another thread and in another order, so that no hash seed, counter or leftover is the same.
    let again = std::thread::spawn(move || (0..25).rev().map(trace).collect::<Vec<_>>()).join().unwrap();
    for (first, again) in first.iter().zip(again.iter().rev()) {
        first.iter().zip(again).for_each(|(line, same)| assert_eq!(line, same));
        assert_eq!(first.len(), again.len());
    }
    assert_eq!(first.iter().collect::<BTreeSet<_>>().len(), first.len(), "each seed has a trace of its own");
}

#[test]
fn a_schedule_is_read_as_it_is_printed() {
    for schedule in [Schedule::of(7), Schedule { seed: 7, strike: Some((31, Mishap::PowerCut)), plant: None }] {
        assert_eq!(Schedule::parse(&schedule.to_string()), Some(schedule));
    }
    assert_eq!(["", "7:1", "7:1:Flood"].map(Schedule::parse), [None; 3]);
}

/// What the first 40 seeds report. Without the plant, `seeded_schedules` shows them to pass.
fn violations_with(plant: Plant) -> Vec<String> {
    (0..40).filter_map(|seed| Schedule { seed, strike: None, plant: Some(plant) }.run(false).trace.violation).collect()
}

#[test]
fn a_checkpoint_ahead_of_its_acknowledgement_is_caught() {
    let violations = violations_with(Plant::CheckpointAheadOfAcknowledgement);
    let caught = violations.iter().filter(|violation| violation.contains("has not acknowledged")).count();
    assert!(caught >= 5, "{violations:#?}");
}

#[test]
fn a_checkpoint_that_is_not_synced_is_caught() {
    let violations = violations_with(Plant::CheckpointNotSynced);
    let caught = violations.iter().filter(|violation| violation.contains("past the synced cursor")).count();
    assert!(caught >= 10, "{violations:#?}");
}

#[test]
fn records_that_are_committed_without_their_state_are_caught() {
    let violations = violations_with(Plant::StateNotCommitted);
    assert!(violations.iter().any(|violation| violation.starts_with("sink 0 committed")), "{violations:#?}");
}
