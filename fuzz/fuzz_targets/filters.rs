#![no_main]

use ferrymq_fuzz::{filters, write_seeds};

libfuzzer_sys::fuzz_target!(init: write_seeds(filters::seeds), |data: &[u8]| filters::check(data));
