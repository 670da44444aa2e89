//! Each target, under seeded mutations of its samples.

use std::ops::Range;
use std::panic::catch_unwind;

use fastrand::Rng;

use super::{Target, join, split};

/// At the edges of what lengths and counts can hold.
const NUMBERS: [u64; 12] =
    [0, 1, 64, 127, 128, 255, 65_535, 1 << 24, (1 << 31) - 1, (1 << 32) - 1, (1 << 63) - 1, u64::MAX];
const LONGEST_REPEAT: usize = 2000;

fn stretch(random: &mut Rng, bytes: &[u8], longest: usize) -> Range<usize> {
    let start = random.usize(..=bytes.len());
    start..bytes.len().min(start + random.usize(1..=longest))
}

/// Widens a stretch to whole words and numbers, so that text keeps its syntax more often.
fn words(bytes: &[u8], stretch: Range<usize>) -> Range<usize> {
    let before = bytes[..stretch.start].iter().rev().take_while(|byte| byte.is_ascii_alphanumeric()).count();
    let after = bytes[stretch.end..].iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
    stretch.start - before..stretch.end + after
}

fn mutate(random: &mut Rng, input: &mut Vec<u8>, other: &[u8]) {
    let (one, some) = (stretch(random, input, 1), stretch(random, input, 12));
    let number = NUMBERS[random.usize(..NUMBERS.len())];
    let (place, new): (_, Vec<u8>) = match random.u8(..12) {
        0 => (one, vec![random.u8(..)]),
        1 => (one, vec![random.u8(..16)]),
        2 => (one.clone(), input[one].iter().map(|byte| byte ^ 1 << random.u8(..8)).collect()),
        3 => (one, other[stretch(random, other, 1)].to_vec()),
        4 => {
            let place = stretch(random, input, 8);
            (place.clone(), number.to_le_bytes()[..place.len()].to_vec())
        }
        5 => {
            let digits = input[one.start..].iter().position(u8::is_ascii_digit).map_or(0, |at| one.start + at);
            let sign = if random.u8(..4) == 0 { "-" } else { "" };
            (words(input, digits..digits), format!("{sign}{number}").into())
        }
        6 => (some, Vec::new()),
        7 => (one.start..input.len(), Vec::new()),
        8 => (words(input, some), other[words(other, stretch(random, other, 24))].to_vec()),
        9 => (one.start..one.start, other[words(other, stretch(random, other, 24))].to_vec()),
        10 => {
            let most = if random.u8(..8) == 0 { LONGEST_REPEAT / some.len().max(1) } else { 4 };
            (some.clone(), input[some].repeat(random.usize(2..=most)))
        }
        _ => {
            let mut messages: Vec<_> = split(input).map(<[u8]>::to_vec).collect();
            let (from, to) = (random.usize(..messages.len()), random.usize(..messages.len()));
            let message = if random.bool() { messages.remove(from) } else { messages[from].clone() };
            messages.insert(to, message);
            (0..input.len(), join(&messages))
        }
    };
    input.splice(place, new);
}

fn survives(name: &str, rounds: usize) {
    let (target, mut random, mut accepted) = (Target::named(name), Rng::with_seed(10), 0);
    let samples = target.valid_samples();
    for _ in 0..rounds {
        let [mut input, other] = [(); 2].map(|()| samples[random.usize(..samples.len())].clone());
        (0..random.usize(1..4)).for_each(|_| mutate(&mut random, &mut input, &other));
        let outcome = catch_unwind(|| target.check(&input));
        accepted += usize::from(outcome.unwrap_or_else(|_| panic!("{name} fails on {}", input.escape_ascii())));
    }
    let both = rounds / 100..rounds - rounds / 100;
    assert!(both.contains(&accepted), "{accepted} of {rounds} were accepted, so one outcome was hardly tried");
}

macro_rules! properties {
    ($($name:ident: $rounds:expr,)*) => {
        $(#[test]
        fn $name() {
            survives(stringify!($name), $rounds);
        })*

        #[test]
        fn every_target_is_tested() {
            assert_eq!(super::TARGETS.each_ref().map(|target| target.name), [$(stringify!($name)),*]);
        }
    };
}

properties! {
    pgoutput: 10_000,
    copy_row: 10_000,
    postgres_memo: 5_000,
    binlog: 4_000,
    ddl: 1_000,
    binary_json: 20_000,
    selected_value: 10_000,
    gtid_set: 10_000,
    mysql_state: 10_000,
    value_text: 4_000,
    batch: 10_000,
}

#[test]
#[should_panic(expected = "3 bytes of input took 16777215 bytes of memory")]
fn an_allocation_that_a_length_sizes_is_a_fault() {
    let trusting = |input: &[u8]| {
        let length = input.iter().fold(0, |length, &byte| length << 8 | usize::from(byte));
        std::hint::black_box(Vec::<u8>::with_capacity(length)).is_empty()
    };
    Target::new("trusting", Vec::new, trusting).check(&[0xff; 3]);
}
