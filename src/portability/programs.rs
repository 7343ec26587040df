//! Every kernel that the project has, made for a device that need not be here.

use std::collections::HashSet;
use std::hash::Hash;
use std::path::Path;
use std::sync::Arc;

use super::{COOPERATIVE, PLAIN};
use crate::kernel::{Loops, Options, Program, Source};
use crate::plan::{DeviceContext, KernelValidation, Optional, Tuning};
use crate::{DeviceInfo, Result, ops};

/// Every variant of every shader in `shaders/`, by name.
pub(super) fn built_in(device: &DeviceInfo) -> Vec<Arc<Program>> {
    let context = DeviceContext::new(device.clone(), 1 << 30, drop)
        .with(KernelValidation::new(Optional::Always), Tuning::default());
    ops::matmul::variants::build(&context).unwrap();
    ops::matching::variants::build(&context).unwrap();
    ops::spmv::variants::build(&context).unwrap();
    ops::primitives::variants::build(&context).unwrap();
    ops::burn::program(&context).unwrap();
    let mut programs = context.take_programs();

    for filter in [
        concat!(
            include_str!("../../shaders/dsp/fir.wgsl"),
            include_str!("../../shaders/dsp/convolution.wgsl")
        ),
        concat!(
            include_str!("../../shaders/dsp/block_fir.wgsl"),
            include_str!("../../shaders/dsp/convolution.wgsl")
        ),
        include_str!("../../shaders/dsp/extended.wgsl"),
        include_str!("../../shaders/dsp/biquads.wgsl"),
    ] {
        let made = entry_points(&Source::parse("filter", filter).unwrap(), true, device);
        programs.extend(made.into_iter().map(Result::unwrap));
    }
    let body = "@group(0) @binding(0) var<storage, read_write> x: array<u32>;
        fn body(index: vec4u, count: vec4u) { x[index.x] = count.y + steps.end; }";
    let (nest, entry) = Source::parse("nest", body).unwrap().with_loops().unwrap();
    let options =
        Options { name: "body".into(), entry, is_loop_nest: true, guard: true, ..Options::default() };
    programs.push(Arc::new(Program::build(&nest, &options, device).unwrap()));
    programs.sort_by(|one, other| one.name.cmp(&other.name));
    programs
}

/// Each entry point, for a count of invocations and for whole workgroups.
fn entry_points(source: &Source, built_in: bool, device: &DeviceInfo) -> Vec<Result<Arc<Program>>> {
    let build = |(entry, guard): (&str, bool)| {
        let overrides = source.overrides().map(|(_, key, _)| (key, 32.0)).collect();
        let options = Options {
            name: entry.into(),
            entry: entry.into(),
            overrides,
            guard,
            built_in,
            loops: if built_in {
                Loops::RunWhole
            } else {
                Loops::Suspend { fuel: None, follows_suspendable: false }
            },
            ..Options::default()
        };
        Program::build(source, &options, device).map(Arc::new)
    };
    source.entry_points().flat_map(|(entry, _)| [(entry, false), (entry, true)]).map(build).collect()
}

/// The kernels of the tests and the examples, which go the way of a user's, but for those that the device lacks a
/// feature for.
pub(super) fn users(device: &DeviceInfo) -> Vec<Arc<Program>> {
    let (root, mut programs) = (Path::new(env!("CARGO_MANIFEST_DIR")), Vec::new());
    let folders = [
        "tests/kernels",
        "examples",
        "examples/conjugate_gradients",
        "examples/k_means",
        "examples/bevy",
        "examples/pictures",
    ];
    for entry in folders.into_iter().flat_map(|folder| root.join(folder).read_dir().unwrap()) {
        let Some(path) = Some(entry.unwrap().path()).filter(|path| path.extension() == Some("wgsl".as_ref()))
        else {
            continue;
        };
        let source =
            Source::parse(&path.to_string_lossy(), &std::fs::read_to_string(&path).unwrap()).unwrap();
        for made in entry_points(&source, false, device) {
            match made {
                Err(error) if error.message().contains("needs a feature") => {}
                made => programs.push(made.unwrap()),
            }
        }
    }
    programs
}

/// The first variant of each shader, and of each entry point that is not in the lists of shaders. One that uses
/// subgroups counts as another shader.
pub(super) fn one_of_each(programs: Vec<Arc<Program>>) -> Vec<Arc<Program>> {
    distinct(programs, |program| {
        let mut starts = PLAIN.iter().chain(&COOPERATIVE).map(|(_, start)| *start);
        let shader = starts.find(|start| program.name.starts_with(start)).unwrap_or(&program.name);
        (shader.to_owned(), program.name.contains("subgroups"))
    })
}

pub(super) fn distinct<T, K: Eq + Hash>(mut items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(key(item)));
    items
}
