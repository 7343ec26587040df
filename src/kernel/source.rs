//! WGSL text, parsed and validated, with errors that quote it.

use std::sync::Arc;
use std::thread;

use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{Module, Scalar, ShaderStage, TypeInner, VectorSize};

use super::handles::{HandleVariable, handles};
use super::names::demangle;
use super::reflect::{Variable, free_bindings, variables};
use super::screen::screen;
use super::text::Text;
use crate::util::{hash, no_thread, thread_named};
use crate::{Error, ErrorKind, Result};

const LOOPS: &str = include_str!("../../shaders/common/loops.wgsl");

/// naga recurses over expressions and blocks. Only the pages that it touches are ever committed.
const STACK_BYTES: usize = 256 << 20;

/// The variable through which a kernel learns its range of steps.
pub(super) const STEPS: &str = "steps";
/// The variable through which it learns the round of its chain's `repeat`.
pub(super) const ROUND_INDEX: &str = "round_index";

/// A thread with a stack deep enough for naga and for a driver's compiler.
pub(crate) fn compiler_thread() -> thread::Builder {
    thread_named("compiler").stack_size(STACK_BYTES)
}

pub(crate) fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let thread = compiler_thread().spawn_scoped(scope, work).map_err(no_thread)?;
        thread.join().unwrap_or_else(|_| Err(Error::internal("the shader compiler panicked")))
    })
}

/// A valid WGSL module. What we add to the text goes at its end, which keeps every line number, as
/// declarations may come in any order.
pub(crate) struct Source {
    /// The file's name, for messages.
    pub name: String,
    pub(super) text: Arc<Text>,
    pub(super) module: Module,
    pub(super) info: ModuleInfo,
    /// Those of the two variables above that have been declared for it.
    declared: Vec<&'static str>,
    /// Every buffer that it declares.
    pub variables: Vec<Variable>,
    /// Every texture and sampler.
    pub handles: Vec<HandleVariable>,
    /// Whether its text is all of it, which is not so if it was given as a module.
    is_parsed: bool,
}

