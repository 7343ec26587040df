//! `gpuslice selftest`

mod checks;

use std::env::consts::{ARCH, OS};
use std::time::Instant;

use checks::{CHECKS, Needs, Rig};
use gpuslice::{DeviceInfo, DeviceKind, ErrorKind};

use crate::devices::describe;
use crate::failure::{Failure, Outcome, print};
use crate::session::{Common, Session};
use crate::units::time;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub common: Common,
}

pub fn run(Arguments { common }: &Arguments, session: &Session) -> Outcome {
    if common.checkpoint.is_some() {
        return Err(Failure::input("a self-test has no use for --checkpoint"));
    }
    print(|out| writeln!(out, "gpuslice {} on {OS}, {ARCH}", env!("CARGO_PKG_VERSION")))?;
    let engine = session.engine()?;
    print(|out| {
        let one = |device: &DeviceInfo| match device.kind {
            DeviceKind::Cpu => writeln!(out, "{}", device.name),
            _ => describe(out, device, false),
        };
        engine.devices().try_for_each(one).and_then(|()| writeln!(out))
    })?;
    let has_gpu = engine.device().kind != DeviceKind::Cpu;
    let slices = has_gpu && !common.no_split;
    let recovers = slices && engine.devices().len() == 1 && common.server.is_none();
    let (mut passed, mut failed) = (0, Vec::new());
    for (name, needs, check) in CHECKS {
        if [(Needs::Gpu, has_gpu), (Needs::Slices, slices), (Needs::Recovery, recovers)]
            .contains(&(needs, false))
        {
            print(|out| writeln!(out, "{name:<16}skipped with these options"))?;
            continue;
        }
        let (started, mut rig) = (Instant::now(), Rig { session, engine: &engine, notes: Vec::new() });
        let cause = match check(&mut rig) {
            Err(failure) if failure.kind == ErrorKind::Cancelled.name() => return Err(failure),
            Err(failure) => Some(format!("{}: {}", failure.kind, failure.message)),
            Ok(is_right) => (!is_right).then(|| "the result is wrong".to_owned()),
        };
        let (verdict, took) = (if cause.is_some() { "FAILED" } else { "ok" }, time(started.elapsed()));
        print(|out| writeln!(out, "{name:<16}{verdict:<7}{took:>8}  {}", rig.notes.join(", ")))?;
        match cause {
            None => passed += 1,
            Some(cause) => print(|out| writeln!(out, "    {cause}")).map(|()| failed.push(name))?,
        }
    }
    let skipped = CHECKS.len() - passed - failed.len();
    print(|out| writeln!(out, "\n{passed} passed, {} failed, {skipped} skipped", failed.len()))?;
    match failed.is_empty() {
        true => Ok(()),
        false => Err(Failure::wrong_result(format!("the self-test failed: {}", failed.join(", ")))),
    }
}
