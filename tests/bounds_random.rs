//! Seeded random kernels, whose every access the test works out for itself.

use fastrand::Rng;
use gpuslice::{AccessKind, Kernel, OutOfBounds};

use crate::common::engine;

/// Two workgroups of 4 x 2, side by side.
const INVOCATIONS: usize = 16;

/// An integer expression. It is a `u32` or an `i32` throughout.
enum Index {
    Number(i64),
    /// One of `NAMES`.
    Name(usize),
    Binary(Box<Index>, &'static str, Box<Index>),
}

const NAMES: [&str; 5] = ["local.x", "local.y", "flat", "id.x", "turn"];

impl Index {
    fn random(rng: &mut Rng, depth: u32) -> Self {
        if depth == 0 {
            return Self::Name(rng.usize(..NAMES.len()));
        }
        let operator = ["+", "+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>", "min"][rng.usize(..12)];
        let right = match operator {
            "/" | "%" | "*" => Self::Number(rng.i64(1..20)),
            "<<" | ">>" => Self::Number(rng.i64(0..4)),
            _ if rng.bool() => Self::Number(rng.i64(0..9)),
            _ => Self::random(rng, depth - 1),
        };
        Self::Binary(Box::new(Self::random(rng, depth - 1)), operator, Box::new(right))
    }

    fn wgsl(&self, ty: &str) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Name(at) => format!("{ty}({})", NAMES[*at]),
            Self::Binary(left, "min", right) => format!("min({}, {})", left.wgsl(ty), right.wgsl(ty)),
            Self::Binary(left, operator, right) => {
                format!("({} {operator} {})", left.wgsl(ty), right.wgsl(ty))
            }
        }
    }

    fn value(&self, names: [i64; 5], is_signed: bool) -> i64 {
        let (left, operator, right) = match self {
            Self::Number(number) => return *number,
            Self::Name(at) => return names[*at],
            Self::Binary(left, operator, right) => {
                (left.value(names, is_signed), *operator, right.value(names, is_signed))
            }
        };
        let exact = match operator {
            "+" => left + right,
            "-" => left - right,
            "*" => left * right,
            "/" => left / right,
            "%" => left % right,
            "&" => left & right,
            "|" => left | right,
            "^" => left ^ right,
            "<<" => left << right,
            ">>" => left >> right,
            _ => left.min(right),
        };
        if is_signed { (exact as i32).into() } else { (exact as u32).into() }
    }
}

#[derive(Clone, Copy, PartialEq, Debug)]
enum Space {
    Storage,
    StructTail,
    Nested,
    Uniform,
    Workgroup,
    Private,
    Function,
    Constant,
}

#[derive(Clone, Copy, PartialEq, Debug)]
enum Use {
    Read,
    /// A read whose value is dropped if its index is outside, in one of several ways.
    Discard(usize),
    Write,
    Atomic,
}

/// One array, and one access to it in each turn of a loop.
struct Probe {
    name: String,
    space: Space,
    used: Use,
    index: Index,
    is_signed: bool,
    turns: std::ops::Range<i64>,
    length: i64,
    is_in_a_function: bool,
}

fn names(invocation: usize, turn: i64) -> [i64; 5] {
    let (x, y) = (invocation as i64 % 8, invocation as i64 / 8);
    [x % 4, y, y * 4 + x % 4, x, turn]
}

impl Probe {
    fn random(rng: &mut Rng, number: usize) -> Self {
        use Space::*;
        let space =
            [Storage, StructTail, Nested, Uniform, Workgroup, Private, Function, Constant][rng.usize(..8)];
        let used = match (space, rng.usize(..5)) {
            (Storage | StructTail | Workgroup, 0) => Use::Atomic,
            (Storage | StructTail | Nested | Workgroup | Private | Function, 0 | 1) => Use::Write,
            (_, 2) => Use::Discard(rng.usize(..4)),
            _ => Use::Read,
        };
        let (depth, first) = (rng.u32(0..3), rng.i64(0..3));
        let mut probe = Self {
            name: format!("a{number}"),
            space,
            used,
            index: Index::random(rng, depth),
            is_signed: rng.bool(),
            turns: first..first + rng.i64(1..5),
            length: 0,
            is_in_a_function: space != Function && rng.bool(),
        };
        // Most arrays are exactly long enough or one short, which is where a wrong bound would show.
        let most = (0..INVOCATIONS).flat_map(|invocation| probe.indices(invocation)).max().unwrap();
        probe.length = (most + i64::from(rng.usize(..4) > 0)).clamp(1, 150);
        probe
    }

    fn indices(&self, invocation: usize) -> Vec<i64> {
        self.turns.clone().map(|turn| self.index.value(names(invocation, turn), self.is_signed)).collect()
    }

    fn array(&self) -> String {
        let name = &self.name;
        match self.space {
            Space::StructTail => format!("{name}.items"),
            Space::Nested => format!("{name}[local.y].items"),
            _ => name.clone(),
        }
    }

