//! Microsoft's two shader compilers accept our kernels, with the flags that wgpu gives them.
//!
//! `dxcompiler.dll` must be on the path. FXC is part of Windows.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use naga::back::hlsl::ShaderModel;
use naga::valid::Capabilities;
use windows::Win32::Graphics::Direct3D::{Dxc, Fxc};
use windows::core::{GUID, HRESULT, Interface, s, w};

use super::programs::{built_in, distinct, one_of_each, users};
use super::{PLAIN, assert_covered, devices};
use crate::kernel::{Program, to_hlsl};
use crate::util::{cores, on_threads};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Compiler {
    Fxc,
    Dxc,
}

fn fxc(hlsl: &str) -> Result<(), String> {
    let (mut code, mut errors) = (None, None);
    // SAFETY: the pointer and the length are those of `hlsl`, and the errors are read while their blob lives.
    unsafe {
        let (source, flags) = (hlsl.as_ptr().cast(), Fxc::D3DCOMPILE_ENABLE_STRICTNESS);
        let [name, entry, target] = [s!("kernel"), s!("gpuslice_main"), s!("cs_5_1")];
        Fxc::D3DCompile(
            source,
            hlsl.len(),
            name,
            None,
            None,
            entry,
            target,
            flags,
            0,
            &mut code,
            Some(&mut errors),
        )
        .map_err(|error| {
            let text = errors
                .as_ref()
                .map(|blob| std::slice::from_raw_parts(blob.GetBufferPointer().cast(), blob.GetBufferSize()));
            let text = String::from_utf8_lossy(text.unwrap_or_default());
            let errors: Vec<_> = text.lines().filter(|line| line.contains("error")).take(3).collect();
            format!("{error}: {}", errors.join("\n"))
        })
    }
}

fn dxc(hlsl: &str) -> Result<(), String> {
    type Create = unsafe extern "system" fn(*const GUID, *const GUID, *mut *mut c_void) -> HRESULT;
    static LIBRARY: LazyLock<libloading::Library> =
        // SAFETY: loading DXC runs nothing but its own set-up.
        LazyLock::new(|| unsafe { libloading::Library::new("dxcompiler.dll") }.expect("dxcompiler.dll"));
    let arguments = [
        w!("-E"),
        w!("gpuslice_main"),
        w!("-T"),
        w!("cs_6_2"),
        w!("-HV"),
        w!("2018"),
        w!("-no-warnings"),
        w!("-enable-16bit-types"),
        Dxc::DXC_ARG_ENABLE_STRICTNESS,
    ];
    let source = Dxc::DxcBuffer { Ptr: hlsl.as_ptr().cast(), Size: hlsl.len(), Encoding: Dxc::DXC_CP_UTF8.0 };
    // SAFETY: `Create` is the documented signature of that function, which returns the interface that it is asked
    // for. The errors are read while their blob lives.
    unsafe {
        let (create, mut made) = (LIBRARY.get::<Create>(b"DxcCreateInstance").unwrap(), std::ptr::null_mut());
        create(&Dxc::CLSID_DxcCompiler, &Dxc::IDxcCompiler3::IID, &mut made).unwrap();
        let compiler = Dxc::IDxcCompiler3::from_raw(made);
        let result: Dxc::IDxcResult = compiler.Compile(&source, Some(&arguments), None).unwrap();
        if result.GetStatus().unwrap().is_ok() {
            return Ok(());
        }
        let errors = result.GetErrorBuffer().unwrap();
        Err(String::from_utf8_lossy(std::slice::from_raw_parts(
            errors.GetBufferPointer().cast(),
            errors.GetBufferSize(),
        ))
        .into())
    }
}

const RETIMED: usize = 6;

/// Compiles the chosen kernels with DXC, and those of devices without subgroups with FXC too.
fn compile(choose: fn(Vec<Arc<Program>>) -> Vec<Arc<Program>>) {
    let mut shaders = Vec::new();
    for device in devices::dx12() {
        let compilers: &[_] = match device.capabilities.contains(Capabilities::SUBGROUP) {
            true => &[(Compiler::Dxc, ShaderModel::V6_2)],
            false => &[(Compiler::Fxc, ShaderModel::V5_1), (Compiler::Dxc, ShaderModel::V6_2)],
        };
        for program in choose(built_in(&device)).into_iter().chain(users(&device)) {
            // A debug build keeps the checks that a release build drops.
            for (&(compiler, model), is_checked) in
                compilers.iter().flat_map(|own| [(own, true), (own, !program.is_trusted)])
            {
                let hlsl = to_hlsl(&program, &program.module, model, is_checked).expect(&program.name);
                shaders.push((compiler, program.name.clone(), hlsl));
            }
        }
    }
    let shaders = distinct(shaders, |(compiler, _, hlsl)| (*compiler, hlsl.clone()));
    let one = |(compiler, name, hlsl): &(Compiler, String, String)| {
        let began = Instant::now();
        let outcome = if *compiler == Compiler::Fxc { fxc(hlsl) } else { dxc(hlsl) };
        let kept = |error| {
            let path = format!("target/refused-{:x}.hlsl", crate::util::hash(hlsl));
            std::fs::write(&path, hlsl)
                .map_or_else(|failure| failure.to_string(), |()| format!("{error}; see {path}"))
        };
        (*compiler, name.clone(), began.elapsed(), outcome.map_err(kept))
    };
    let mut done = on_threads(cores(), (0..shaders.len()).rev(), |at| {
        if at.is_multiple_of(100) {
            println!("Compiling module {} of {}.", at + 1, shaders.len());
        }
        (at, one(&shaders[at]))
    });
    done.sort_by_key(|&(_, (_, _, time, _))| Duration::MAX - time);
    // Compiles that run side by side slow each other down, so the slowest are timed again, one at a time.
    done.iter_mut().take(RETIMED).for_each(|(at, timed)| *timed = one(&shaders[*at]));
    let done: Vec<_> = done.into_iter().map(|(_, timed)| timed).collect();
    for compiler in [Compiler::Fxc, Compiler::Dxc] {
        let own: Vec<_> = done.iter().filter(|(own, ..)| *own == compiler).collect();
        assert_covered(&PLAIN, &own.iter().map(|(_, name, ..)| name.clone()).collect::<Vec<_>>());
        let slowest: Vec<_> =
            own.iter().take(RETIMED).map(|(_, name, time, _)| format!("{name} {time:.1?}")).collect();
        println!("{compiler:?} compiled {} modules. The slowest: {}", own.len(), slowest.join(", "));
    }
    let refusal = |(compiler, name, _, outcome): (_, _, _, Result<_, _>)| {
        Some(format!("{compiler:?} refused {name}: {}", outcome.err()?))
    };
    let refusals: Vec<_> = done.into_iter().filter_map(refusal).collect();
    assert!(refusals.is_empty(), "{}", refusals.join("\n"));
}

#[test]
#[ignore = "needs DXC"]
fn both_compilers_accept_every_shader() {
    compile(one_of_each);
}

#[test]
#[ignore = "needs DXC, and takes many minutes"]
fn both_compilers_accept_every_variant() {
    compile(|all| all);
}

#[test]
#[ignore = "needs DXC"]
fn both_compilers_refuse_a_helper_that_is_defined_twice() {
    let helper = "float zero() { return 0; }";
    let [once, twice] =
        [1, 2].map(|times| helper.repeat(times) + "[numthreads(1, 1, 1)] void gpuslice_main() {}");
    assert!([fxc, dxc].iter().all(|compiler| compiler(&once).is_ok() && compiler(&twice).is_err()));
}
