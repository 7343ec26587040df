//! A user's WGSL, and the programs made from it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::kernel::{Access, Loops, Options, Program, Source};
use crate::memo::Memo;
use crate::plan::DeviceContext;
use crate::util::list;
use crate::{Error, OutOfBounds, Result};

/// The most variants kept. Each set of overrides is one.
const MAX_PROGRAMS: usize = 256;

/// An ordinary WGSL compute shader, checked and ready to run on a grid of any size.
///
/// It is cheap to clone, and keeps what it has been compiled to, so make it once.
///
/// ```
/// use gpuslice::{Engine, Kernel};
///
/// let kernel = Kernel::new("square.wgsl", "
///     @group(0) @binding(0) var<storage, read_write> values: array<f32>;
///     @compute @workgroup_size(64)
///     fn main(@builtin(global_invocation_id) id: vec3u) { values[id.x] *= values[id.x]; }
/// ")?;
/// let engine = Engine::new()?;
/// let mut outputs = engine.chain().in_out("values", &[1.0_f32, 2.0, 3.0]).stage(kernel.count([3])).run()?;
/// assert_eq!(outputs.take::<f32>("values")?, [1.0, 4.0, 9.0]);
/// # Ok::<(), gpuslice::Error>(())
/// ```
#[derive(Clone)]
pub struct Kernel(Arc<Inner>);

/// The engine, the entry point, the guard, the policy and the bits of the overrides.
type Variant = (u64, String, (bool, Loops), OutOfBounds, Vec<(String, u64)>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Author {
    User,
    Client,
    BuiltIn,
}

struct Inner {
    /// A hash of the text, which checkpoints keep.
    digest: u128,
    source: Source,
    /// The source with an entry point for a loop nest, and that entry point's name.
    looped: OnceLock<Result<(Source, String)>>,
    programs: Memo<Variant, Arc<Program>>,
    author: Author,
    #[cfg(feature = "server")]
    remote: (String, crate::plan::Cached),
}

/// A compute entry point of a [`Kernel`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EntryPoint {
    /// Its name.
    pub name: String,
    /// Whether it reads `steps`, and so needs [`Stage::steps`](crate::Stage::steps).
    pub reads_steps: bool,
}

/// How a [`Kernel`] declares one of its buffers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Declaration {
    /// The WGSL type of its scalars, such as `f32`, unless it holds structs.
    pub scalar: Option<String>,
    /// Whether its scalars are in threes, as in a `vec3`, each with the room of four.
    pub in_threes: bool,
    /// The scalars in each of its vectors, if it is made of vectors.
    pub vector_width: Option<usize>,
    /// Its size, unless it has a runtime-sized array.
    pub fixed_bytes: Option<u64>,
    /// Whether it is `read_write`.
    pub writable: bool,
}

impl Kernel {
    /// Parses and validates up to 4 MiB of WGSL. Errors quote it under `name`, usually its file's.
    pub fn new(name: &str, wgsl: &str) -> Result<Self> {
        Self::parse(name, wgsl, Author::User)
    }

    /// One that is barred if it keeps losing the device.
    #[cfg(feature = "server")]
    pub(crate) fn of_a_client(name: &str, wgsl: &str) -> Result<Self> {
        Self::parse(name, wgsl, Author::Client)
    }

    /// One of ours, which ends its loops and writes workgroup memory before it reads it.
    pub(crate) fn built_in(name: &str, wgsl: &str) -> Result<Self> {
        Self::parse(name, wgsl, Author::BuiltIn)
    }

    fn parse(name: &str, wgsl: &str, author: Author) -> Result<Self> {
        Ok(Self(Arc::new(Inner {
            author,
            #[cfg(feature = "server")]
            remote: (wgsl.into(), Default::default()),
            digest: xxhash_rust::xxh3::xxh3_128(wgsl.as_bytes()),
            source: Source::parse(name, wgsl)?,
            looped: OnceLock::new(),
            programs: Memo::with_capacity(MAX_PROGRAMS),
        })))
    }

