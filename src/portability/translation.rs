//! Every variant of every shader, after the rewrite, is valid and can be written as SPIR-V with the options
//! that wgpu gives naga. The SPIR-V must pass `spirv-val`.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use naga::back::spv;
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{ResourceBinding, ShaderStage};

use super::programs::built_in;
use super::{COOPERATIVE, PLAIN, assert_covered, devices};
use crate::DeviceInfo;
use crate::kernel::{Access, Program};
use crate::util::{hash, in_parallel, lock};

/// Each binding with a number of its own, and whether it is written.
pub(super) fn slots(program: &Program) -> impl Iterator<Item = (ResourceBinding, u8, bool)> {
    let own = program.variables.iter().map(|own| (own.group, own.binding, own.access == Access::ReadWrite));
    let handles = program.handles.iter().map(|own| (own.group, own.binding, own.is_written()));
    let all = own.chain(handles).chain([(0, program.hidden[0], false), (0, program.hidden[1], true)]);
    all.zip(0..)
        .map(|((group, binding, is_written), slot)| (ResourceBinding { group, binding }, slot, is_written))
}

pub(super) fn policies(is_checked: bool) -> BoundsCheckPolicies {
    let policy = if is_checked { BoundsCheckPolicy::Restrict } else { BoundsCheckPolicy::Unchecked };
    BoundsCheckPolicies { index: policy, buffer: policy, image_load: policy, ..Default::default() }
}

fn to_spirv(program: &Program, info: &ModuleInfo, is_checked: bool, lang_version: (u8, u8)) -> Vec<u32> {
    let target = |(at, slot, _): (ResourceBinding, u8, _)| {
        (at, spv::BindingInfo { descriptor_set: at.group, binding: slot.into(), binding_array_size: None })
    };
    let options = spv::Options {
        lang_version,
        flags: spv::WriterFlags::LABEL_VARYINGS | spv::WriterFlags::FORCE_POINT_SIZE,
        binding_map: slots(program).map(target).collect(),
        fake_missing_bindings: false,
        bounds_check_policies: policies(is_checked),
        zero_initialize_workgroup_memory: match program.needs_zeroing {
            false => spv::ZeroInitializeWorkgroupMemoryMode::None,
            true => spv::ZeroInitializeWorkgroupMemoryMode::Polyfill,
        },
        force_loop_bounding: program.needs_loop_bounding,
        emit_int_div_checks: is_checked,
        ..Default::default()
    };
    let pipeline =
        spv::PipelineOptions { shader_stage: ShaderStage::Compute, entry_point: Program::ENTRY.into() };
    spv::write_vec(&program.module, info, &options, Some(&pipeline)).expect(&program.name)
}

/// With cooperative matrices naga uses the Vulkan memory model, and atomics then need a capability that it does not
/// declare. wgpu enables the feature all the same, and no WGSL can mend it, so it is declared here.
fn with_device_scope(mut words: Vec<u32>) -> Vec<u32> {
    const DECLARE: u32 = 2 << 16 | 17;
    let [model, scope] = [spv::Capability::VulkanMemoryModel, spv::Capability::VulkanMemoryModelDeviceScope];
    if let Some(at) = words.windows(2).position(|pair| pair == [DECLARE, model as u32]) {
        words.splice(at..at, [DECLARE, scope as u32]);
    }
    words
}

fn assert_valid(name: &str, words: &[u32], environment: &str) {
    let mut command = Command::new("spirv-val");
    let mut process =
        command.args(["--target-env", environment, "-"]).stdin(Stdio::piped()).spawn().expect("spirv-val");
    process.stdin.take().unwrap().write_all(bytemuck::cast_slice(words)).unwrap();
    assert!(process.wait().unwrap().success(), "{name} is not valid SPIR-V");
}

/// Returns the names of the kernels. A device without optional features is taken to be the oldest of each kind.
fn translate(devices: &[DeviceInfo]) -> Vec<String> {
    let validated = Mutex::new(BTreeSet::new());
    let on = |device: &DeviceInfo| {
        let (version, environment) = match device.capabilities.contains(Capabilities::SUBGROUP) {
            true => ((1, 6), "vulkan1.3"),
            false => ((1, 0), "vulkan1.0"),
        };
        let translate = |program: Arc<Program>| {
            let mut validator = Validator::new(ValidationFlags::all(), device.capabilities);
            let info = validator.validate(&program.module).expect(&program.name);
            // A debug build keeps the checks that a release build drops.
            for is_checked in [true, false].into_iter().filter(|&is_checked| is_checked || program.is_trusted)
            {
                let words = with_device_scope(to_spirv(&program, &info, is_checked, version));
                if lock(&validated).insert(hash(&words)) {
                    assert_valid(&program.name, &words, environment);
                }
            }
            program.name.clone()
        };
        built_in(device).into_iter().map(translate).collect::<Vec<_>>()
    };
    let kernels = in_parallel(devices, on).concat();
    println!("{} kernels, and {} modules of SPIR-V", kernels.len(), lock(&validated).len());
    kernels
}

#[test]
#[ignore = "needs spirv-val"]
fn every_operation_has_kernels_that_need_no_optional_feature() {
    assert_covered(&PLAIN, &translate(&devices::baseline()));
}

#[test]
#[ignore = "needs spirv-val"]
fn kernels_for_subgroups_and_larger_limits_translate() {
    assert_covered(&PLAIN, &translate(&devices::roomy()));
}

#[test]
#[ignore = "needs spirv-val"]
fn kernels_for_every_size_of_fragment_translate() {
    assert_covered(&COOPERATIVE, &translate(&devices::cooperative()));
}
