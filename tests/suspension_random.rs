//! Seeded random kernels, which must give the bits of the untouched shader in plain wgpu at any amount of fuel.

use fastrand::Rng;
use gpuslice::{Backend, Engine, Kernel};

use crate::common::raw::Raw;

const WORKGROUPS: usize = 3;
/// What the loops count up to. No compiler can know these.
const LIMITS: [u32; 4] = [1, 2, 3, 0];

const DECLARATIONS: &str = "
struct Pair { one: u32, many: array<u32, 3>, halves: vec2f, flag: bool }
@group(0) @binding(0) var<storage, read> limits: array<u32, 4>;
@group(0) @binding(1) var<storage, read_write> out: array<u32>;
@group(0) @binding(2) var<storage, read_write> counts: array<atomic<u32>, 4>;
var<private> id: u32;
var<private> index: u32;
var<private> own: Pair;
var<workgroup> tile: array<u32, SIZE>;
var<workgroup> total: atomic<u32>;
fn digest(pair: Pair) -> u32 {
    return pair.one + 3u * pair.many[0] + 5u * pair.many[1] + 7u * pair.many[2] + u32(pair.halves.y) + u32(pair.flag);
}
";
/// `same` is equal in all of a workgroup's invocations.
const LOCALS: &str =
    "var x = id * 7u + seed; var y = 3u; var same = seed; var list: array<u32, 4>; var pair: Pair;";
const DIGEST: &str = "(x ^ y) + same + list[0] + 3u * list[1] + 5u * list[2] + 7u * list[3] + digest(pair)";

/// What may be written at a place.
#[derive(Clone, Copy, Default)]
struct Place {
    depth: u32,
    /// Whether the whole workgroup comes here together, and must leave together.
    is_uniform: bool,
    /// The same for a subgroup.
    is_subgroup_uniform: bool,
    can_break: bool,
    can_continue: bool,
    can_return: bool,
}

struct Writer {
    rng: Rng,
    has_subgroups: bool,
    /// Each function so far, and the kind of place that its body is.
    functions: Vec<(String, Place)>,
    /// The values in scope.
    values: Vec<String>,
    names: u32,
    is_entry: bool,
}

