//! What the server is doing, for `gpuslice top`.

use serde_json::{Value, json};

use super::ServerState;
use super::session::ClientSession;
use crate::Result;
use crate::protocol::{WirePriority, milliseconds};

/// A name that a client has chosen, fit to be shown on another's terminal.
pub(super) fn shown(name: &str) -> String {
    name.chars().filter(|letter| !letter.is_control()).take(256).collect()
}

/// The client that asks is left out, unless it has something.
pub(super) fn of(server: &ServerState, asker: &ClientSession) -> Result<Value> {
    let engine = asker.engine()?;
    let devices = engine.devices().zip(engine.load()).map(|(device, load)| {
        json!({
            "name": device.name,
            "backend": device.backend.name(),
            "busy": load.busy,
            "running": load.running,
            "queued": load.queued,
            "workgroups": load.workgroups,
            "invocations": load.invocations,
            "expected_wait_ms": milliseconds(load.expected_wait),
            "memory_used": load.memory_used,
            "peak_memory_used": load.peak_memory_used,
            "memory_limit": load.memory_limit,
            "memory_budget": load.memory_budget,
        })
    });
    let clients: Vec<_> = server
        .sessions()
        .iter()
        .filter_map(|session| client(session, session.number == asker.number))
        .collect();
    Ok(json!({
        "pid": std::process::id(),
        "limits": server.limits,
        "devices": devices.collect::<Value>(),
        "clients": clients,
    }))
}

fn client(session: &ClientSession, is_asker: bool) -> Option<Value> {
    /// Keeps an answer small, however many jobs there are.
    const MOST_LISTED: usize = 16;
    let (handles, jobs) = session
        .with(|own| (own.handles.len(), own.jobs.values().map(|job| job.control.clone()).collect::<Vec<_>>()))
        .ok()?;
    let listed = jobs.iter().take(MOST_LISTED).map(|job| {
        let progress = job.progress();
        json!({
            "name": *job.status.name,
            "priority": WirePriority(job.status.priority),
            "fraction": progress.fraction,
            "elapsed_ms": milliseconds(progress.elapsed),
            "time_left_ms": progress.time_left.map(milliseconds),
            "paused": progress.paused,
        })
    });
    (!is_asker || handles + jobs.len() > 0).then(|| {
        json!({
            "name": session.name.get(),
            "pid": session.pid,
            "memory_used": session.quota.used(),
            "handles": handles,
            "job_count": jobs.len(),
            "jobs": listed.collect::<Value>(),
        })
    })
}
