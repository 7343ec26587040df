//! What the rewrite and slicing cost a user's kernel, beside the untouched shader in plain wgpu.
//!
//! Parts: `compute`, `memory`, `chain`, `matmul`, `loops`. Both sides' results are compared before either is timed.

mod common;

use common::raw::Raw;
use common::{Outcome, race, random, selected};
use gpuslice::{DeviceKind, Engine, Kernel};

const BINDINGS: &str = "
    @group(0) @binding(0) var<storage, read> x: array<vec4f>;
    @group(0) @binding(1) var<storage, read_write> y: array<vec4f>;
    @compute @workgroup_size(256)
    fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) grid: vec3u) {
        let at = id.y * grid.x * 256u + id.x;";

const COMPUTE_BOUND: &str = "
        var value = x[at];
        for (var turn = 0u; turn < TURNS; turn++) {
            value = fma(value, value, vec4f(-1.0));
            value = fma(value, value, vec4f(-0.9));
            value = fma(value, value, vec4f(-1.1));
            value = fma(value, value, vec4f(-0.8));
        }
        y[at] = value;
    }";

const TRACE: &str = "
        seed = at * 0x9e3779b9u;
        let place = 2.0 * vec2f(id.xy) / vec2f(grid.xy * vec2u(256, 1)) - 1.0;
        var sum = vec3f();
        for (var sample = 0u; sample < SAMPLES; sample++) { sum += trace(place); }
        y[at] = x[at] + vec4f(sum, 0.0);
    }";

const MEMORY_BOUND: &str = "y[at] = fma(x[at], vec4f(0.5), y[at]); }";

struct Case<'a> {
    name: &'a str,
    wgsl: String,
    grid: [usize; 2],
    /// The values of `x` and of `y` for each workgroup.
    values: usize,
    /// How many times the kernel runs in one job.
    stages: usize,
    /// Whether each is given as a stage of its own, and not as a round of a repeat.
    spelt_out: bool,
}

fn compare(engine: &Engine, raw: &Raw, case: &Case) -> Outcome {
    let Case { name, grid, stages, .. } = *case;
    let start = random(grid[0] * grid[1] * case.values, 1);
    let (kernel, x, y) = (Kernel::new(name, &case.wgsl)?, engine.upload(&start)?, engine.upload(&start)?);
    let chain = || {
        let (rounds, stages) = if case.spelt_out { (1, stages) } else { (stages as u64, 1) };
        engine
            .chain()
            .input("x", &x)
            .input("y", &y)
            .repeat(rounds, (0..stages).map(|_| kernel.workgroups(grid)))
    };
    let mut ours = || Ok(chain().run().map(drop)?);
    let raw_y = raw.upload(&start);
    let dispatch = raw.prepare(
        &case.wgsl,
        "main",
        &[&[&raw.upload(&start), &raw_y]],
        [grid[0] as u32, grid[1] as u32, 1],
    );
    let mut theirs = || raw.run(&[&dispatch], stages);
    ours().and(theirs())?;
    let (own, other) = (engine.download(&y)?, raw.download::<f32>(&raw_y)?);
    if own != other {
        // A GPU's compiler fuses multiplications and additions as it likes, and the last bit can send a ray another way.
        let near = own
            .iter()
            .zip(&other)
            .filter(|(own, other)| (*own - *other).abs() <= 1e-3 * (1.0 + other.abs()))
            .count();
        println!("{name}: {near} of {} values are within 0.1% of plain wgpu's", own.len());
        if name != "path tracer" || near < own.len() / 100 * 99 {
            return Err(format!("{name}: the results differ").into());
        }
    }
    let [ours, theirs] = race(11, [&mut ours, &mut theirs])?;
    let job = chain().spawn()?;
    let control = job.control();
    let report = job.wait().map(|_| control.report())?;
    println!(
        "{name:<44} {:9.3} ms, plain wgpu {:9.3} ms, ratio {:.3}, {} slices, {} suspensions",
        ours * 1e3,
        theirs * 1e3,
        ours / theirs,
        report.slices,
        report.suspensions
    );
    Ok(())
}

