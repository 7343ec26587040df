//! `gpuslice run`

use std::path::PathBuf;

use gpuslice::{Binding, Chain, Kernel, OutOfBounds, SamplerDescriptor, Stage, TextureFormat, Value};

use crate::failure::{Failure, Outcome};
use crate::files::{Files, TextOptions};
use crate::picture::PictureOptions;
use crate::session::{Amount, Common, Session};
use crate::shader::ShaderOptions;
use crate::textures::{TextureRequest, sampler};
use crate::variables::Request;

/// An alias, so that clap takes the whole list from one argument.
type Sides = Vec<usize>;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Policy {
    /// Fail, and say where
    Error,
    /// Drop a write, and read zero
    Ignore,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// A compute shader, in WGSL or WESL
    kernel: PathBuf,
    /// The grid, in workgroups
    #[arg(long, value_name = "X[,Y[,Z]]", value_parser = sides, group = "grid")]
    workgroups: Option<Sides>,
    /// The grid, in invocations; those past it do not run
    #[arg(long, value_name = "X[,Y[,Z]]", value_parser = sides, group = "grid")]
    count: Option<Sides>,
    /// One to four loops, the outermost first, around `fn body(index: vec4u, count: vec4u)`
    #[arg(long, value_name = "N[,N...]", value_parser = sides, group = "grid")]
    loops: Option<Sides>,
    /// An entry point, over its own workgroups if it names them; several run in order
    #[arg(long, value_name = "NAME[:X[,Y[,Z]]]", value_parser = entry, conflicts_with = "loops")]
    entry: Vec<(String, Option<Sides>)>,
    /// Cut an inner loop too: the kernel reads its part of 0..N from `steps.begin` and `steps.end`
    #[arg(long, value_name = "N")]
    steps: Option<usize>,
    /// The most steps in one dispatch [default: 64 on lavapipe, otherwise no limit]
    #[arg(long, value_name = "N", requires = "steps")]
    max_steps: Option<usize>,
    /// Run all the entry points N times over
    #[arg(long, value_name = "N", default_value_t = 1)]
    repeat: u64,
    /// Start workgroups in plain order, as a look-back scan needs
    #[arg(long)]
    in_order: bool,
    /// What to do about an index outside its array
    #[arg(long, value_name = "POLICY", default_value = "error")]
    out_of_bounds: Policy,
    /// Fill a buffer or a texture from a file; VAR is its name, or GROUP:BINDING
    #[arg(long = "in", value_name = "VAR=FILE", value_parser = |text: &str| pair(text, path))]
    inputs: Vec<(String, PathBuf)>,
    /// Write a variable to a file, or with - to standard output; .png makes a picture
    #[arg(long = "out", value_name = "VAR=FILE", value_parser = |text: &str| pair(text, path))]
    outputs: Vec<(String, PathBuf)>,
    /// A buffer's shape in scalars, or a texture's height,width; without --in a writable one starts as zeros
    #[arg(long = "shape", value_name = "VAR=N[,N...]", value_parser = |text: &str| pair(text, sides))]
    shapes: Vec<(String, Sides)>,
    /// Set an override (n=5) or a field of a uniform or an immediate (params.n=5, params.size=640,480)
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = |text: &str| pair(text, parsed::<Value>))]
    settings: Vec<(String, Value)>,
    /// Give a sampler its filter, its address mode, and if it compares, its function, such as less-equal
    #[arg(long = "sampler", value_name = "VAR=nearest|linear[,clamp|repeat|mirror]", value_parser = |text: &str| pair(text, sampler))]
    samplers: Vec<(String, SamplerDescriptor)>,
    /// A sampled texture's format, such as rgba8unorm-srgb [default: that of its file]
    #[arg(long = "format", value_name = "VAR=FORMAT", value_parser = |text: &str| pair(text, parsed::<TextureFormat>))]
    formats: Vec<(String, TextureFormat)>,
    /// Give a variable the same buffer or texture as another
    #[arg(long = "bind", value_name = "VAR=OTHER", value_parser = |text: &str| pair(text, |other| Ok(other.to_owned())))]
    aliases: Vec<(String, String)>,
    #[command(flatten)]
    shader: ShaderOptions,
    #[command(flatten)]
    text: TextOptions,
    #[command(flatten)]
    pictures: PictureOptions,
    #[command(flatten)]
    pub common: Common,
}

impl Arguments {
    pub fn files(&self) -> Files {
        let paths =
            |named: &[(String, PathBuf)]| named.iter().map(|(_, path)| path.clone()).collect::<Vec<_>>();
        let inputs = [paths(&self.inputs), vec![self.kernel.clone()]].concat();
        Files { inputs, outputs: paths(&self.outputs), in_place: true }
    }
}

fn sides(text: &str) -> Result<Sides, String> {
    text.split(',').map(|side| side.trim().parse().map_err(|_| format!("{side:?} is not a count"))).collect()
}

