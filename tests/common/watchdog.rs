//! Runs the binary under the Vulkan layer in `../shared/watchdog`, and reads the layer's log.

use std::process::{Command, Output};

use super::command::{BINARY, Folder, finish, shared};

pub struct Watched {
    pub output: Output,
    /// Each event, with its milliseconds.
    log: Vec<(String, f64)>,
}

impl Watched {
    /// The times of the events of one kind.
    pub fn times(&self, event: &str) -> Vec<f64> {
        self.log.iter().filter(|(kind, _)| kind == event).map(|(_, time)| *time).collect()
    }

    pub fn count(&self, event: &str) -> usize {
        self.times(event).len()
    }

    pub fn longest(&self) -> f64 {
        self.times("ran").into_iter().fold(0.0, f64::max)
    }

    /// The length of submission that `share` of all the time was spent at or under.
    pub fn weighted_quantile(&self, share: f64) -> f64 {
        let mut times = self.times("ran");
        times.sort_by(f64::total_cmp);
        let mut left = share * times.iter().sum::<f64>();
        let reaches = |time: &f64| {
            left -= time;
            left <= 0.0
        };
        times.into_iter().find(reaches).unwrap()
    }
}

/// `settings` are variables such as `WATCHDOG_CUT=7`, separated by spaces.
pub fn command(folder: &Folder, settings: &str, arguments: &str) -> Command {
    let mut command = Command::new(shared("watchdog/with-watchdog"));
    command.current_dir(folder.path(".")).arg(BINARY).args(arguments.split_whitespace());
    command
        .env("WATCHDOG_LOG", "watchdog.log")
        .envs(settings.split_whitespace().filter_map(|pair| pair.split_once('=')));
    command
}

pub fn watch(folder: &Folder, settings: &str, arguments: &str) -> Watched {
    std::fs::write(folder.path("watchdog.log"), "").unwrap();
    let output = finish(command(folder, settings, arguments));
    let event = |line: &str| {
        (line.split(' ').next().unwrap().into(), line.rsplit(' ').next().unwrap().parse().unwrap())
    };
    Watched {
        output,
        log: String::from_utf8(folder.read("watchdog.log")).unwrap().lines().map(event).collect(),
    }
}

/// A kernel whose loop takes so many `turns` of some `work`. It cannot be suspended, as the loop has a subgroup operation, and only a
/// part of each subgroup calls its function.
pub fn unsuspendable(invocations: u32, turns: u32, work: &str) -> String {
    format!(
        "@group(0) @binding(0) var<storage, read_write> values: array<u32>;
        fn slow(at: u32) {{
            var value = at;
            for (var turn = 0u; turn < {turns}u; turn++) {{ {work} value = subgroupAdd(value ^ turn); }}
            values[at] = value;
        }}
        @compute @workgroup_size({invocations}) fn main(@builtin(global_invocation_id) id: vec3u) {{
            if id.x % 2u == 0u {{ slow(id.x); }}
        }}"
    )
}

/// One of those, whose only workgroup takes several seconds.
pub fn too_long() -> String {
    unsuspendable(1024, 60_000, &"values[values[at] % 1024u] += turn;".repeat(16))
}
