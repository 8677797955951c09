#![no_main]

use ferrymq_fuzz::{frames, write_seeds};

libfuzzer_sys::fuzz_target!(init: write_seeds(frames::seeds), |data: &[u8]| frames::check(data));
