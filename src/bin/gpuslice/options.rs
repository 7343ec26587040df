//! The options that set up an engine.

use std::time::Duration;

use gpuslice::{Engine, EngineBuilder};

use crate::units::{parse_size, parse_time};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Engine")]
pub struct EngineOptions {
    /// An index or a part of a name from `gpuslice devices`, or fastest, low-power or software; cpu for the
    /// CPU versions; all to send a job where it will finish first
    /// [default: $GPUSLICE_DEVICE, or the fastest]
    #[arg(long, value_name = "D")]
    device: Option<String>,
    /// The budget for a slice, in milliseconds [default: 12]
    #[arg(long, value_name = "MS", value_parser = |text: &str| parse_time(text, Duration::from_millis(1)))]
    slice_ms: Option<Duration>,
    /// The most device memory to use, such as 256MiB
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory_limit: Option<u64>,
}

impl EngineOptions {
    pub fn builder(&self) -> EngineBuilder {
        let builder = self.device.as_deref().into_iter().fold(Engine::builder(), EngineBuilder::device);
        let builder = self.slice_ms.into_iter().fold(builder, EngineBuilder::slice_budget);
        self.memory_limit.into_iter().fold(builder, EngineBuilder::memory_limit)
    }
}