fn path(text: &str) -> Result<PathBuf, String> {
    if text.is_empty() { Err("the file name is missing".into()) } else { Ok(text.into()) }
}

fn parsed<T: std::str::FromStr<Err = gpuslice::Error>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: gpuslice::Error| error.to_string())
}

fn entry(text: &str) -> Result<(String, Option<Sides>), String> {
    text.split_once(':').map_or(Ok((text.into(), None)), |(name, grid)| Ok((name.into(), Some(sides(grid)?))))
}

fn pair<T>(text: &str, parse: fn(&str) -> Result<T, String>) -> Result<(String, T), String> {
    let (name, rest) = text.split_once('=').ok_or("it needs a name, `=`, and a value")?;
    Ok((name.trim().into(), parse(rest)?))
}

fn slot(binding: &Binding) -> String {
    format!("{}:{}", binding.group, binding.binding)
}

/// The name of the variable that a `GROUP:BINDING` means, if it means only one. Any other name stays as it is.
fn by_name<'n>(given: &'n str, used: &'n [Binding]) -> &'n str {
    let mut names = used.iter().filter(|own| slot(own) == given).map(|own| own.name.as_str());
    names.next().filter(|first| names.all(|other| other == *first)).unwrap_or(given)
}

pub fn run(arguments: &Arguments, session: &Session) -> Outcome {
    let kernel = arguments.shader.load(&arguments.kernel)?;
    let used = arguments.used(&kernel);
    let (stages, requests) = (arguments.stages(&kernel, &used)?, arguments.requests(&kernel, &used)?);
    let mut chain = session.engine()?.chain().repeat(arguments.repeat, stages);
    for (name, value) in &arguments.settings {
        chain = chain.set(name, value.clone());
    }
    chain = arguments.samplers.iter().fold(chain, |chain, (name, sampler)| chain.sampler(name, *sampler));
    let (mut savers, mut are_finite) = (Vec::new(), true);
    for request in requests {
        let saver;
        (chain, saver) = match request.declaration.texture {
            Some(ty) => TextureRequest { request, ty }.add_to(chain, &mut are_finite)?,
            None => request.add_to(chain, &mut are_finite)?,
        };
        savers.extend(saver);
    }
    let job = session.checkpoint().into_iter().fold(chain, Chain::checkpoint).spawn()?;
    if savers.is_empty() {
        log::warn!("there is no --out, so nothing will be written");
    }
    let amount = arguments.amount();
    let (mut outputs, report) = session.watch(job, Some(amount), |_, _| ())?;
    let non_finite = savers.into_iter().map(|save| save(&mut outputs, session)).sum::<Outcome<usize>>()?;
    session.note_non_finite(if are_finite { non_finite } else { 0 });
    session.summarise(&arguments.kernel.display().to_string(), &report, amount);
    Ok(())
}

impl Arguments {
    /// The bindings of the entry points that run. What is wrong with one is told when it runs.
    fn used(&self, kernel: &Kernel) -> Vec<Binding> {
        let entries = self
            .entry
            .iter()
            .map(|(name, _)| Some(name.as_str()))
            .chain(self.entry.is_empty().then_some(None));
        entries.filter_map(|entry| kernel.check(entry).ok()).flat_map(|needs| needs.bindings).collect()
    }

    fn stages(&self, kernel: &Kernel, used: &[Binding]) -> Outcome<Vec<Stage>> {
        let entry_points = kernel.entry_points();
        let reads_steps =
            |name: &str| entry_points.iter().any(|entry| entry.name == name && entry.reads_steps);
        // Of several entry points, only some may have steps. If none has, the library says so.
        let some_read_steps = self.entry.iter().any(|(name, _)| reads_steps(name));
        let stage = |name: Option<&str>, own_grid: Option<&Sides>| {
            let mut stage = match (own_grid.or(self.workgroups.as_ref()), &self.count, &self.loops) {
                (Some(grid), ..) => kernel.workgroups(grid),
                (_, Some(count), _) => kernel.count(count),
                (.., Some(loops)) => kernel.loops(loops),
                _ => {
                    return Err(Failure::input("there is no grid")
                        .with_hint(Some("give --workgroups, --count or --loops")));
                }
            };
            stage = name.into_iter().fold(stage, Stage::entry).out_of_bounds(match self.out_of_bounds {
                Policy::Error => OutOfBounds::Error,
                Policy::Ignore => OutOfBounds::Ignore,
            });
            stage = self
                .aliases
                .iter()
                .fold(stage, |stage, (variable, other)| stage.bind(variable, by_name(other, used)));
            if !some_read_steps || name.is_some_and(reads_steps) {
                stage = self.steps.into_iter().fold(stage, Stage::steps);
                stage = self.max_steps.into_iter().fold(stage, Stage::max_steps);
            }
            Ok(if self.in_order { stage.in_order() } else { stage })
        };
        match &self.entry[..] {
            [] => Ok(vec![stage(None, None)?]),
            entries => entries.iter().map(|(name, grid)| stage(Some(name), grid.as_ref())).collect(),
        }
    }

