//! The Matrix Market reader, for a dense matrix and for a sparse one.

#![no_main]

use gpuslice::formats::{read_matrix, read_sparse};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let path = std::env::temp_dir().join(format!("gpuslice-fuzz-{}.mtx", std::process::id()));
    std::fs::write(&path, bytes).expect("the temporary folder can be written");
    let _ = (read_matrix(&path).is_ok(), read_sparse(&path).is_ok(), std::fs::remove_file(&path));
});
