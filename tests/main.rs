//! One program for all these files, as each program takes seconds to build. `stream.rs` counts allocations and
//! `closing.rs` watches the driver, so each is one of its own.

mod chains;
mod checkpoints;
mod cli;
mod cli_files;
mod cli_filter;
mod cli_match;
mod cli_run;
mod cli_server;
mod cli_spmv;
mod common;
mod compatibility;
mod cooperative;
mod crashes;
mod embedded;
mod faults;
mod filters;
mod formats;
mod jobs;
mod kernel_errors;
mod kernels;
mod layers;
mod matching;
mod matmul;
mod memory;
mod procedures;
mod server;
mod server_guards;
mod shared_data;
mod sharing;
mod spmv;
mod text;
mod twins;
mod watchdog;
