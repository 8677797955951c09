#![no_main]

use ferrymq_fuzz::{headers, write_seeds};

libfuzzer_sys::fuzz_target!(init: write_seeds(headers::seeds), |data: &[u8]| headers::check(data));
