//! `gpuslice check`

use std::io::{self, Write};
use std::path::PathBuf;

use gpuslice::{Binding, Requirements, UnsuspendedLoop, printable};
use serde_json::{Value, json};

use crate::failure::{Failure, Outcome, print};
use crate::shader::ShaderOptions;

#[derive(clap::Args)]
pub struct Arguments {
    /// A WGSL or WESL file
    kernel: PathBuf,
    /// Check only this entry point
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    /// Write a JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    shader: ShaderOptions,
}

/// An entry point's name, and what it needs or why it cannot run.
type Checked = (String, gpuslice::Result<Requirements>);

pub fn run(arguments: &Arguments) -> Outcome {
    let (entries, unreadable) = match check(arguments) {
        Ok(entries) => (entries, None),
        Err(error) => (Vec::new(), Some(error)),
    };
    let mut errors: Vec<_> =
        unreadable.iter().chain(entries.iter().filter_map(|(_, own)| own.as_ref().err())).collect();
    errors.dedup();
    if arguments.json {
        let entry_points: Value = entries.iter().map(to_json).collect();
        let report = json!({
            "file": arguments.kernel.display().to_string(),
            "ok": errors.is_empty(),
            "error": errors.first().copied().map(error_to_json),
            "entry_points": entry_points,
        });
        print(|out| writeln!(out, "{report:#}"))?;
    } else {
        print(|out| entries.iter().try_for_each(|entry| describe(out, entry)))?;
    }
    let Some(last) = errors.pop() else { return Ok(()) };
    errors.into_iter().for_each(|error| _ = Failure::from(error.clone()).announce());
    Err(last.clone().into())
}

fn check(arguments: &Arguments) -> gpuslice::Result<Vec<Checked>> {
    let kernel = arguments.shader.load(&arguments.kernel)?;
    let names: Vec<_> = kernel.entry_points().into_iter().map(|entry| entry.name).collect();
    Ok(match &arguments.entry {
        Some(name) if !names.contains(name) => return kernel.check(Some(name)).map(|_| Vec::new()),
        Some(name) => vec![(name.clone(), kernel.check(Some(name)))],
        None if names.is_empty() => vec![("body".into(), Ok(kernel.check(None)?))],
        None => names.into_iter().map(|name| (name.clone(), kernel.check(Some(&name)))).collect(),
    })
}

fn describe(out: &mut dyn Write, (name, outcome): &Checked) -> io::Result<()> {
    let Ok(needs) = outcome else { return writeln!(out, "{}: cannot run", printable(name)) };
    let sides = needs.workgroup_size.map(|side| side.map_or("(override)".into(), |side| side.to_string()));
    writeln!(out, "{}: workgroup size {}", printable(name), sides.join(" x "))?;
    for Binding { name, group, binding, address_space, type_name, .. } in &needs.bindings {
        let space = if *address_space == "handle" { String::new() } else { format!("<{address_space}>") };
        let line = format!("@group({group}) @binding({binding}) var{space} {name}: {type_name}");
        writeln!(out, "  {}", printable(&line))?;
    }
    if let Some((name, type_name)) = &needs.immediates {
        writeln!(out, "  {}", printable(&format!("var<immediate> {name}: {type_name}")))?;
    }
    for UnsuspendedLoop { file, line, reason, .. } in &needs.unsuspended_loops {
        writeln!(
            out,
            "  the loop in line {line} of {} cannot always be suspended, as {reason}",
            printable(file)
        )?;
    }
    writeln!(
        out,
        "  features: {}",
        if needs.features.is_empty() { "none".into() } else { needs.features.join(", ") }
    )
}

fn to_json((name, outcome): &Checked) -> Value {
    let binding = |Binding { name, group, binding, address_space, type_name, min_bytes, .. }: &Binding| {
        json!({
            "name": name,
            "group": group,
            "binding": binding,
            "address_space": address_space,
            "type": type_name,
            "min_bytes": min_bytes,
        })
    };
    match outcome {
        Ok(needs) => json!({
            "name": name,
            "workgroup_size": needs.workgroup_size,
            "bindings": needs.bindings.iter().map(binding).collect::<Value>(),
            "immediates": needs.immediates.as_ref().map(|(name, type_name)| json!({ "name": name, "type": type_name })),
            "features": needs.features,
            "unsuspended_loops": needs.unsuspended_loops.iter().map(|own| json!({ "file": own.file, "line": own.line, "reason": own.reason })).collect::<Value>(),
        }),
        Err(error) => json!({ "name": name, "error": error_to_json(error) }),
    }
}

fn error_to_json(error: &gpuslice::Error) -> Value {
    json!({ "kind": error.kind().name(), "message": error.message(), "hint": error.hint() })
}
