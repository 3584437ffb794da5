#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| assert!(probeaddr::fuzz::run("instructions", bytes)));
