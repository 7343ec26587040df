//! What a user cannot choose: the kernels for GPUs on any device, and bindings small enough to cut everything.

#[path = "../../../tests/common/primitives.rs"]
mod reference;

use reference::{Number, Places};

use crate::{DeviceKind, Engine};

fn engine(binding_bytes: u64) -> Engine {
    Engine::builder()
        .build_with(|device| {
            (device.kind, device.limits.binding_bytes) = (DeviceKind::Integrated, binding_bytes)
        })
        .unwrap()
}

#[test]
fn a_scan_in_one_pass_adds_up_the_tiles_that_stay_silent() {
    let engine = engine(128 << 20);
    Places::all(&engine)[1].check_scans::<i32>(70 * 8192 + 5);
    let job = engine.scan(engine.zeros::<u32>(9000).unwrap()).spawn().unwrap();
    let is_used = job.report().kernels.iter().any(|name| name.contains("look_back"));
    assert_eq!(is_used, super::kernels::can_look_back(engine.device()));
}

#[test]
fn buffers_that_are_larger_than_a_binding_give_the_same_bits() {
    let (small, large) = (engine(128 << 10), engine(128 << 20));
    let [small, large] = [&small, &large].map(|engine| Places::all(engine)[1]);
    for (shape, is_across) in
        [([1, 100_003], false), ([30, 3001], false), ([300, 301], true), ([30_001, 3], true)]
    {
        assert!(
            small.check_reductions::<f32>(shape, is_across)
                == large.check_reductions::<f32>(shape, is_across)
        );
    }
    assert!(small.check_scans::<f32>(100_003) == large.check_scans::<f32>(100_003));
    small.check_sorts(&f32::sample(70_001, true));
}
