//! WGSL text, parsed and validated, with errors that quote it.

use std::thread;

use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};

use crate::util::{no_thread, thread_named};
use crate::{Error, ErrorKind, Result};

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

/// A valid WGSL module.
pub(crate) struct Source {
    /// The file's name, for messages.
    pub name: String,
    text: String,
    pub(super) module: naga::Module,
    pub(super) info: ModuleInfo,
    /// Whether it reads `steps` without declaring it.
    pub has_steps: bool,
}

impl Source {
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        on_large_stack(|| {
            let mut text = text.to_owned();
            let mut parsed = naga::front::wgsl::parse_str(&text);
            let has_steps = parsed.as_ref().is_err_and(|error| {
                error.message().starts_with("no definition in scope")
                    && error.message().contains(&format!("`{STEPS}`"))
            });
            if has_steps {
                // Declarations may come in any order, and adding at the end keeps every line number.
                let range = unused_name(&text);
                text +=
                    &format!("\nstruct {range} {{ begin: u32, end: u32 }} var<private> {STEPS}: {range};\n");
                parsed = naga::front::wgsl::parse_str(&text);
            }
            let module = parsed.map_err(|error| quoted(&error.emit_to_string_with_path(&text, name)))?;
            let info = validate(&module, Capabilities::all(), &text, name)?;
            Ok(Self { name: name.into(), text, module, info, has_steps })
        })
    }

    /// Validates a module made from this one against what a device can do.
    pub(super) fn validate(&self, module: &naga::Module, capabilities: Capabilities) -> Result<ModuleInfo> {
        validate(module, capabilities, &self.text, &self.name)
    }
}

fn validate(module: &naga::Module, capabilities: Capabilities, text: &str, name: &str) -> Result<ModuleInfo> {
    Validator::new(ValidationFlags::all(), capabilities)
        .validate(module)
        .map_err(|error| quoted(&error.emit_to_string_with_path(text, name)))
}

fn quoted(diagnostic: &str) -> Error {
    Error::new(ErrorKind::Kernel, diagnostic.trim().trim_start_matches("error: "))
}

/// An identifier that appears nowhere in `text`, not even as the start of another.
fn unused_name(text: &str) -> String {
    let mut name = format!("gpuslice_{:x}", crate::util::hash(text));
    while text.contains(&name) {
        name.push('x');
    }
    name
}
