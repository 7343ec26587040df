//! The `gpuslice` command.

mod bench;
mod check;
mod demo;
mod devices;
mod failure;
mod files;
mod filter;
mod matching;
mod matmul;
mod options;
mod picture;
mod primitives;
mod report;
mod run;
mod samples;
mod selftest;
mod serve;
mod session;
mod shader;
mod signals;
mod spmv;
mod textures;
mod top;
mod trials;
mod units;
mod variables;
mod vectors;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use failure::Failure;
use files::Files;
use gpuslice::printable;
use log::{Level, LevelFilter};

/// Runs GPU work of any length without tripping the operating system's watchdog.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 done, 1 the device, the server or the disk failed, 2 wrong input, 130 interrupted"
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is only one")]
enum Command {
    /// List the devices, their limits, and the watchdog to expect
    #[command(after_help = "Example:\n  gpuslice devices --json")]
    Devices(devices::Arguments),
    /// Run a long job, check it, and chart its slices against the watchdog's limit
    #[command(after_help = "Example:\n  gpuslice demo --seconds 5")]
    Demo(demo::Arguments),
    /// Multiply two matrices
    #[command(after_help = "Example:\n  gpuslice matmul a.npy b.npy -o c.npy")]
    Matmul(matmul::Arguments),
    /// Find each descriptor's nearest neighbours, exactly
    #[command(visible_alias = "nearest")]
    #[command(after_help = "Example:\n  gpuslice match left.npy right.npy --ratio 0.8 -o matches.csv")]
    Match(matching::Arguments),
    /// Multiply a sparse matrix by a vector
    #[command(after_help = "Example:\n  gpuslice spmv a.mtx x.csv -o y.npy")]
    Spmv(spmv::Arguments),
    #[command(flatten)]
    Primitive(primitives::Command),
    /// Convolve a WAV file with an impulse response, or filter it with biquads
    #[command(after_help = "Example:\n  gpuslice filter dry.wav --convolve hall.wav -o wet.wav")]
    Filter(filter::Arguments),
    /// Run your own WGSL compute shader, unchanged, on a grid of any size
    #[command(
        after_help = "Example:\n  gpuslice run scale.wgsl --count 3 --in x=x.csv --shape y=3 --out y=- --set params.factor=10"
    )]
    Run(run::Arguments),
    /// Check a WGSL file without a GPU, and list what each compute entry point needs
    #[command(after_help = "Example:\n  gpuslice check scale.wgsl")]
    Check(check::Arguments),
    /// Start a server that runs other processes' jobs on the GPU
    #[command(after_help = "Example:\n  gpuslice serve --client-memory 2GB")]
    Serve(serve::Arguments),
    /// Watch a server's devices, clients and jobs
    #[command(after_help = "Example:\n  gpuslice top --json")]
    Top(top::Arguments),
    /// Measure each operation on this device, in under a minute
    #[command(after_help = "Example:\n  gpuslice bench --device cpu")]
    Bench(bench::Arguments),
    /// Check every operation on this device, and print a summary for a bug report
    #[command(after_help = "Example:\n  gpuslice selftest --device 0")]
    Selftest(selftest::Arguments),
}

fn main() -> ExitCode {
    start_logging();
    let outcome = match Arguments::parse().command {
        Command::Devices(arguments) => devices::run(&arguments),
        Command::Check(arguments) => check::run(&arguments),
        Command::Serve(arguments) => serve::run(&arguments),
        Command::Top(arguments) => top::run(&arguments),
        Command::Demo(arguments) => {
            arguments.common.within(&Files::default(), |session| demo::run(&arguments, session))
        }
        Command::Bench(arguments) => {
            arguments.common.within(&Files::default(), |session| bench::run(&arguments, session))
        }
        Command::Selftest(arguments) => {
            arguments.common.within(&Files::default(), |session| selftest::run(&arguments, session))
        }
        Command::Matmul(arguments) => {
            arguments.common.within(&arguments.files(), |session| matmul::run(&arguments, session))
        }
        Command::Match(arguments) => {
            arguments.common.within(&arguments.files(), |session| matching::run(&arguments, session))
        }
        Command::Spmv(arguments) => {
            arguments.common.within(&arguments.files(), |session| spmv::run(&arguments, session))
        }
        Command::Primitive(command) => {
            command.shared().common.within(&command.files(), |session| primitives::run(&command, session))
        }
        Command::Filter(arguments) => {
            arguments.common.within(&arguments.files(), |session| filter::run(&arguments, session))
        }
        Command::Run(arguments) => {
            arguments.common.within(&arguments.files(), |session| run::run(&arguments, session))
        }
    };
    outcome.map_or_else(|failure: Failure| failure.announce().into(), |()| ExitCode::SUCCESS)
}

/// Shows gpuslice's own warnings. `RUST_LOG` shows more.
fn start_logging() {
    env_logger::Builder::new()
        .filter_module("gpuslice", LevelFilter::Warn)
        .parse_default_env()
        .format(|out, record| match record.level() {
            Level::Warn => writeln!(out, "warning: {}", printable(&record.args().to_string())),
            level => {
                writeln!(
                    out,
                    "{}: {}: {}",
                    level.as_str().to_lowercase(),
                    record.target(),
                    printable(&record.args().to_string())
                )
            }
        })
        .init();
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_help_of_every_command_has_an_example_that_it_accepts() {
        for command in Arguments::command().get_subcommands() {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let words: Vec<_> = help.split_whitespace().skip(1).collect();
            assert!(
                words.get(1) == Some(&command.get_name()) && Arguments::try_parse_from(words).is_ok(),
                "{}",
                command.get_name()
            );
        }
    }
}