    fn requests(&self, kernel: &Kernel, used: &[Binding]) -> Outcome<Vec<Request>> {
        fn only<T: Clone>(
            flag: &str,
            given: &[(String, T)],
            (name, used): (&str, &[Binding]),
        ) -> Outcome<Option<T>> {
            let mut values =
                given.iter().filter(|(own, _)| by_name(own, used) == name).map(|(_, value)| value.clone());
            match (values.next(), values.next()) {
                (first, None) => Ok(first),
                _ => Err(Failure::input(format!("{flag} names `{name}` twice"))),
            }
        }
        let given = self
            .inputs
            .iter()
            .chain(&self.outputs)
            .map(|(name, _)| name)
            .chain(self.shapes.iter().map(|(name, _)| name));
        let mut names: Vec<_> =
            given.chain(self.formats.iter().map(|(name, _)| name)).map(|name| by_name(name, used)).collect();
        let bound: Vec<_> = self
            .aliases
            .iter()
            .map(|(name, _)| name)
            .chain(self.samplers.iter().map(|(name, _)| name))
            .map(|name| by_name(name, used))
            .collect();
        if let Some(name) = names.iter().find(|name| bound.contains(name)) {
            return Err(Failure::input(format!(
                "`{name}` has a --bind or a --sampler, so it takes no other option"
            )));
        }
        for binding in used {
            let (name, own) = (binding.name.as_str(), kernel.declaration(&binding.name)?);
            let is_meant =
                |other: &&str| [name, &slot(binding)].contains(&other.split('[').next().unwrap_or_default());
            if names.iter().chain(&bound).any(is_meant) {
                continue;
            }
            if own.is_sampler {
                return Err(Failure::input(format!("the sampler `{name}` is not given"))
                    .with_hint(Some(format!("add --sampler {name}=linear or --sampler {name}=nearest"))));
            }
            // A writable variable of fixed size needs no option. A texture gets the error that says which it needs.
            names
                .extend((own.writable && own.fixed_bytes.is_some() || own.texture.is_some()).then_some(name));
        }
        let mut requests: Vec<Request> = Vec::new();
        for name in names {
            if requests.iter().any(|request| request.name == name) {
                continue;
            }
            // A variable that is written says most about what they share, such as a texture's format.
            let aliases = self.aliases.iter().filter(|(_, other)| by_name(other, used) == name);
            let writer = aliases
                .filter_map(|(own, _)| kernel.declaration(by_name(own, used)).ok())
                .find(|own| own.writable);
            let own = kernel.declaration(name)?;
            let (declaration, output) = (
                writer.filter(|_| !own.writable).unwrap_or(own),
                only("--out", &self.outputs, (name, used))?,
            );
            let format = only("--format", &self.formats, (name, used))?;
            if declaration.is_sampler || format.is_some() && declaration.texture.is_none() {
                let (what, options) = if declaration.is_sampler {
                    ("sampler", "only --sampler")
                } else {
                    ("buffer", "no --format")
                };
                return Err(Failure::input(format!("`{name}` is a {what}, which takes {options}")));
            }
            if output.is_some() && !declaration.writable {
                return Err(Failure::input(format!("--out names `{name}`, which the kernel can only read")));
            }
            let (input, shape) =
                (only("--in", &self.inputs, (name, used))?, only("--shape", &self.shapes, (name, used))?);
            if input.is_none() && !declaration.writable {
                return Err(Failure::input(format!(
                    "the kernel can only read `{name}`, and no --in fills it"
                ))
                .with_hint(Some(format!("add --in {name}=FILE"))));
            }
            let (reader, pictures) = (self.text.reader(), self.pictures);
            requests.push(Request {
                name: name.into(),
                declaration,
                input,
                output,
                shape,
                format,
                reader,
                pictures,
            });
        }
        // Outputs are written in the order in which they were named.
        requests.sort_by_key(|request| {
            self.outputs.iter().position(|(name, _)| by_name(name, used) == request.name)
        });
        Ok(requests)
    }

    /// The job's size, in the unit of its grid.
    fn amount(&self) -> Amount {
        let size = |sides: &Sides| sides.iter().map(|&side| side as f64).product::<f64>();
        let shared =
            self.workgroups.as_ref().or(self.count.as_ref()).or(self.loops.as_ref()).map_or(0.0, size);
        let entries: f64 = self.entry.iter().map(|(_, grid)| grid.as_ref().map_or(shared, size)).sum();
        let unit = match (&self.count, &self.loops) {
            (Some(_), _) => " invocations",
            (_, Some(_)) => " turns",
            _ => " workgroups",
        };
        Amount(if self.entry.is_empty() { shared } else { entries } * self.repeat as f64, unit)
    }
}
