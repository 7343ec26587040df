//! The server's decoder. The bytes are tried as they are, and as the header of a message with plenty after it.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    gpuslice::decode_requests(bytes);
    gpuslice::decode_requests(&[&(bytes.len() as u32).to_le_bytes(), bytes, &[1; 256]].concat());
});
