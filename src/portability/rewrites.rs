//! The rewrites and the limits that only Metal or DX12 needs, run on whichever device is here.

use crate::{Backend, Engine, ErrorKind, Kernel};

/// Runs a kernel on `values` as this device would, as Metal would, and as DX12 would.
#[track_caller]
fn assert_gives(wgsl: &str, workgroups: usize, values: &[u32], expected: &[u32]) {
    for backend in [None, Some(Backend::Metal), Some(Backend::Dx12)] {
        // FXC cannot compile what was made for another back end.
        let impose = |device: &mut crate::DeviceInfo| {
            device.backend = backend.filter(|_| device.backend != Backend::Dx12).unwrap_or(device.backend);
        };
        let engine = Engine::builder().build_with(impose).unwrap();
        let stage = Kernel::new("k.wgsl", wgsl).unwrap().workgroups([workgroups]);
        let mut outputs = engine.chain().in_out("values", values).stage(stage).run().unwrap();
        assert_eq!(outputs.take::<u32>("values").unwrap(), expected, "as on {backend:?}");
    }
}

#[test]
fn an_alias_is_the_type_that_it_names() {
    let expected: Vec<_> = (7..7 + 128).collect();
    assert_gives(include_str!("../../tests/kernels/aliases.wgsl"), 2, &[7; 128], &expected);
}

#[test]
fn early_returns_skip_what_follows_them_and_may_steer_barriers() {
    let values: Vec<u32> = (0..8 * 20).map(|at| at * 7 % 27).collect();
    let factors = |wanted| {
        let mut pairs = (1..6).flat_map(|outer| [1, 3, 4, 5].map(|inner| (outer, inner)));
        pairs.find(|(outer, inner)| outer * inner == wanted).map_or(99, |(outer, inner)| 10 * outer + inner)
    };
    let result = |at: usize| {
        let (workgroup, index) = (at / 8, at % 8);
        let rounds = [1, if workgroup > 5 { 2 } else { 3 }, 3][workgroup % 3];
        let moved = values[8 * workgroup + (index + rounds) % 8];
        if workgroup % 4 == 3 || moved == 0 { values[at] } else { factors(moved) }
    };
    let expected: Vec<_> = (0..values.len()).map(result).collect();
    assert_gives(include_str!("../../tests/kernels/early_returns.wgsl"), 20, &values, &expected);
}

#[test]
fn every_workgroup_starts_with_zeros_in_all_of_its_memory() {
    assert_gives(include_str!("../../tests/kernels/workgroup_memory.wgsl"), 200, &[0; 200], &[12; 200]);
}

#[test]
fn no_store_to_a_matrix_in_a_struct_is_lost() {
    assert_gives(include_str!("../../tests/kernels/matrix_members.wgsl"), 1, &[0; 2], &[876_521, 654_381]);
}

