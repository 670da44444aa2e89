//! What the parsers must do with any bytes: end, without a panic, in memory that is in proportion to those bytes.
//!
//! `make fuzz` gives each target libFuzzer's inputs, and the unit tests give it seeded mutations of its samples.

mod allocator;
mod batches;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::OnceLock;

use crate::format::fuzzing as format;
use crate::source::mysql::fuzzing as mysql;
use crate::source::postgres::fuzzing as postgres;

const BYTES_FOR_ANY_INPUT: usize = 1 << 20;
/// One byte of a table map makes a whole column, and one of a deflated value a thousand bytes.
const BYTES_PER_INPUT_BYTE: usize = 4096;
/// Between the messages of one input. Unlike a length, it stays right when a message grows.
const SEPARATOR: &[u8] = b"\n~~\n";

/// `fuzz/run` reads the names from these lines.
static TARGETS: [Target; 11] = [
    Target::new("pgoutput", postgres::pgoutput_samples, postgres::pgoutput),
    Target::new("copy_row", postgres::copy_samples, postgres::copy_row),
    Target::new("postgres_memo", postgres::memo_samples, postgres::memo),
    Target::new("binlog", mysql::events::samples, mysql::events::read),
    Target::new("ddl", mysql::ddl::samples, mysql::ddl::follow),
    Target::new("binary_json", mysql::values::json_samples, mysql::values::json),
    Target::new("selected_value", mysql::values::selected_samples, mysql::values::selected),
    Target::new("gtid_set", mysql::state::gtid_samples, mysql::state::gtid_set),
    Target::new("mysql_state", mysql::state::samples, mysql::state::load),
    Target::new("value_text", format::samples, format::value_text),
    Target::new("batch", batches::samples, batches::read),
];

pub struct Target {
    name: &'static str,
    samples: fn() -> Vec<Vec<u8>>,
    /// Says whether the input was accepted.
    run: fn(&[u8]) -> bool,
}

impl Target {
    const fn new(name: &'static str, samples: fn() -> Vec<Vec<u8>>, run: fn(&[u8]) -> bool) -> Self {
        Self { name, samples, run }
    }

    fn named(name: &str) -> &'static Self {
        let names = || TARGETS.each_ref().map(|target| target.name);
        TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| panic!("the targets are {:?}", names()))
    }

    /// Runs them too, so that what is set up once is not counted against an input.
    fn valid_samples(&self) -> Vec<Vec<u8>> {
        let samples = (self.samples)();
        for sample in &samples {
            assert!((self.run)(sample), "{} refuses its sample {}", self.name, sample.escape_ascii());
        }
        samples
    }

    /// Into the folder that `WAKELINE_FUZZ_CORPUS` names.
    pub fn write_samples(&self) {
        let folder = std::env::var("WAKELINE_FUZZ_CORPUS").expect("fuzz/run sets it");
        for (index, sample) in self.valid_samples().iter().enumerate() {
            std::fs::write(Path::new(&folder).join(format!("sample-{index}")), sample).expect("a writable corpus");
        }
    }

    /// Panics on a fault. Otherwise says whether the input was accepted.
    pub fn check(&self, input: &[u8]) -> bool {
        let (is_accepted, peak) = allocator::measure(|| (self.run)(input));
        let allowed = BYTES_FOR_ANY_INPUT + BYTES_PER_INPUT_BYTE * input.len();
        assert!(peak <= allowed, "{} bytes of input took {peak} bytes of memory", input.len());
        is_accepted
    }
}

/// The one that `WAKELINE_FUZZ_TARGET` names.
pub fn chosen() -> &'static Target {
    static CHOSEN: OnceLock<&Target> = OnceLock::new();
    CHOSEN.get_or_init(|| Target::named(&std::env::var("WAKELINE_FUZZ_TARGET").unwrap_or_default()))
}

pub(crate) fn join(messages: &[Vec<u8>]) -> Vec<u8> {
    messages.join(SEPARATOR)
}

pub(crate) fn split(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    let ends = memchr::memmem::find_iter(input, SEPARATOR).chain([input.len()]);
    ends.map(move |end| &input[std::mem::replace(&mut start, end + SEPARATOR.len())..end])
}

pub(crate) fn texts(samples: &[&str]) -> Vec<Vec<u8>> {
    samples.iter().map(|sample| sample.as_bytes().to_vec()).collect()
}

#[track_caller]
pub(crate) fn assert_json(bytes: &[u8]) {
    assert!(is_json(bytes), "this is no JSON: {}", bytes.escape_ascii());
}

pub(crate) fn is_json(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok_and(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok())
}
