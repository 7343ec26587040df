//! WGSL text, parsed and validated, with errors that quote it.

use std::sync::Arc;
use std::thread;

use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{Module, Scalar, ShaderStage, TypeInner, VectorSize};

use super::reflect::{Variable, variables};
use super::screen::screen;
use super::text::Text;
use crate::util::{hash, no_thread, thread_named};
use crate::{Error, ErrorKind, Result};

const LOOPS: &str = include_str!("../../shaders/common/loops.wgsl");

/// naga recurses over expressions and blocks. Only the pages that it touches are ever committed.
const STACK_BYTES: usize = 256 << 20;

/// The variable through which a kernel learns its range of steps.
pub(super) const STEPS: &str = "steps";

/// A thread with a stack deep enough for naga and for a driver's compiler.
pub(crate) fn compiler_thread() -> thread::Builder {
    thread_named("compiler").stack_size(STACK_BYTES)
}

pub(super) fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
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
    /// Whether it reads `steps` without declaring it.
    pub(super) has_steps: bool,
    /// Every buffer that it declares.
    pub variables: Vec<Variable>,
}

impl Source {
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        Self::parse_screened(name, screen(name, text)?, false)
    }

    fn parse_screened(name: &str, mut text: String, mut has_steps: bool) -> Result<Self> {
        on_large_stack(|| {
            let mut parsed = naga::front::wgsl::parse_str(&text);
            let lacks_steps = |error: &naga::front::wgsl::ParseError| {
                error.message().starts_with("no definition in scope")
                    && error.message().contains(&format!("`{STEPS}`"))
            };
            if parsed.as_ref().is_err_and(lacks_steps) {
                let range = unused_name(&text);
                text +=
                    &format!("\nstruct {range} {{ begin: u32, end: u32 }} var<private> {STEPS}: {range};\n");
                (parsed, has_steps) = (naga::front::wgsl::parse_str(&text), true);
            }
            let module = parsed.map_err(|error| quoted(&error.emit_to_string_with_path(&text, name)))?;
            let text = Arc::new(Text { file: name.into(), wgsl: text });
            let info = validate(&module, Capabilities::all(), &text)?;
            Ok(Self { name: name.into(), text, variables: variables(&module), module, info, has_steps })
        })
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
        let name = unused_name(&self.text.wgsl);
        let entry = LOOPS
            .replace("HIDDEN", &name)
            .replace("BINDING", &free_bindings::<1>(&self.module)[0].to_string());
        Ok((Self::parse_screened(&self.name, format!("{}\n{entry}", self.text.wgsl), self.has_steps)?, name))
    }

    /// The compute entry points, and whether each reads `steps`.
    pub fn entry_points(&self) -> impl Iterator<Item = (&str, bool)> {
        let mut globals = self.module.global_variables.iter();
        let steps = globals.find(|(_, global)| self.has_steps && global.name.as_deref() == Some(STEPS));
        let entries = self
            .module
            .entry_points
            .iter()
            .enumerate()
            .filter(|(_, entry)| entry.stage == ShaderStage::Compute);
        entries.map(move |(at, entry)| {
            (
                entry.name.as_str(),
                steps.is_some_and(|(global, _)| !self.info.get_entry_point(at)[global].is_empty()),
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

/// The lowest binding numbers in group 0 that a module does not use.
pub(super) fn free_bindings<const N: usize>(module: &Module) -> [u32; N] {
    let taken = |binding| {
        let at = Some(naga::ResourceBinding { group: 0, binding });
        module.global_variables.iter().any(|(_, global)| global.binding == at)
    };
    let mut free = (0..).filter(|&binding| !taken(binding));
    [(); N].map(|()| free.next().unwrap_or_default())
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