    /// Its compute entry points.
    pub fn entry_points(&self) -> Vec<EntryPoint> {
        self.source()
            .entry_points()
            .map(|(name, reads_steps)| EntryPoint { name: name.into(), reads_steps })
            .collect()
    }

    /// How it declares a buffer. The error for an unknown name lists those that there are.
    pub fn declaration(&self, variable: &str) -> Result<Declaration> {
        let found = self.source().variables.iter().find(|found| found.name == variable);
        let found = found.ok_or_else(|| self.no_such_buffer(variable))?;
        Ok(Declaration {
            scalar: found.scalar.clone(),
            in_threes: found.in_threes,
            vector_width: found.vector_width,
            fixed_bytes: found.stride.is_none().then_some(found.least_bytes),
            writable: found.access == Access::ReadWrite,
        })
    }

    pub(super) fn digest(&self) -> u128 {
        self.0.digest
    }

    #[cfg(feature = "server")]
    pub(super) fn text(&self) -> &str {
        &self.0.remote.0
    }

    #[cfg(feature = "server")]
    pub(super) fn on_servers(&self) -> &crate::plan::Cached {
        &self.0.remote.1
    }

    pub(super) fn source(&self) -> &Source {
        &self.0.source
    }

    pub(super) fn no_such_buffer(&self, name: &str) -> Error {
        let names = list(self.source().variables.iter().map(|variable| &variable.name));
        Error::input(format!("it declares no buffer `{name}`; its buffers are {names}"))
            .about(&self.source().name)
    }

    /// The entry point that a stage means: the one named, or the only one.
    pub(super) fn entry(&self, wanted: Option<&str>) -> Result<&str> {
        let source = self.source();
        let names: Vec<_> = source.entry_points().map(|(name, _)| name).collect();
        let cause = match (wanted, &names[..]) {
            (_, []) => {
                return Err(source
                    .error("there is no @compute entry point")
                    .with_hint("for a `body`, give loops"));
            }
            (None, [only]) => return Ok(only),
            (None, _) => "choose an entry point".into(),
            (Some(wanted), _) => match names.iter().find(|name| **name == wanted) {
                Some(name) => return Ok(name),
                None => format!("there is no entry point `{wanted}`"),
            },
        };
        Err(Error::input(format!("{cause}; the entry points are {}", list(names))).about(&source.name))
    }

    /// The source that runs a loop nest, and its entry point.
    pub(super) fn looped(&self) -> Result<&(Source, String)> {
        self.0.looped.get_or_init(|| self.source().with_loops()).as_ref().map_err(Error::clone)
    }

    /// `entry` is `None` for a loop nest.
    pub(super) fn program(
        &self,
        context: &DeviceContext,
        entry: Option<&str>,
        (guard, follows_suspendable): (bool, bool),
        out_of_bounds: OutOfBounds,
        overrides: BTreeMap<String, f64>,
    ) -> Result<Arc<Program>> {
        let (source, actual) = match entry {
            Some(entry) => (self.source(), entry),
            None => self.looped().map(|(source, entry)| (source, entry.as_str()))?,
        };
        let bits = overrides.iter().map(|(key, value)| (key.clone(), value.to_bits())).collect();
        let loops = match context.loops {
            Loops::Suspend { fuel, .. } if self.0.author != Author::BuiltIn => {
                Loops::Suspend { fuel, follows_suspendable }
            }
            _ => Loops::RunWhole,
        };
        let variant = (context.engine, actual.to_owned(), (guard, loops), out_of_bounds, bits);
        self.0.programs.get_or_make(variant, || {
            let options = Options {
                is_trusted: false,
                name: entry.unwrap_or("body").into(),
                entry: actual.into(),
                overrides,
                is_loop_nest: entry.is_none(),
                guard,
                out_of_bounds,
                loops,
                built_in: self.0.author == Author::BuiltIn,
                on_probation: (self.0.author == Author::Client).then_some(self.0.digest),
            };
            Program::build(source, &options, &context.device).map(Arc::new)
        })
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.source().name).finish()
    }
}