#[test]
fn every_run_of_three_divisions_masks_and_shifts_is_exact() {
    // `X` is the value so far, `P` a power of two, and `K` its exponent.
    type Operation = (&'static str, fn(u32, u32) -> u32, u32);
    let operations: [Operation; 8] = [
        ("(X / Pu)", |x, k| x / (1 << k), 2),
        ("(X % Pu)", |x, k| x % (1 << k), 13),
        ("(X >> Ku)", |x, k| x >> k, 3),
        ("(X & (Pu - 1u))", |x, k| x & ((1 << k) - 1), 11),
        ("(X << Ku)", |x, k| x << k, 4),
        ("extractBits(X, 1u, Ku)", |x, k| x >> 1 & ((1 << k) - 1), 10),
        ("u32(i32(X) / P)", |x, k| (x as i32 / (1 << k)) as u32, 1),
        ("u32(i32(X) % P)", |x, k| (x as i32 % (1 << k)) as u32, 9),
    ];
    const INPUTS: usize = 16;
    let mut rng = fastrand::Rng::with_seed(1);
    let values: Vec<_> = (0..512 * INPUTS).map(|_| rng.u32(..)).collect();
    let (mut expected, mut lines) = (values.clone(), String::new());
    for (run, own) in expected.chunks_mut(INPUTS).enumerate() {
        let place = format!("values[{}u + at]", run * INPUTS);
        let mut expression = place.clone();
        for (wgsl, apply, k) in [run / 64, run / 8 % 8, run % 8].map(|at| operations[at]) {
            expression = wgsl
                .replace('K', &k.to_string())
                .replace('P', &(1 << k).to_string())
                .replace('X', &expression);
            own.iter_mut().for_each(|value| *value = apply(*value, k));
        }
        lines += &format!("{place} = {expression};\n");
    }
    let wgsl = format!(
        "@group(0) @binding(0) var<storage, read_write> values: array<u32, {}>;
        @compute @workgroup_size({INPUTS}) fn main(@builtin(local_invocation_index) at: u32) {{ {lines} }}",
        values.len()
    );
    assert_gives(&wgsl, 1, &values, &expected);
}

#[test]
fn a_constant_quotient_can_index_a_vector() {
    let wgsl = "@group(0) @binding(0) var<storage, read_write> values: array<vec4u>;
        var<private> sums: vec4u;
        fn add(at: i32, amount: u32) { sums[at / 2] += amount; }
        @compute @workgroup_size(1) fn main() {
            sums = values[0];
            var turn = 1u;
            loop { add(3, turn); add(6, 2); turn++; continuing { break if turn % 8 == 0; } }
            values[0] = sums % 16 / 2;
        }";
    assert_gives(wgsl, 1, &[1, 2, 7, 4], &[0, 7, 3, 1]);
}

#[test]
fn loops_give_the_same_where_only_some_are_bounded() {
    let wgsl = "@group(0) @binding(0) var<storage, read_write> values: array<u32>;
        @compute @workgroup_size(1) fn main() {
            for (var at = 0u; at < values[0]; at++) {
                for (var step = 0u; step < values[0]; step += 2) { values[1] += 1; }
                loop { values[2] += 1; continuing { break if values[2] % 5 == 0; } }
            }
        }";
    // The hardware's rewrite, on whichever device is here.
    let as_hardware = |device: &mut crate::DeviceInfo| {
        (device.kind, device.name) = (crate::DeviceKind::Discrete, "GPU".into())
    };
    let (engine, stage) = (
        Engine::builder().build_with(as_hardware).unwrap(),
        Kernel::new("k.wgsl", wgsl).unwrap().workgroups([1]),
    );
    let mut outputs = engine.chain().in_out("values", &[3_u32, 0, 0]).stage(stage).run().unwrap();
    assert_eq!(outputs.take::<u32>("values").unwrap(), [3, 6, 15]);
}

#[test]
fn nvidias_driver_is_given_no_large_value_to_copy() {
    let wgsl = "@group(0) @binding(0) var<storage, read_write> values: array<u32>;
        fn last(row: array<u32, 200>) -> u32 { return row[199]; }
        @compute @workgroup_size(2) fn main(@builtin(local_invocation_index) at: u32) {
            var row: array<u32, 200>;
            row[199] = values[at] + 1;
            values[at] = last(row);
        }";
    let as_nvidia = |device: &mut crate::DeviceInfo| {
        (device.kind, device.name, device.driver) =
            (crate::DeviceKind::Discrete, "GPU".into(), "NVIDIA".into());
    };
    let mut device = crate::DeviceInfo::baseline(crate::DeviceKind::Discrete);
    as_nvidia(&mut device);
    let options = crate::kernel::Options { entry: "main".into(), ..Default::default() };
    let program =
        crate::kernel::Program::build(&crate::kernel::Source::parse("k", wgsl).unwrap(), &options, &device)
            .unwrap();
    let mut arguments = program.module.functions.iter().flat_map(|(_, function)| &function.arguments);
    assert!(
        arguments.all(|argument| program.module.types[argument.ty].inner.size(program.module.to_ctx()) <= 16)
    );

    let (engine, stage) = (
        Engine::builder().build_with(as_nvidia).unwrap(),
        Kernel::new("k.wgsl", wgsl).unwrap().workgroups([1]),
    );
    let mut outputs = engine.chain().in_out("values", &[3_u32, 7]).stage(stage).run().unwrap();
    assert_eq!(outputs.take::<u32>("values").unwrap(), [4, 8]);
}

#[test]
fn storage_and_uniform_buffers_share_metals_limit() {
    let engine = Engine::builder()
        .build_with(|device| {
            (device.limits.storage_bindings, device.limits.uniform_bindings, device.buffer_bindings) =
                (29, 29, 29);
        })
        .unwrap();
    let build = |uniforms: usize| {
        let spaces = (0..14).map(|_| "storage").chain((0..uniforms).map(|_| "uniform")).enumerate();
        let (declarations, reads): (String, String) = spaces
            .map(|(at, space)| {
                (format!("@group(0) @binding({at}) var<{space}> v{at}: u32;"), format!("_ = v{at};"))
            })
            .unzip();
        let wgsl = format!("{declarations} @compute @workgroup_size(1) fn main() {{ {reads} }}");
        let options = crate::kernel::Options { entry: "main".into(), ..Default::default() };
        crate::kernel::Program::build(&crate::kernel::Source::parse("k", &wgsl)?, &options, engine.device())
            .map(drop)
    };
    build(13).unwrap();
    let error = build(14).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Kernel && error.message().contains("needs 30 storage and uniform"),
        "{error}"
    );
}

#[cfg(windows)]
#[test]
#[ignore = "needs DX12 with FXC"]
fn what_fxc_refuses_is_one_error_at_a_line_of_the_kernel() {
    let wgsl = "@group(0) @binding(0) var<storage, read_write> x: array<u32>;
        var<workgroup> seen: array<u32, 8>;
        @compute @workgroup_size(8) fn main(@builtin(local_invocation_index) index: u32) {
            seen[index] = x[index] / x[0];
            workgroupBarrier();
            for (var turn = 0u; turn < x[index]; turn++) {
                workgroupBarrier();
            }
            x[index] = seen[7u - index];
        }";
    let stage = Kernel::new("k.wgsl", wgsl).unwrap().workgroups([1]);
    let error = Engine::new().unwrap().chain().output::<u32>("x", 8).stage(stage).run().unwrap_err();
    let lines: Vec<_> = error.message().lines().collect();
    assert_eq!((error.kind(), lines.len()), (ErrorKind::Kernel, 2), "{error}");
    assert!(lines[0].contains("k.wgsl:7: FXC") && lines[1].ends_with("workgroupBarrier();"), "{error}");
    assert!(error.hint().unwrap().contains("barrier"), "{error}");
}