impl Writer {
    fn pick<'t>(&mut self, choices: &[&'t str]) -> &'t str {
        choices[self.rng.usize(..choices.len())]
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("v{}", self.names)
    }

    fn value(&mut self) -> String {
        let mut leaf = || match self.rng.usize(..2 * self.values.len().min(1) + 3) {
            0..3 => self
                .pick(&[
                    "x",
                    "y",
                    "list[x % 4u]",
                    "digest(pair)",
                    "own.many[y % 3u]",
                    "tile[(index + 1u) % SIZE]",
                    "index",
                ])
                .to_owned(),
            _ => self.values[self.rng.usize(..self.values.len())].clone(),
        };
        let (left, right) = (leaf(), leaf());
        format!("({left} {} {right})", self.pick(&["+", "^", "* 5u +", "-"]))
    }

    /// A value from 0 to 3.
    fn small(&mut self, place: Place) -> String {
        let index = match place {
            Place { is_uniform: true, .. } => "same".into(),
            // Only the first is plainly the same in a whole subgroup.
            Place { is_subgroup_uniform: true, .. } => {
                self.pick(&["subgroupMax(x)", "subgroupMax(x)", "id / 64u"]).into()
            }
            _ => self.value(),
        };
        format!("limits[({index} + {}u) % 4u]", self.rng.u32(..4))
    }

    fn block(&mut self, place: Place) -> String {
        let scope = self.values.len();
        let text = (0..self.rng.u32(1..4)).map(|_| self.statement(place) + "\n").collect();
        self.values.truncate(scope);
        text
    }

    fn statement(&mut self, mut place: Place) -> String {
        if (place.is_uniform || place.is_subgroup_uniform) && self.rng.u32(..5) < 2 {
            let is_subgroup_uniform = place.is_uniform && self.has_subgroups && self.rng.bool();
            place = Place { depth: place.depth, is_subgroup_uniform, ..Place::default() };
        }
        let inner = Place { depth: place.depth.saturating_sub(1), ..place };
        match self.rng.u32(..if place.depth == 0 { 6 } else { 14 }) {
            0..3 if place.is_uniform => self.collective(),
            0..2 if place.is_subgroup_uniform => {
                self.pick(&["y += subgroupAdd(x);", "x ^= subgroupExclusiveAdd(y);"]).into()
            }
            0..3 => self.assignment(),
            3 => {
                let (name, value) = (self.name(), self.value());
                self.values.push(name.clone());
                format!("{} {name} = {value};", self.pick(&["let", "var"]))
            }
            4 => self.exit(place),
            5 | 6 => self.call(place),
            7 | 8 => format!(
                "if {} < 2u {{ {} }} else {{ {} }}",
                self.small(place),
                self.block(inner),
                self.block(inner)
            ),
            9 => {
                let (selector, inner) = (self.small(place), Place { can_break: true, ..inner });
                let [first, second, rest] = [(); 3].map(|()| self.block(inner));
                format!(
                    "switch i32({selector}) - 1 {{ case -1, 2 {{ {first} }} default {{ {rest} }} case 0 {{ {second} }} }}"
                )
            }
            _ => self.a_loop(inner),
        }
    }

    fn assignment(&mut self) -> String {
        let forms = [
            "x = x * 3u + @;",
            "y ^= @;",
            "list[y % 4u] += @;",
            "pair.many[x % 3u] = @;",
            "pair = Pair(@, own.many, vec2f(1.0, f32(x % 64u)), x % 2u == 0u);",
            "own.many[x % 3u] += @;",
            "own.flag = @ % 2u == 1u;",
            "out[id] = out[id] * 31u + @;",
            "atomicAdd(&counts[x % 4u], @);",
            "atomicAdd(&total, @);",
        ];
        self.pick(&forms).replace('@', &self.value())
    }

    fn collective(&mut self) -> String {
        let forms = [
            "workgroupBarrier(); tile[index] = x + y; workgroupBarrier();",
            "same = same * 5u + 1u;",
            "same += workgroupUniformLoad(&tile[0]) % 4u;",
            "y += subgroupAdd(x);",
        ];
        self.pick(&forms[..3 + usize::from(self.has_subgroups)]).to_owned()
    }

    fn exit(&mut self, place: Place) -> String {
        let leave = if self.is_entry { "out[id] += x; return;" } else { "return x + y;" };
        let ways =
            [(place.can_break, "break;"), (place.can_continue, "continue;"), (place.can_return, leave)];
        let ways: Vec<_> =
            ways.into_iter().filter_map(|(is_allowed, way)| is_allowed.then_some(way)).collect();
        if ways.is_empty() {
            return self.assignment();
        }
        format!("if {} == 1u {{ {} }}", self.small(place), self.pick(&ways))
    }

    fn call(&mut self, place: Place) -> String {
        let callable = self.functions.iter().filter(|(_, body)| {
            place.is_uniform || !body.is_uniform && (place.is_subgroup_uniform || !body.is_subgroup_uniform)
        });
        let Some((name, body)) = self.rng.choice(callable.cloned().collect::<Vec<_>>()) else {
            return self.assignment();
        };
        let seed = if body.is_uniform { "same".into() } else { self.value() };
        let (before, pointer) = (self.value(), self.pick(&["&y", "&pair.one", "&list[x % 4u]"]));
        // Plain wgpu panics at a pointer to a part of a variable, so there the part is copied.
        format!(
            "\n/* ours */ x += {before} * {name}({seed}, {pointer});
            /* plain */ {{ let part = {pointer}; var copy = *part; x += {before} * {name}({seed}, &copy); *part = copy; }}\n"
        )
    }

    fn a_loop(&mut self, inner: Place) -> String {
        let (turn, limit, count) = (self.name(), self.name(), self.small(inner));
        let count = if self.rng.u32(..6) == 0 { "2u".into() } else { count };
        self.values.push(turn.clone());
        let body = self.block(Place { can_break: true, can_continue: true, ..inner });
        let text = match self.rng.u32(..6) {
            0 => format!("var {turn} = 0u; while {turn} < {limit} {{ {turn}++; {body} }}"),
            1 => {
                let last = self.block(Place {
                    depth: inner.depth.min(1),
                    is_uniform: inner.is_uniform,
                    is_subgroup_uniform: inner.is_subgroup_uniform,
                    ..Place::default()
                });
                format!(
                    "var {turn} = 0u; loop {{ {body} continuing {{ {last} {turn}++; break if {turn} >= {limit}; }} }}"
                )
            }
            2 => format!(
                "for (var {turn} = 0u; {turn} < {limit} && {} != 3u; {turn}++) {{ {body} }}",
                self.small(inner)
            ),
            3 => format!(
                "for (var at = -1; at < i32({limit}) - 1; at++) {{ let {turn} = u32(at + 1); {body} }}"
            ),
            _ => format!("for (var {turn} = 0u; {turn} < {limit}; {turn}++) {{ {body} }}"),
        };
        self.values.pop();
        format!("let {limit} = {count}; {text}")
    }

    fn kernel(&mut self, size: usize) -> String {
        let (mut text, has_barriers) = (format!("const SIZE = {size}u; {DECLARATIONS}"), self.rng.bool());
        for _ in 0..self.rng.u32(..3) {
            let (name, is_uniform) = (self.name(), has_barriers && self.rng.bool());
            self.values = vec!["*shared_value".into()];
            let is_subgroup_uniform = self.has_subgroups && self.rng.bool();
            let place =
                Place { depth: 2, is_uniform, is_subgroup_uniform, can_return: true, ..Place::default() };
            let (body, value) = (self.block(place), self.value());
            text += &format!(
                "fn {name}(seed: u32, shared_value: ptr<function, u32>) -> u32 {{ {LOCALS} *shared_value += 1u;
                {body} *shared_value ^= {value}; return {DIGEST}; }}\n"
            );
            self.functions.push((name, place));
        }
        (self.values, self.is_entry) = (Vec::new(), true);
        let place = Place {
            depth: 2,
            is_uniform: has_barriers,
            is_subgroup_uniform: self.has_subgroups,
            can_return: true,
            ..Place::default()
        };
        let (first, a_loop) = (self.block(place), self.a_loop(place));
        let sum = if has_barriers { "workgroupBarrier(); x += atomicLoad(&total);" } else { "" };
        format!(
            "{text} @compute @workgroup_size(SIZE)
            fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {{
                index = local; id = group.x * SIZE + local; let seed = group.x + limits[0]; {LOCALS} atomicAdd(&counts[0], 1u);
                {first} {a_loop} {sum} out[id] ^= {DIGEST} + digest(own);
            }}"
        )
    }
}

