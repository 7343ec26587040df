//! `gpuslice top`

use std::fmt::Write;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::mpsc::channel;
use std::time::Duration;

use console::Term;
use gpuslice::{ErrorKind, Server};
use indicatif::HumanBytes;
use serde_json::Value;

use crate::failure::{Failure, Outcome, print};
use crate::units::time;

const REFRESH: Duration = Duration::from_millis(500);
const BAR_WIDTH: usize = 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// The server's socket [default: this user's]
    #[arg(long, visible_alias = "server", value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Write one JSON object, and end
    #[arg(long)]
    json: bool,
}

/// Only a terminal gets a live view.
pub fn run(arguments: &Arguments) -> Outcome {
    let socket = arguments.socket.clone().unwrap_or_else(Server::default_socket);
    let status = || Outcome::Ok(serde_json::from_str::<Value>(&Server::status(&socket)?).unwrap_or_default());
    if arguments.json || !std::io::stdout().is_terminal() {
        let text =
            status().map(|status| if arguments.json { format!("{status:#}\n") } else { draw(&status) })?;
        return print(|out| out.write_all(text.as_bytes()));
    }
    let ((stop, stopped), terminal, mut drawn) = (channel(), Term::buffered_stdout(), 0);
    ctrlc::set_handler(move || _ = stop.send(()))
        .map_err(|cause| Failure::new(ErrorKind::Internal, format!("cannot catch Ctrl-C: {cause}")))?;
    loop {
        let (text, (rows, columns)) = (draw(&status()?), terminal.size());
        let lines: Vec<_> = text.lines().take(usize::from(rows).max(2) - 1).collect();
        let show = |line: &&str| terminal.write_line(&console::truncate_str(line, columns.into(), ""));
        let cleared = terminal.clear_last_lines(std::mem::replace(&mut drawn, lines.len()));
        let shown = cleared.and_then(|()| lines.iter().try_for_each(show)).and_then(|()| terminal.flush());
        if shown.is_err() || stopped.recv_timeout(REFRESH).is_ok() {
            return Ok(());
        }
    }
}

fn bar(share: &Value) -> String {
    let share = share.as_f64().unwrap_or(0.0).clamp(0.0, 1.0);
    let filled = (share * BAR_WIDTH as f64).round() as usize;
    format!("{}{} {:3.0}%", "█".repeat(filled), "░".repeat(BAR_WIDTH - filled), 100.0 * share)
}

fn draw(status: &Value) -> String {
    let each = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let text = |value: &Value| value.as_str().unwrap_or("?").to_owned();
    let bytes =
        |value: &Value| value.as_u64().map_or("no limit".into(), |bytes| HumanBytes(bytes).to_string());
    let span = |ms: &Value| ms.as_f64().and_then(|ms| Duration::try_from_secs_f64(ms / 1e3).ok()).map(time);
    let mut view = format!("gpuslice server, process {}\n", status["pid"]);
    for device in each(&status["devices"]) {
        let (used, limit) = (bytes(&device["memory_used"]), bytes(&device["memory_limit"]));
        let (running, queued) = (&device["running"], &device["queued"]);
        let wait = span(&device["expected_wait_ms"]).unwrap_or_default();
        let _ = writeln!(view, "\n{} ({})", text(&device["name"]), text(&device["backend"]));
        let _ = writeln!(
            view,
            "  load    {}\n  jobs    {running} running, {queued} queued, wait {wait}",
            bar(&device["busy"])
        );
        let _ = writeln!(view, "  memory  {used} of {limit}");
    }
    let clients = each(&status["clients"]);
    let _ = writeln!(
        view,
        "\nClients: {}, each with up to {}",
        clients.len(),
        bytes(&status["limits"]["memory_bytes"])
    );
    for client in clients {
        let (name, memory) = (text(&client["name"]), bytes(&client["memory_used"]));
        let (pid, handles, jobs) = (&client["pid"], &client["handles"], &client["job_count"]);
        let _ = writeln!(view, "  {name}, process {pid}: {memory}, handles {handles}, jobs {jobs}");
        for job in each(&client["jobs"]) {
            let left = span(&job["time_left_ms"]).map_or(String::new(), |left| format!("{left} left"));
            let state = if job["paused"] == true { "paused".into() } else { left };
            let (priority, name) = (text(&job["priority"]), text(&job["name"]));
            let _ = writeln!(view, "    {}  {priority:<10}  {state:<12}  {name}", bar(&job["fraction"]));
        }
    }
    view
}
