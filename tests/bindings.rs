//! Bindings by group and number, ranges of buffers, immediates, optional features, and the files that hold a kernel.

use gpuslice::{Engine, ErrorKind, Kernel};

use crate::common::{assert_refused, engine};

fn adder() -> Kernel {
    let wgsl = "@group(0) @binding(3) var<storage, read_write> x: array<u32>;
        @group(2) @binding(0) var<storage, read_write> y: array<u32>;
        @compute @workgroup_size(8) fn main(@builtin(global_invocation_id) id: vec3u) { y[id.x] += x[id.x] + arrayLength(&x); }";
    Kernel::new("add.wgsl", wgsl).unwrap()
}

#[test]
fn a_variable_goes_by_its_group_and_binding_too() {
    let chain = || engine().chain().input("0:3", &[1_u32, 2]).in_out("sums", &[10_u32, 20]);
    let stage = || adder().count([2]).bind("2:0", "sums");
    assert_eq!(chain().stage(stage()).run().unwrap().take::<u32>("sums").unwrap(), [13, 24]);
    assert_refused(chain().input("x", &[1_u32, 2]).stage(stage()).run(), "both mean the variable `x`");
    assert_refused(chain().stage(stage().bind("0:2", "sums")).run(), "declares no variable `0:2`");
}

pub fn check_ranges(engine: &Engine) {
    let run = |x, y| {
        let stage = adder().count([2]).bind_range("x", "all", x).bind_range("y", "all", y..);
        engine.chain().in_out("all", (0..131).collect::<Vec<u32>>()).stage(stage).run()?.take::<u32>("all")
    };
    assert_eq!(run(256..268, 512).unwrap()[127..], [127, 128 + 64 + 3, 129 + 65 + 3, 130]);
    assert_eq!(run(256..260, 512).unwrap_err().kind(), ErrorKind::OutOfBounds);
    assert_refused(run(0..516, 512), "the same buffer");
    assert_refused(run(2..10, 512), "start at a multiple of");
    assert_refused(run(0..8, 768), "within its 524 bytes");
    assert_refused(run(0..0, 512), "at least one element");
}

#[test]
fn ranges_of_one_buffer_are_bound_side_by_side() {
    check_ranges(engine());
}

#[test]
fn immediates_are_set_like_a_uniform_whatever_their_layout() {
    for list in ["vec3u", "array<u32, 3>"] {
        let wgsl = format!(
            "struct Push {{ scale: u32, list: {list} }} var<immediate> push: Push;
            @group(0) @binding(0) var<storage, read_write> y: array<u32>;
            @compute @workgroup_size(2) fn main(@builtin(local_invocation_index) i: u32) {{ y[i] = y[i] * push.scale + push.list[i + 1]; }}"
        );
        let kernel = Kernel::new("k.wgsl", &wgsl).unwrap();
        assert_eq!(kernel.check(None).unwrap().immediates, Some(("push".into(), "Push".into())));
        let chain = || engine().chain().output::<u32>("y", 2).set("push.list", [1, 5, 7]);
        let stages = [0, 2].map(|scale| kernel.count([2]).set("push.scale", scale));
        assert_eq!(chain().repeat(1, stages).run().unwrap().take::<u32>("y").unwrap(), [15, 21]);
        assert_refused(chain().stage(kernel.count([2])).run(), "`push.scale` is not set");
    }
}

#[test]
fn coherent_and_volatile_buffers_run() {
    let wgsl = "@coherent @group(0) @binding(0) var<storage, read_write> y: array<u32>;
        @compute @workgroup_size(1) fn main(@builtin(workgroup_id) id: vec3u) { y[id.x] = id.x + 1; }";
    // Only Vulkan has volatile memory.
    let decorations = if engine().device().backend == gpuslice::Backend::Vulkan { 2 } else { 1 };
    for decoration in &["coherent", "volatile"][..decorations] {
        let kernel = Kernel::new("k.wgsl", &wgsl.replace("coherent", decoration)).unwrap();
        assert_eq!(
            kernel.check(None).unwrap().features,
            [format!("MEMORY_DECORATION_{}", decoration.to_uppercase())]
        );
        let mut outputs = engine().chain().output::<u32>("y", 2).stage(kernel.count([2])).run().unwrap();
        assert_eq!(outputs.take::<u32>("y").unwrap(), [1, 2]);
    }
}

#[test]
fn an_invalid_entry_point_of_another_stage_blocks_nothing() {
    let wgsl = "@group(0) @binding(0) var<storage, read_write> y: u32;
        struct Out { @builtin(position) at: vec4f, @location(0) id: u32 }
        @vertex fn corners() -> Out { return Out(); }
        @compute @workgroup_size(1) fn main() { y = 7; }";
    let stage = Kernel::new("k.wgsl", wgsl).unwrap().count([1]);
    assert_eq!(
        engine().chain().output::<u32>("y", 1).stage(stage).run().unwrap().take::<u32>("y").unwrap(),
        [7]
    );
}

#[cfg(feature = "wgpu30")]
#[test]
fn a_module_runs_without_its_source_or_its_names() {
    use gpuslice::wgpu30::{kernel_from_module, naga};
    let wgsl = "@group(0) @binding(1) var<storage, read_write> y: array<u32>;
        @compute @workgroup_size(4) fn main(@builtin(local_invocation_index) i: u32) { y[i] = i; }";
    let mut module = naga::front::wgsl::parse_str(wgsl).unwrap();
    module.global_variables.iter_mut().for_each(|(_, global)| global.name = None);
    let run = |source, len| {
        let stage = kernel_from_module("k", module.clone(), source)?.workgroups([1]);
        engine().chain().output::<u32>("0:1", len).stage(stage).run()?.take::<u32>("0:1")
    };
    assert_eq!(run(None, 4).unwrap(), [0, 1, 2, 3]);
    assert!(run(Some(wgsl), 3).unwrap_err().message().starts_with("k:2: wrote y[3]"));
    for source in [None, Some("another text")] {
        assert!(run(source, 3).unwrap_err().message().starts_with("k: wrote binding_0_1[3]"));
    }
}
