#![no_main]

use ferrymq_fuzz::{receipts, write_seeds};

libfuzzer_sys::fuzz_target!(init: write_seeds(receipts::seeds), |data: &[u8]| receipts::check(data));
