//! `gpuslice devices`

use std::io::{self, Write};

use gpuslice::{DeviceChoice, DeviceInfo, Watchdog};
use indicatif::HumanBytes;
use serde_json::{Value, json};

use crate::failure::{Outcome, print};
use crate::units::{milliseconds, time};

#[derive(clap::Args)]
pub struct Arguments {
    /// Write a JSON array
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let devices = gpuslice::devices();
    let default = DeviceChoice::from_env().pick(&devices);
    let is_default =
        |device: &DeviceInfo| default.as_ref().is_ok_and(|default| default.index == device.index);
    if arguments.json {
        let list: Value = devices.iter().map(|device| to_json(device, is_default(device))).collect();
        print(|out| writeln!(out, "{list:#}"))?;
    } else {
        print(|out| devices.iter().try_for_each(|device| describe(out, device, is_default(device))))?;
    }
    match default {
        Err(error) if devices.is_empty() => return Err(error.into()),
        Err(_) if DeviceChoice::from_env() == DeviceChoice::Cpu => {}
        Err(error) => log::warn!("the environment chooses no device: {}", error.message()),
        Ok(_) => {}
    }
    Ok(())
}

pub fn watchdog_limit(watchdog: &Watchdog) -> String {
    format!("{}{} ({})", time(watchdog.limit), if watchdog.assumed { ", assumed" } else { "" }, watchdog.note)
}

pub fn describe(out: &mut dyn Write, device: &DeviceInfo, default: bool) -> io::Result<()> {
    let limits = &device.limits;
    writeln!(out, "{}: {}{}", device.index, device.name, if default { "  (default)" } else { "" })?;
    let rows = [
        ("kind", format!("{}, through {}", device.kind.name(), device.backend.name())),
        (
            "driver",
            Some(device.driver.clone()).filter(|name| !name.is_empty()).unwrap_or("the system's".into()),
        ),
        ("memory", device.memory_bytes.map_or("unknown".into(), |bytes| HumanBytes(bytes).to_string())),
        (
            "buffers",
            format!(
                "{} each, {} a binding",
                HumanBytes(limits.buffer_bytes),
                HumanBytes(limits.binding_bytes)
            ),
        ),
        (
            "workgroups",
            format!(
                "{} invocations, {} of memory",
                limits.workgroup_invocations,
                HumanBytes(limits.workgroup_bytes.into())
            ),
        ),
        ("features", if device.features.is_empty() { "none".into() } else { device.features.join(", ") }),
        ("watchdog", watchdog_limit(&device.watchdog)),
    ];
    rows.iter().try_for_each(|(name, value)| writeln!(out, "   {name:<11} {value}"))
}

fn to_json(device: &DeviceInfo, default: bool) -> Value {
    let (limits, watchdog) = (&device.limits, &device.watchdog);
    json!({
        "index": device.index,
        "name": device.name,
        "default": default,
        "backend": device.backend.name(),
        "kind": device.kind.name(),
        "driver": device.driver,
        "memory_bytes": device.memory_bytes,
        "features": device.features,
        "limits": {
            "buffer_bytes": limits.buffer_bytes,
            "binding_bytes": limits.binding_bytes,
            "uniform_bytes": limits.uniform_bytes,
            "storage_bindings": limits.storage_bindings,
            "uniform_bindings": limits.uniform_bindings,
            "bind_groups": limits.bind_groups,
            "workgroup_bytes": limits.workgroup_bytes,
            "workgroup_invocations": limits.workgroup_invocations,
            "workgroup_size": limits.workgroup_size,
            "subgroup_size": limits.subgroup_size,
        },
        "watchdog": {"limit_ms": milliseconds(watchdog.limit), "assumed": watchdog.assumed, "note": watchdog.note},
    })
}