impl Source {
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        Self::parse_text(Text { file: name.into(), wgsl: text.into(), map: None })
    }

    /// For our own text, which needs no screening and must not `enable subgroups`. It gets `steps` whether it reads that or not, as
    /// finding out would take a second parse.
    pub fn parse_built_in(name: &str, mut wgsl: String) -> Result<Self> {
        declare(STEPS, &mut wgsl);
        Self::parse_screened(Text { file: name.into(), wgsl, map: None }, vec![STEPS])
    }

    pub fn parse_text(text: Text) -> Result<Self> {
        Self::parse_screened(Text { wgsl: screen(&text.file, &text.wgsl)?, ..text }, Vec::new())
    }

    fn parse_screened(mut text: Text, mut declared: Vec<&'static str>) -> Result<Self> {
        on_large_stack(|| {
            let mut parsed = naga::front::wgsl::parse_str(&text.wgsl);
            let lacked = |error: &naga::front::wgsl::ParseError| {
                let message = error.message();
                let is_lacked = |name: &&str| {
                    message.starts_with("no definition in scope") && message.contains(&format!("`{name}`"))
                };
                [STEPS, ROUND_INDEX].into_iter().find(is_lacked)
            };
            while let Some(name) =
                parsed.as_ref().err().and_then(lacked).filter(|name| !declared.contains(name))
            {
                declare(name, &mut text.wgsl);
                declared.push(name);
                parsed = naga::front::wgsl::parse_str(&text.wgsl);
            }
            let module = parsed.map_err(|error| match text.map {
                None => quoted(&error.emit_to_string_with_path(&text.wgsl, &text.file)),
                Some(_) => text.error(
                    ErrorKind::Kernel,
                    error.labels().next().unwrap_or_default().0,
                    error.message(),
                ),
            })?;
            Ok(Self { declared, is_parsed: true, ..Self::new(module, text)? })
        })
    }

    /// `text` is what the module's spans point into.
    #[cfg(any(feature = "wgpu30", feature = "naga-oil"))]
    pub fn from_module(module: Module, text: Text) -> Result<Self> {
        on_large_stack(|| Self::new(module, text))
    }

    fn new(mut module: Module, text: Text) -> Result<Self> {
        module.entry_points.retain(|entry| entry.stage == ShaderStage::Compute);
        let info = validate(&module, Capabilities::all(), &text)?;
        demangle(&mut module);
        let (name, variables, handles) = (text.file.clone(), variables(&module), handles(&module));
        Ok(Self {
            name,
            text: Arc::new(text),
            variables,
            handles,
            module,
            info,
            declared: Vec::new(),
            is_parsed: false,
        })
    }

    /// WGSL for a server, unless the text that was parsed will do.
    #[cfg(feature = "server")]
    pub fn to_wgsl(&self) -> Result<String> {
        let unwritable =
            |cause| self.error(format!("the module cannot be sent to a server as WGSL: {cause}"));
        on_large_stack(|| super::names::to_wgsl(&self.module, &self.info).map_err(unwritable))
    }

    /// The name of each variable that is bound, with its group and its binding.
    pub fn slots(&self) -> impl Iterator<Item = (&str, u32, u32)> {
        let buffers = self
            .variables
            .iter()
            .filter(|own| !own.is_immediate)
            .map(|own| (&*own.name, own.group, own.binding));
        buffers.chain(self.handles.iter().map(|own| (&*own.name, own.group, own.binding)))
    }

    /// Whether a user means a variable by a name: its own, or its `GROUP:BINDING`.
    pub fn is_called(&self, variable: &str, name: &str) -> bool {
        let slot = name
            .split_once(':')
            .and_then(|(group, binding)| Some((variable, group.parse().ok()?, binding.parse().ok()?)));
        variable == name || slot.is_some_and(|slot| self.slots().any(|own| own == slot))
    }

    /// The same with an entry point that calls `body` for each turn of a loop nest. Also returns the name
    /// of that entry point, whose uniform has the same name with `_nest` after it.
    pub fn with_loops(&self) -> Result<(Self, String)> {
        let vec4u = TypeInner::Vector { size: VectorSize::Quad, scalar: Scalar::U32 };
        let fits = |body: &naga::Function| {
            let types = body.arguments.iter().map(|argument| &self.module.types[argument.ty].inner);
            body.name.as_deref() == Some("body") && body.result.is_none() && types.eq([&vec4u, &vec4u])
        };
        if !self.module.functions.iter().any(|(_, function)| fits(function)) {
            return Err(self.error("a loop nest needs `fn body(index: vec4u, count: vec4u)`"));
        }
        if !self.is_parsed {
            return Err(self.error("a loop nest needs WGSL or WESL, and this kernel is a naga module"));
        }
        let name = unused_name(&self.text.wgsl);
        let entry = LOOPS
            .replace("HIDDEN", &name)
            .replace("BINDING", &free_bindings::<1>(&self.module)[0].to_string());
        let text = Text { wgsl: format!("{}\n{entry}", self.text.wgsl), ..Text::clone(&self.text) };
        Ok((Self::parse_screened(text, self.declared.clone())?, name))
    }

    /// A variable that has been declared for the kernel, in a module that was made from this one.
    pub(super) fn declared_variable(
        &self,
        module: &Module,
        name: &str,
    ) -> Option<naga::Handle<naga::GlobalVariable>> {
        module
            .global_variables
            .fetch_if(|own| self.declared.contains(&name) && own.name.as_deref() == Some(name))
    }

    /// The compute entry points, and whether each reads `steps`.
    pub fn entry_points(&self) -> impl Iterator<Item = (&str, bool)> {
        let steps = self.declared_variable(&self.module, STEPS);
        self.module.entry_points.iter().enumerate().map(move |(at, entry)| {
            (
                entry.name.as_str(),
                steps.is_some_and(|global| !self.info.get_entry_point(at)[global].is_empty()),
            )
        })
    }

    /// The `override` constants: each one's name, the key by which naga takes it, and its type.
    pub fn overrides(&self) -> impl Iterator<Item = (&str, String, Scalar)> {
        self.module.overrides.iter().filter_map(|(_, constant)| {
            let name = constant.name.as_deref()?;
            let key = constant.id.map_or(name.into(), |id| id.to_string());
            Some((name, key, self.module.types[constant.ty].inner.scalar()?))
        })
    }

    /// Validates a module made from this one against what a device can do.
    pub(super) fn validate(&self, module: &Module, capabilities: Capabilities) -> Result<ModuleInfo> {
        validate(module, capabilities, &self.text)
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Kernel, message).about(&self.name)
    }
}

fn declare(name: &str, wgsl: &mut String) {
    let range = unused_name(wgsl);
    *wgsl += &match name {
        STEPS => format!("\nstruct {range} {{ begin: u32, end: u32 }} var<private> {name}: {range};\n"),
        _ => format!("\nvar<private> {name}: u32;\n"),
    };
}

fn validate(module: &Module, capabilities: Capabilities, text: &Text) -> Result<ModuleInfo> {
    Validator::new(ValidationFlags::all(), capabilities)
        .validate(module)
        .map_err(|error| super::diagnostics::invalid(text, &error))
}

fn quoted(diagnostic: &str) -> Error {
    Error::new(ErrorKind::Kernel, diagnostic.trim().trim_start_matches("error: "))
}

/// An identifier that appears nowhere in `text`, not even as the start of another.
fn unused_name(text: &str) -> String {
    let mut name = format!("gpuslice_{:x}", hash(text));
    while text.contains(&name) {
        name.push('x');
    }
    name
}
