#![no_main]

use ferrymq_fuzz::{batches, write_seeds};

libfuzzer_sys::fuzz_target!(init: write_seeds(batches::seeds), |data: &[u8]| batches::check(data));