    /// Element `i` starts as `i + 1`, in an array that is read. Other arrays start as zeros.
    fn contents(&self) -> Vec<u32> {
        let is_read = matches!(self.used, Use::Read | Use::Discard(_));
        (1..=self.length as u32).map(|value| if is_read { value } else { 0 }).collect()
    }

    fn buffer(&self, contents: &[u32]) -> Option<Vec<u32>> {
        match self.space {
            Space::Storage => Some(contents.to_vec()),
            Space::StructTail => Some([&[9], contents].concat()),
            Space::Nested => Some([&[9], contents, &[9], contents].concat()),
            Space::Uniform => Some(contents.iter().flat_map(|&value| [0, value, 0, 0]).collect()),
            _ => None,
        }
    }

    /// What goes at module scope, at the start of the entry point, in its middle, and at its end.
    fn wgsl(&self, binding: usize) -> [String; 4] {
        let (Self { name, length, .. }, array) = (self, self.array());
        let element = if self.used == Use::Atomic { "atomic<u32>" } else { "u32" };
        let (bound, fixed) =
            (format!("@group(0) @binding({binding})"), format!("array<{element}, {length}>"));
        let values = format!(
            "{fixed}({})",
            self.contents().iter().map(|value| format!("{value},")).collect::<String>()
        );
        let storage = format!("{bound} var<storage, read_write> {name}");
        let (mut module, mut start, mut end) = (String::new(), String::new(), String::new());
        match self.space {
            Space::Storage => module = format!("{storage}: array<{element}>;"),
            Space::StructTail => {
                module =
                    format!("struct S{name} {{ head: u32, items: array<{element}> }} {storage}: S{name};")
            }
            Space::Nested => {
                module = format!("struct S{name} {{ head: u32, items: {fixed} }} {storage}: array<S{name}>;")
            }
            Space::Uniform => module = format!("{bound} var<uniform> {name}: array<vec4u, {length}>;"),
            Space::Workgroup => module = format!("var<workgroup> {name}: {fixed};"),
            Space::Private => module = format!("var<private> {name} = {values};"),
            Space::Function => start = format!("var {name} = {values};"),
            Space::Constant => module = format!("const {name} = {values};"),
        }
        if self.space == Space::Workgroup && self.contents()[0] == 1 {
            start = format!(
                "for (var i = flat; i < {length}; i += 8) {{ {name}[i] = i + 1; }} workgroupBarrier();"
            );
        }
        if self.used == Use::Write && matches!(self.space, Space::Private | Space::Function) {
            end = format!("for (var i = 0u; i < {length}; i++) {{ sum += {name}[i] * (i + 1); }}");
        }
        let ty = if self.is_signed { "i32" } else { "u32" };
        let (at, inside) = (
            format!("{array}[at]{}", if self.space == Space::Uniform { ".y" } else { "" }),
            format!("u32(at) < {length}"),
        );
        let access = match self.used {
            Use::Read => format!("sum += {at};"),
            Use::Discard(0) => format!("sum += select(0u, {at}, {inside});"),
            Use::Discard(1) => format!("let value = {at} * 1; if {inside} {{ sum += value; }}"),
            Use::Discard(2) => format!("var value = {at}; if !({inside}) {{ value = 0; }} sum += value;"),
            Use::Discard(_) => format!("sum += kept(same({at}), {inside});"),
            Use::Write => format!("{at} = 7u;"),
            Use::Atomic => format!("sum += atomicAdd(&{at}, 1u) / 1000;"),
        };
        let (first, last) = (self.turns.start, self.turns.end);
        let mut middle = format!(
            "for (var turn = {ty}({first}); turn < {last}; turn++) {{ let at = {};\n{access} }}",
            self.index.wgsl(ty)
        );
        if self.is_in_a_function {
            module += &format!(
                " fn f{name}(local: vec3u, flat: u32, id: vec3u) -> u32 {{ var sum = 0u; {middle} return sum; }}"
            );
            middle = format!("sum += f{name}(local, flat, id);");
        }
        [module, start, middle + " sums[id.y * 8 + id.x] = sum;", end]
    }
}

fn source(probes: &[Probe]) -> String {
    let parts: Vec<_> = probes.iter().zip(1..).map(|(probe, binding)| probe.wgsl(binding)).collect();
    let [module, start, middle, end] =
        [0, 1, 2, 3].map(|at| parts.iter().map(|part| part[at].clone() + "\n").collect::<String>());
    format!(
        "@group(0) @binding(0) var<storage, read_write> sums: array<u32>;
        fn same(value: u32) -> u32 {{ return value; }}
        fn kept(value: u32, keep: bool) -> u32 {{ if keep {{ return value; }} return 0; }}
        {module}
        @compute @workgroup_size(4, 2)
        fn main(@builtin(local_invocation_id) local: vec3u, @builtin(local_invocation_index) flat: u32,
            @builtin(global_invocation_id) id: vec3u) {{
            var sum = 0u; {start} {middle} {end} sums[id.y * 8 + id.x] = sum;
        }}"
    )
}

