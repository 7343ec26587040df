//! Turns the report of a DX12 shader compiler into one error about the user's WGSL.
//!
//! FXC and DXC give lines of HLSL that wgpu wrote and did not keep. So the module is written again as wgpu writes it,
//! with a marker on a line of its own before each statement. Without the markers, the lines are the same.

use naga::back::hlsl;
use naga::valid::{Capabilities, ValidationFlags, Validator};
use naga::{
    AddressSpace, Arena, Block, Expression, GlobalVariable, Handle, Literal, Module, Scalar, Span, Statement,
    Type, TypeInner,
};

use super::Program;
use super::statements::{functions, inner_blocks};
use crate::{Error, ErrorKind};

/// Stores to this variable are the markers. Each stores where a statement starts in the WGSL, or 0 in code that the rewrite added.
const MARKER: &str = "gpuslice_source_offset";

/// FXC's codes for a barrier in control flow that it cannot prove uniform.
const BARRIER_CODES: [&str; 2] = ["X3663", "X4026"];

/// The HLSL that wgpu gives the compiler, but for the numbers of its registers.
pub(crate) fn to_hlsl(
    program: &Program,
    module: &Module,
    shader_model: hlsl::ShaderModel,
    is_checked: bool,
) -> Option<String> {
    let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(module).ok()?;
    let bindings = module.global_variables.iter().filter_map(|(_, global)| global.binding);
    let target = |register| hlsl::BindTarget { register, ..Default::default() };
    let options = hlsl::Options {
        shader_model,
        binding_map: bindings.zip((1..).step_by(1024).map(target)).collect(),
        sampler_buffer_binding_map: (0..8)
            .map(|group| {
                (hlsl::SamplerIndexBufferKey { group }, hlsl::BindTarget { space: 3, ..target(group) })
            })
            .collect(),
        sampler_heap_target: hlsl::SamplerHeapBindTargets {
            standard_samplers: hlsl::BindTarget { space: 1, ..target(0) },
            comparison_samplers: hlsl::BindTarget { space: 2, ..target(0) },
        },
        special_constants_binding: Some(target(0)),
        fake_missing_bindings: false,
        restrict_indexing: is_checked,
        zero_initialize_workgroup_memory: program.needs_zeroing,
        force_loop_bounding: program.needs_loop_bounding,
        ..Default::default()
    };
    let (mut text, pipeline) = (String::new(), hlsl::PipelineOptions::default());
    hlsl::Writer::new(&mut text, &options, &pipeline).write(module, &info, None).ok()?;
    Some(text)
}

/// `None` if the report has no error from either compiler.
pub(crate) fn explain_hlsl_error(program: &Program, report: &str) -> Option<Error> {
    let (compiler, hlsl_line, cause) = report.lines().find_map(first_error)?;
    let text = &program.text;
    let mut message =
        format!("{compiler}, the DX12 shader compiler, refused kernel {}: {cause}", program.name);
    match hlsl_line
        .and_then(|line| statement_at(program, line))
        .map(|span| text.place(span))
        .filter(|place| place.line() > 0)
    {
        Some(place) => {
            let (line, (before, after)) = (place.line(), place.around());
            message = format!("{}:{line}: {message}\n {line} | {before}{}", place.file, after.trim_end());
        }
        None => message = format!("{}: {message}", text.file),
    }
    let error = Error::new(ErrorKind::Kernel, message);
    Some(if BARRIER_CODES.iter().any(|code| cause.starts_with(code)) {
        error.with_hint(
            "every invocation of a workgroup must reach a barrier, so no condition or `return` before it may depend \
             on the invocation's id or on what it reads from a `read_write` buffer or workgroup memory",
        )
    } else if compiler == "FXC" {
        error.with_hint("DXC accepts more than FXC; wgpu uses it if dxcompiler.dll is beside the program")
    } else {
        error
    })
}

/// FXC writes `name(line,columns): error X1234: cause`, and DXC `name:line:column: error: cause`.
fn first_error(line: &str) -> Option<(&'static str, Option<usize>, &str)> {
    if let Some(at) = line.find("error X") {
        let place = line[..at].rsplit('(').next().and_then(|place| place.split(',').next()?.parse().ok());
        return Some(("FXC", place, line[at + "error ".len()..].trim()));
    }
    let (place, cause) = line.rsplit_once("DXC compile error: ")?.1.split_once("error: ")?;
    Some(("DXC", place.rsplit(':').nth(2).and_then(|line| line.parse().ok()), cause.trim()))
}

