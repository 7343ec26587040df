//! `gpuslice serve`

use std::path::PathBuf;
use std::sync::mpsc::channel;

use gpuslice::{Server, ServerBuilder};

use crate::failure::{Outcome, note};
use crate::options::EngineOptions;
use crate::signals::on_interrupt;
use crate::units::parse_size;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to listen [default: one for this user]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// The most memory that one client may hold [default: a quarter of the memory limit]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    client_memory: Option<u64>,
    /// Do not say when it is listening
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    engine: EngineOptions,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let (stop, stopped) = channel();
    on_interrupt(move || _ = stop.send(()))?;
    // Each client has a limit of its own.
    let engine = arguments.engine.builder().queue_limit(usize::MAX).build()?;
    let builder = arguments.socket.iter().fold(Server::builder(), ServerBuilder::socket);
    let server =
        arguments.client_memory.into_iter().fold(builder, ServerBuilder::client_memory).start(&engine)?;
    if !arguments.quiet {
        note(format_args!("serving {} at {}", engine.device().name, server.socket().display()));
    }
    let _ = stopped.recv();
    Ok(())
}