/// The first access of an invocation that counts as a fault.
fn first_fault(probes: &[Probe], invocation: usize) -> Option<(&Probe, i64)> {
    let counted = probes.iter().filter(|probe| !matches!(probe.used, Use::Discard(_)));
    let mut accesses =
        counted.flat_map(|probe| probe.indices(invocation).into_iter().map(move |index| (probe, index)));
    accesses.find(|(probe, index)| !(0..probe.length).contains(index))
}

/// The sums, and each probe's buffer, if writes outside are dropped and reads give zero.
fn results(probes: &[Probe]) -> (Vec<u32>, Vec<Option<Vec<u32>>>) {
    let mut sums = vec![0; INVOCATIONS];
    let buffer = |probe: &Probe| {
        let mut rows = [probe.contents(), probe.contents()];
        for (invocation, sum) in sums.iter_mut().enumerate() {
            let mut inside = probe.indices(invocation);
            inside.retain(|index| (0..probe.length).contains(index));
            let row = &mut rows[if probe.space == Space::Nested { invocation / 8 } else { 0 }];
            match (probe.used, probe.space) {
                (Use::Write, Space::Private | Space::Function) => {
                    *sum += (0..probe.length)
                        .filter(|at| inside.contains(at))
                        .map(|at| 7 * (at as u32 + 1))
                        .sum::<u32>();
                }
                (Use::Write, _) => inside.iter().for_each(|&at| row[at as usize] = 7),
                (Use::Atomic, _) => inside.iter().for_each(|&at| row[at as usize] += 1),
                _ => *sum += inside.iter().map(|&at| at as u32 + 1).sum::<u32>(),
            }
        }
        if probe.space == Space::Nested {
            Some([&[9], &rows[0][..], &[9], &rows[1]].concat())
        } else {
            probe.buffer(&rows[0])
        }
    };
    let buffers = probes.iter().map(buffer).collect();
    (sums, buffers)
}

/// Returns whether the kernel has a fault.
fn check(seed: u64) -> bool {
    let mut rng = Rng::with_seed(seed);
    let probes: Vec<_> = (0..3).map(|number| Probe::random(&mut rng, number)).collect();
    let wgsl = source(&probes);
    let kernel = Kernel::new("random.wgsl", &wgsl).unwrap();
    let run = |policy| {
        let mut chain = engine().chain().output::<u32>("sums", INVOCATIONS);
        for probe in &probes {
            chain = probe
                .buffer(&probe.contents())
                .into_iter()
                .fold(chain, |chain, own| chain.in_out(&probe.name, own));
        }
        chain.stage(kernel.workgroups([2]).out_of_bounds(policy)).run()
    };
    let is_faulty = (0..INVOCATIONS).any(|invocation| first_fault(&probes, invocation).is_some());
    if is_faulty {
        let error = run(OutOfBounds::Error).expect_err(&format!("seed {seed}: {wgsl}"));
        let access = error.out_of_bounds().unwrap_or_else(|| panic!("seed {seed}: {error}\n{wgsl}"));
        let invocation = (access.invocation[1] * 8 + access.invocation[0]) as usize;
        let (probe, index) =
            first_fault(&probes, invocation).unwrap_or_else(|| panic!("seed {seed}: {error}\n{wgsl}"));
        let kind = match probe.used {
            Use::Write => AccessKind::Write,
            Use::Atomic => AccessKind::Atomic,
            _ => AccessKind::Read,
        };
        let found = (access.kind, access.array.clone(), access.index, i64::from(access.length));
        assert_eq!(found, (kind, probe.array(), index, probe.length), "seed {seed}: {wgsl}");
        let line = wgsl.lines().nth(access.line as usize - 1).unwrap();
        assert!(line[access.column as usize - 1..].starts_with(&format!("{}[at]", probe.array())), "{error}");
    }
    let policy = if is_faulty { OutOfBounds::Ignore } else { OutOfBounds::Error };
    let mut outputs = run(policy).unwrap_or_else(|error| panic!("seed {seed}: {error}\n{wgsl}"));
    let found =
        (outputs.take("sums").unwrap(), probes.iter().map(|probe| outputs.take(&probe.name).ok()).collect());
    assert_eq!(found, results(&probes), "seed {seed}: {wgsl}");
    is_faulty
}

#[test]
fn exactly_the_bad_accesses_of_random_kernels_are_reported_or_ignored() {
    let faulty = (0..40).filter(|&seed| check(seed)).count();
    assert!((10..30).contains(&faulty), "{faulty} of 40 kernels had a fault");
}

#[test]
#[ignore = "takes minutes"]
fn many_more_random_kernels() {
    assert!((40..1000).filter(|&seed| check(seed)).count() > 200);
}
