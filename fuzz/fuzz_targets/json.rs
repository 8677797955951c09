#![no_main]

use ferrymq_fuzz::{json, write_seeds};

libfuzzer_sys::fuzz_target!(init: write_seeds(json::seeds), |data: &[u8]| json::check(data));
