#![no_main]

use ferrymq_fuzz::{log_recovery, write_seeds};

libfuzzer_sys::fuzz_target!(init: write_seeds(log_recovery::seeds), |data: &[u8]| log_recovery::check(data));