/// Returns how many of the kernels were suspended.
fn check(seeds: std::ops::Range<u64>) -> usize {
    let engines = [1, 60, 400, u32::MAX].map(|fuel| (fuel, Engine::builder().fuel(fuel).build().unwrap()));
    let device = engines[0].1.device();
    // The process crashes on NVIDIA's driver if this device is dropped.
    let raw = std::mem::ManuallyDrop::new(Raw::open(device).unwrap());
    let is_suspended = |&seed: &u64| {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let size = [16, 16, 5, 64][rng.usize(..4)];
        let has_subgroups = device.features.contains(&"subgroups") && size % 16 == 0;
        let wgsl = Writer {
            rng,
            has_subgroups,
            functions: Vec::new(),
            values: Vec::new(),
            names: 0,
            is_entry: false,
        }
        .kernel(size);
        // FXC cannot write to an array in a struct at an index that varies.
        let wgsl =
            if device.backend == Backend::Dx12 { wgsl.replace("many[x % 3u]", "many[1]") } else { wgsl };
        let [wgsl, plain] = ["/* plain */", "/* ours */"]
            .map(|other| wgsl.lines().filter(|line| !line.contains(other)).collect::<Vec<_>>().join("\n"));
        let kernel =
            Kernel::new("random.wgsl", &wgsl).unwrap_or_else(|error| panic!("seed {seed}: {error}\n{wgsl}"));
        let [limits, out, counts] =
            [&LIMITS[..], &vec![0; WORKGROUPS * size], &[0; 4]].map(|values| raw.upload(values));

        raw.run(&[&raw.prepare(&plain, "main", &[&[&limits, &out, &counts]], [WORKGROUPS as u32, 1, 1])], 1)
            .unwrap();
        let expected = [out, counts].map(|buffer| raw.download::<u32>(&buffer).unwrap());
        let suspensions = [0, 1 + seed as usize % 3].map(|at| {
            let (fuel, engine) = &engines[at];

            let chain = engine
                .chain()
                .input("limits", LIMITS.to_vec())
                .output::<u32>("out", WORKGROUPS * size)
                .output::<u32>("counts", 4);
            let outcome = chain
                .stage(kernel.workgroups([WORKGROUPS]))
                .spawn()
                .and_then(|job| Ok((job.control(), job.wait()?)));
            let (job, mut outputs) =
                outcome.unwrap_or_else(|error| panic!("seed {seed}, fuel {fuel}: {error}\n{wgsl}"));
            assert_eq!(
                ["out", "counts"].map(|name| outputs.take::<u32>(name).unwrap()),
                expected,
                "seed {seed}, fuel {fuel}: {wgsl}"
            );
            job.report().suspensions
        });
        suspensions[0] > 0
    };
    // FXC ends with an internal error at this kernel in plain wgpu, so there is nothing to compare it with.
    seeds.filter(|&seed| device.backend != Backend::Dx12 || seed != 8).filter(is_suspended).count()
}

#[test]
fn random_kernels_give_the_same_bits_at_any_amount_of_fuel() {
    assert!(check(0..16) > 8);
}

#[test]
#[ignore = "takes minutes"]
fn some_more_random_kernels_are_suspended() {
    let halves = std::thread::scope(|scope| {
        [16..116, 116..216].map(|seeds| scope.spawn(|| check(seeds))).map(|half| half.join().unwrap())
    });
    assert!(halves.iter().all(|&suspended| suspended > 50));
}

/// `SEEDS=1000..2000` chooses others.
#[test]
#[ignore = "takes minutes"]
fn many_more_random_kernels_are_suspended() {
    let seeds = std::env::var("SEEDS").unwrap_or("216..600".into());
    let [start, end] = <[&str; 2]>::from(seeds.split_once("..").unwrap()).map(|seed| seed.parse().unwrap());
    let suspended = check(start..end) as u64;
    println!("{suspended} of {} kernels were suspended", end - start);
    assert!(suspended > (end - start) / 2);
}