/// The start of the WGSL statement that a line of the HLSL comes from.
fn statement_at(program: &Program, hlsl_line: usize) -> Option<Span> {
    let mut module = program.module.clone();
    let ty = module.types.insert(Type { name: None, inner: TypeInner::Scalar(Scalar::U32) }, Span::UNDEFINED);
    let marker = GlobalVariable {
        name: Some(MARKER.into()),
        space: AddressSpace::Private,
        binding: None,
        ty,
        init: None,
        memory_decorations: naga::MemoryDecorations::empty(),
    };
    let marker = module.global_variables.append(marker, Span::UNDEFINED);
    for function in functions(&mut module) {
        let pointer = function.expressions.append(Expression::GlobalVariable(marker), Span::UNDEFINED);
        mark(&mut function.body, &mut function.expressions, pointer);
    }

    let (mut current, mut left) = (0, hlsl_line);
    for line in to_hlsl(program, &module, hlsl::ShaderModel::V6_2, program.has_bounds_checks())?.lines() {
        match line.split_once(MARKER) {
            Some((_, value)) => {
                current = value.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap_or(0)
            }
            None if left == 1 => return (current > 0).then(|| Span::new(current, current + 1)),
            // A function ends here.
            None if line == "}" => (current, left) = (0, left.checked_sub(1)?),
            None => left = left.checked_sub(1)?,
        }
    }
    None
}

fn mark(block: &mut Block, expressions: &mut Arena<Expression>, pointer: Handle<Expression>) {
    for (mut statement, span) in std::mem::take(block).span_into_iter() {
        inner_blocks(&mut statement).into_iter().for_each(|inner| mark(inner, expressions, pointer));
        let start = span.to_range().map_or(0, |range| range.start);
        let value = expressions.append(Expression::Literal(Literal::U32(start as u32)), Span::UNDEFINED);
        block.push(Statement::Store { pointer, value }, Span::UNDEFINED);
        block.push(statement, span);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::{Options, Source};
    use crate::{Backend, DeviceInfo, DeviceKind};

    #[test]
    fn the_first_error_of_either_compiler_is_shown_at_its_line_of_the_wgsl() {
        let wgsl = "@group(0) @binding(0) var<storage, read_write> x: array<u32>;
@compute @workgroup_size(8) fn main(@builtin(local_invocation_index) index: u32) {
    if index < 4u {
        storageBarrier();
    }
    x[index] = 1u;
}";
        let device = DeviceInfo { backend: Backend::Dx12, ..DeviceInfo::baseline(DeviceKind::Discrete) };
        let options = Options { name: "main".into(), entry: "main".into(), ..Options::default() };
        let program = Program::build(&Source::parse("k.wgsl", wgsl).unwrap(), &options, &device).unwrap();
        let hlsl = to_hlsl(&program, &program.module, hlsl::ShaderModel::V5_1, true).unwrap();
        let at = 1 + hlsl.lines().position(|line| line.contains("DeviceMemoryBarrier")).unwrap();
        for (report, expected) in [
            (
                format!(
                    "FXC D3DCompile error (0x80004005): main(3,1): warning X3556: slow\nC:\\main({at},9-42): error X3663: varying\nmain(1,1): error X4026: more"
                ),
                "k.wgsl:4: FXC, the DX12 shader compiler, refused kernel main: X3663: varying\n 4 |         storageBarrier();",
            ),
            (
                format!("Internal error: DXC compile error: main:{at}:9: error: no\nmain:1:1: error: more"),
                "k.wgsl:4: DXC, the DX12 shader compiler, refused kernel main: no\n 4 |         storageBarrier();",
            ),
            (
                "FXC D3DCompile error (0x80004005): error X4505: too many registers".into(),
                "k.wgsl: FXC, the DX12 shader compiler, refused kernel main: X4505: too many registers",
            ),
        ] {
            assert_eq!(explain_hlsl_error(&program, &report).unwrap().message(), expected);
        }
        assert!(explain_hlsl_error(&program, "the driver gave up").is_none());
    }
}
