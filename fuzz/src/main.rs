//! One binary for all targets, since each link takes long. Their bodies are in `src/fuzzing`.

#![no_main]

use wakeline::fuzzing::{Target, chosen};

libfuzzer_sys::fuzz_target!(init: Target::write_samples(chosen()), |input: &[u8]| {
    chosen().check(input);
});
