//! The kernels that use subgroups, at other sizes than the one that they were written on.

use super::tour::tour_on;
use crate::device::Fragments;
use crate::plan::Optional;
use crate::{DeviceInfo, Engine, EngineBuilder, Matrix};

fn with_every_optional_kernel() -> EngineBuilder {
    let mut settings = Engine::builder();
    settings.optional = Some(Optional::Always);
    settings
}

/// Runs every operation on a device that is described so, and says whether each kind of cooperative kernel was used.
fn cooperative_kernels(describe: impl Fn(&mut DeviceInfo)) -> [bool; 3] {
    let kernels = tour_on(&with_every_optional_kernel(), describe);
    ["matmul_split", "matmul_half", "match_cooperative"]
        .map(|start| kernels.iter().any(|name| name.starts_with(start)))
}

/// `LP_NATIVE_VECTOR_WIDTH` sets the bits in a subgroup of lavapipe's: 128, 256 or 512.
fn actual_size() -> u32 {
    let size = std::env::var("LP_NATIVE_VECTOR_WIDTH").unwrap().parse::<u32>().unwrap() / 32;
    assert_eq!(Engine::new().unwrap().device().limits.subgroup_size, [size; 2]);
    size
}

#[test]
#[ignore = "needs lavapipe and LP_NATIVE_VECTOR_WIDTH"]
fn at_this_width_every_operation_is_right_whatever_size_the_driver_reports() {
    let actual = actual_size();
    for reported in [actual, 8].into_iter().take(if actual == 8 { 1 } else { 2 }) {
        let kernels = tour_on(&with_every_optional_kernel(), |device| {
            (device.limits.subgroup_size, device.fragments) = ([reported; 2], None);
        });
        assert!(reported > actual || kernels.iter().any(|name| name.contains("_subgroups")), "{kernels:?}");
    }
}

/// Lavapipe's cooperative matrices work only with subgroups of 8, so here it is the expected size that differs.
#[test]
#[ignore = "needs lavapipe with cooperative matrices"]
fn cooperative_kernels_are_rejected_if_the_subgroup_size_is_not_the_expected_one() {
    assert_eq!(cooperative_kernels(|device| device.fragments.as_mut().unwrap().lanes *= 2), [false; 3]);
}

/// A driver may give the expected size to the kernel that was checked, and another to the next one.
#[test]
#[ignore = "needs lavapipe with cooperative matrices"]
fn a_cooperative_multiply_that_has_passed_its_check_is_right_with_another_subgroup_size() {
    let doubled = |device: &mut DeviceInfo| device.fragments.as_mut().unwrap().lanes *= 2;
    let engine = with_every_optional_kernel().build_with(doubled).unwrap();
    assert!(engine.gpu().unwrap().0.validation.passes("matmul_split4_32x32", || Ok(true)).unwrap());
    let a = Matrix::from_fn(70, 70, |row, column| crate::util::hash((row, column)) as u8 as f32);
    let exact = Matrix::from_fn(70, 70, |row, column| (0..70).map(|at| a[(row, at)] * a[(at, column)]).sum());
    let job = engine.matmul(a.clone(), a).spawn().unwrap();
    assert!(job.report().kernels.concat().contains("split") && job.wait().unwrap() == exact);
}

/// An Apple GPU's, on a software device.
const APPLES: Fragments = Fragments { side: 8, lanes: 32, in_vectors: false, are_emulated: true };

/// Under [`APPLES`], makes a kernel take four of lavapipe's subgroups of 8 for one of 32. The four load, multiply and
/// store the same fragments, and wait for each other where the one would wait for itself.
pub(crate) fn simulate_subgroups(fragments: Fragments, wgsl: String) -> String {
    let Some((head, body)) = wgsl.split_once("lane: u32,\n) {").filter(|_| fragments == APPLES) else {
        return wgsl;
    };
    let head = head.replace(") subgroups:", ") real_count:").replace(") subgroup:", ") real_subgroup:");
    let ids = "let subgroups = real_count / 4u; let subgroup = real_subgroup / 4u;
        let lane = real_subgroup % 4u * 8u + real_lane;";
    format!("{head}real_lane: u32) {{ {ids} {body}").replace("subgroupBarrier", "workgroupBarrier")
}

#[test]
#[ignore = "needs lavapipe with cooperative matrices"]
fn cooperative_kernels_are_right_with_apples_fragments_and_subgroups() {
    assert_eq!(cooperative_kernels(|device| device.fragments = Some(APPLES)), [true; 3]);
}