fn main() -> Outcome {
    env_logger::init();
    let engine = Engine::new()?;
    let raw = Raw::open(engine.device())?;
    println!("{} ({})", engine.device().name, engine.device().driver);
    let (turns, rows) = if engine.device().kind == DeviceKind::Software { (20, 2) } else { (1000, 256) };
    let compute = format!("{BINDINGS} {COMPUTE_BOUND} const TURNS = {turns}u;");
    let counted = compute.replace("< TURNS", "< TURNS + grid.z - 1u");
    let mixed =
        compute.replace("value = fma(value, value, vec4f(-0.9));", "value.x = fma(value.y, value.z, -0.9);");
    let memory = format!("{BINDINGS} {MEMORY_BOUND}");
    let scalar = memory.replace("vec4f", "f32");
    for (part, name, wgsl, grid, stages, spelt_out) in [
        ("compute", "compute-bound", &compute, [1024, rows], 1, false),
        ("compute", "compute-bound, turns known only at run time", &counted, [1024, rows], 1, false),
        ("compute", "compute-bound, a variable set in parts", &mixed, [1024, rows], 1, false),
        ("memory", "memory-bound, 16 bytes an invocation, x 50", &memory, [1024, rows], 50, false),
        ("memory", "memory-bound, 4 bytes an invocation, x 50", &scalar, [1024, rows], 50, false),
        ("memory", "memory-bound, 16 bytes an invocation, once", &memory, [1024, rows], 1, false),
        ("chain", "10,000 tiny stages, as a repeat", &memory, [1, 1], 10_000, false),
        ("chain", "10,000 tiny stages, one by one", &memory, [1, 1], 10_000, true),
    ] {
        if selected(part) {
            compare(
                &engine,
                &raw,
                &Case { name, wgsl: wgsl.clone(), grid, values: 1024, stages, spelt_out },
            )?;
        }
    }
    let side = if engine.device().kind == DeviceKind::Software { 256 } else { 4096 };
    for (name, wgsl, tile) in [
        ("matmul, one element an invocation", include_str!("kernels/naive.wgsl"), 16),
        ("matmul, in tiles of 16 x 16", include_str!("kernels/tiled.wgsl"), 16),
        ("matmul, in tiles and 4 x 4 registers", include_str!("kernels/registers.wgsl"), 64),
    ] {
        if selected("matmul") {
            let (wgsl, grid, values) = (wgsl.into(), [side / tile; 2], tile * tile);
            compare(&engine, &raw, &Case { name, wgsl, grid, values, stages: 1, spelt_out: false })?;
        }
    }
    let (bodies, turns) = if side == 256 { (1024, 50_000) } else { (1 << 18, 10_000_000) };
    let alone = format!("{BINDINGS} {COMPUTE_BOUND} const TURNS = {turns}u;");
    let (tracer, _) =
        include_str!("../examples/pictures/trace.wgsl").split_once("@compute").ok_or("no entry point")?;
    let tracer = format!(
        "{} {BINDINGS} {TRACE} const SAMPLES = {}u;",
        tracer.replace("@group(0)", "@group(1)"),
        if side == 256 { 16 } else { 256 }
    );
    for (name, wgsl, grid, values) in [
        ("Mandelbrot", include_str!("kernels/mandelbrot.wgsl"), [side / 8; 2], 256),
        ("n-body", include_str!("kernels/nbody.wgsl"), [bodies / 256, 1], 1024),
        ("path tracer", &tracer, [side / 16, side / 64], 1024),
        ("one workgroup with a long loop", &alone, [1, 1], 1024),
    ] {
        if selected("loops") {
            compare(
                &engine,
                &raw,
                &Case { name, wgsl: wgsl.into(), grid, values, stages: 1, spelt_out: false },
            )?;
        }
    }
    Ok(())
}
