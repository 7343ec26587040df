//! The MSL that wgpu would give Metal, checked by a C++ compiler.
//!
//! MSL is C++14 with a library of its own and a few keywords. Apple's compiler does not run here, so `metal_stdlib`
//! beside this file declares those. That finds wrong syntax, unknown or repeated names, and mismatched types. It
//! cannot find what only Metal refuses, and nothing is run.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Arc;

use naga::ShaderStage;
use naga::back::msl;
use naga::valid::{ModuleInfo, ValidationFlags, Validator};

use super::programs::{built_in, distinct, one_of_each, users};
use super::translation::{policies, slots};
use super::{COOPERATIVE, PLAIN, assert_covered, devices};
use crate::kernel::Program;
use crate::util::in_parallel;

fn to_msl(program: &Program, info: &ModuleInfo, is_checked: bool) -> String {
    let target = |(at, slot, mutable)| {
        let sampler = Some(msl::BindSamplerTarget::Resource(slot));
        (
            at,
            msl::BindTarget {
                buffer: Some(slot),
                texture: Some(slot),
                sampler,
                mutable,
                ..Default::default()
            },
        )
    };
    let resources = msl::EntryPointResources {
        resources: slots(program).map(target).collect(),
        sizes_buffer: Some(slots(program).count() as u8),
        immediates_buffer: None,
    };
    let options = msl::Options {
        // That of macOS 11, the first for Apple's own GPUs.
        lang_version: (2, 3),
        per_entry_point_map: [(Program::ENTRY.into(), resources)].into(),
        fake_missing_bindings: false,
        bounds_check_policies: policies(is_checked),
        zero_initialize_workgroup_memory: program.needs_zeroing,
        force_loop_bounding: program.needs_loop_bounding,
        emit_int_div_checks: is_checked,
        ..Default::default()
    };
    let pipeline = msl::PipelineOptions {
        entry_point: Some((ShaderStage::Compute, Program::ENTRY.into())),
        ..Default::default()
    };
    let (text, mut written) =
        msl::write_string(&program.module, info, &options, &pipeline).expect(&program.name);
    written.entry_point_names.remove(0).map(|_| text).expect(&program.name)
}

/// What the C++ compiler says against some shaders, each of which gets a namespace.
fn complaints(shaders: &[(String, String)]) -> String {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/src/portability");
    let mut compiler = Command::new("c++")
        .args([
            "-std=c++14",
            "-fsyntax-only",
            "-fmax-errors=8",
            "-Wno-attributes",
            "-w",
            "-include",
            "metal_stdlib",
        ])
        .args(["-I", folder, "-x", "c++", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("c++");
    let mut input = compiler.stdin.take().unwrap();
    let wrapped = |(at, (name, text)): (usize, &(String, String))| {
        // naga overloads one helper by address space alone, which C++ must see as another type of pointer.
        let text = text
            .replace("NagaCooperativeLoad(const device half*", "NagaCooperativeLoad(const volatile half*");
        format!("namespace shader_{at} {{\n#line 1 \"{name}\"\n{}\n}}\n", text.replace("#include", "// "))
    };
    let text: String = shaders.iter().enumerate().map(wrapped).collect();
    // A compiler that has given up reads no more, and says why.
    std::thread::spawn(move || input.write_all(text.as_bytes()));
    let output = compiler.wait_with_output().unwrap();
    if output.status.success() {
        String::new()
    } else {
        format!("failed: {}", String::from_utf8_lossy(&output.stderr))
    }
}

fn check(choose: fn(Vec<Arc<Program>>) -> Vec<Arc<Program>>) {
    let mut shaders = Vec::new();
    for device in devices::metal() {
        for program in choose(built_in(&device)).into_iter().chain(users(&device)) {
            let info = Validator::new(ValidationFlags::all(), device.capabilities)
                .validate(&program.module)
                .unwrap();
            // A debug build keeps the checks that a release build drops.
            for is_checked in [true, !program.is_trusted] {
                shaders.push((program.name.clone(), to_msl(&program, &info, is_checked)));
            }
        }
    }
    let shaders = distinct(shaders, |(_, text)| text.clone());
    let names: Vec<_> = shaders.iter().map(|(name, _)| name.clone()).collect();
    assert_covered(&[&PLAIN[..], &COOPERATIVE].concat(), &names);
    let halves = in_parallel(shaders.chunks(shaders.len().div_ceil(2)), |half| {
        half.chunks(32).map(complaints).collect::<String>()
    });
    assert!(halves.concat().is_empty(), "{}", halves.concat());
    println!("{} modules of MSL", shaders.len());
}

#[test]
#[ignore = "needs a C++ compiler"]
fn every_shader_is_well_formed_msl() {
    check(one_of_each);
}

#[test]
#[ignore = "needs a C++ compiler, and takes minutes"]
fn every_variant_is_well_formed_msl() {
    check(|all| all);
}

#[test]
#[ignore = "needs a C++ compiler"]
fn faulty_msl_is_found() {
    let is_refused = |text: &str| !complaints(&[("k".into(), text.into())]).is_empty();
    assert!(!is_refused("metal::float4 f(metal::uint4 x) { return metal::float4(x.xyzw) * 2.0; }"));
    for text in [
        "metal::float4 f(metal::uint4 x) { return x; }",
        "metal::float2 f(metal::float2 x) { return x.xz; }",
        "metal::float4 f(metal::float3 x) { return metal::float4(x, x); }",
        "float f() { return 0.0; } float f() { return 0.0; }",
        "void f(constant float& x) { x = 1.0; }",
    ] {
        assert!(is_refused(text), "{text}");
    }
}
