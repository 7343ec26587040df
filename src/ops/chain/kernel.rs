//! A user's WGSL, and the programs made from it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::kernel::{Loops, Options, Program, Resources, Source};
use crate::memo::Memo;
use crate::plan::DeviceContext;
use crate::util::list;
use crate::{Error, OutOfBounds, Result};

/// The most variants kept. Each set of overrides is one.
const MAX_PROGRAMS: usize = 256;

/// An ordinary WGSL compute shader, validated and ready to run on a grid of any size.
///
/// A kernel is cheap to clone and caches its compiled code, so create it once and reuse it.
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

/// The engine, the entry point, the guard, the policy, the bits of the overrides, and the layout.
type Variant = (u64, String, (bool, Loops), OutOfBounds, Vec<(String, u64)>, Resources);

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
    remote: crate::plan::Cached,
    /// Its WGSL, unless it has been composed.
    #[cfg(feature = "server")]
    wgsl: Option<String>,
}

/// A compute entry point of a [`Kernel`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EntryPoint {
    /// Its name.
    pub name: String,
    /// Whether it reads `steps.begin` or `steps.end`, and so needs [`Stage::steps`](crate::Stage::steps).
    pub reads_steps: bool,
}

impl Kernel {
    /// Parses and validates up to 4 MiB of WGSL. `name` identifies the source in errors, and is usually its
    /// file name.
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

    /// One that has been composed. The `digest` must tell it from any other.
    #[cfg(any(feature = "wgpu30", feature = "wesl", feature = "naga-oil"))]
    pub(crate) fn composed(source: Source, digest: u128) -> Self {
        Self::of(source, digest, Author::User, None)
    }

    fn parse(name: &str, wgsl: &str, author: Author) -> Result<Self> {
        Ok(Self::of(
            Source::parse(name, wgsl)?,
            xxhash_rust::xxh3::xxh3_128(wgsl.as_bytes()),
            author,
            Some(wgsl),
        ))
    }

    #[cfg_attr(not(feature = "server"), expect(unused_variables))]
    fn of(source: Source, digest: u128, author: Author, wgsl: Option<&str>) -> Self {
        Self(Arc::new(Inner {
            author,
            #[cfg(feature = "server")]
            remote: Default::default(),
            #[cfg(feature = "server")]
            wgsl: wgsl.map(Into::into),
            digest,
            source,
            looped: OnceLock::new(),
            programs: Memo::with_capacity(MAX_PROGRAMS),
        }))
    }

    /// Its compute entry points.
    pub fn entry_points(&self) -> Vec<EntryPoint> {
        self.source()
            .entry_points()
            .map(|(name, reads_steps)| EntryPoint { name: name.into(), reads_steps })
            .collect()
    }

    pub(super) fn digest(&self) -> u128 {
        self.0.digest
    }

    #[cfg(feature = "server")]
    /// The name and the WGSL that a server is sent.
    pub(super) fn for_a_server(&self) -> Result<(String, String)> {
        match (&self.source().name, &self.0.wgsl) {
            (name, Some(wgsl)) => Ok((name.clone(), wgsl.clone())),
            (name, None) => Ok((format!("{name} (as composed)"), self.source().to_wgsl()?)),
        }
    }

    #[cfg(feature = "server")]
    pub(super) fn on_servers(&self) -> &crate::plan::Cached {
        &self.0.remote
    }

    pub(super) fn source(&self) -> &Source {
        &self.0.source
    }

    pub(super) fn no_such_buffer(&self, name: &str) -> Error {
        let handles = self.source().handles.iter().map(|handle| &handle.name);
        let names = list(self.source().variables.iter().map(|variable| &variable.name).chain(handles));
        Error::input(format!("it declares no variable `{name}`; its variables are {names}"))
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
                    .with_hint("to run a `body` function, use `loops`"));
            }
            (None, [only]) => return Ok(only),
            (None, _) => "choose an entry point, with `entry` or `--entry`".into(),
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
        resources: Resources,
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
        let variant =
            (context.engine, actual.to_owned(), (guard, loops), out_of_bounds, bits, resources.clone());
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
                resources,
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
