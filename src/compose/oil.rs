//! naga_oil's `#import` and `#ifdef`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use naga_oil::compose::{
    ComposableModuleDescriptor, Composer, ComposerError, ComposerErrorInner, NagaModuleDescriptor,
    ShaderDefValue, get_preprocessor_data,
};

use super::align::align;
use super::files::{digest, folder_of};
use super::settings::Settings;
use crate::formats::read_text;
use crate::kernel::{Source, SourceMap, Text, screen, tokens};
use crate::util::list;
use crate::{Error, ErrorKind, Kernel, Result};

/// naga_oil keeps the number of a span's module above this bit.
const MODULE_SHIFT: usize = 21;

type Defines = HashMap<String, ShaderDefValue>;

struct Modules {
    composer: Composer,
    folders: Vec<PathBuf>,
    /// The files with a `#define_import_path`, by that path, from the first folder that has any.
    declared: HashMap<String, Vec<PathBuf>>,
    /// The name and the text of each file, by naga_oil's number for it.
    files: Vec<(String, String)>,
    /// The imports that no file was found for. That matters only if their code is used.
    missing: Vec<String>,
}

pub(super) fn load(path: &Path, text: &str, settings: &Settings) -> Result<Kernel> {
    let name = path.display().to_string();
    let (text, mut modules) = (screened(&name, text)?, Modules::new(folder_of(path), settings));
    let (_, imports, own_defines) = get_preprocessor_data(&text);
    let given = settings.defines.iter().map(|(name, value)| Ok((name.clone(), define(name, value)?)));
    let defines: Defines = given.chain(own_defines.into_iter().map(Ok)).collect::<Result<_>>()?;
    modules.files.push((name.clone(), text.clone()));
    imports.iter().try_for_each(|import| modules.add(&import.import, &mut Vec::new()))?;

    let module = modules.make(&name, &text, &defines);
    let map = Arc::new(modules.source_map(&defines));
    let (digest, text) =
        (digest(&map.files, settings), Text { file: name, wgsl: String::new(), map: Some(map) });
    let module = module.map_err(|error| modules.explain(&error, &text))?;
    Ok(Kernel::composed(Source::from_module(module, text)?, digest))
}

/// naga_oil changes the line breaks in this way too.
fn screened(name: &str, text: &str) -> Result<String> {
    if text.len() >= 1 << (MODULE_SHIFT - 1) {
        return Err(Error::new(ErrorKind::Kernel, "a file for naga_oil must be under 1 MiB").about(name));
    }
    screen(name, &text.replace("\r\n", "\n").replace('\r', "\n"))
}

fn define(name: &str, value: &str) -> Result<ShaderDefValue> {
    let unsigned = || value.trim_end_matches('u').parse().map(ShaderDefValue::UInt);
    let parsed = value
        .parse()
        .map(ShaderDefValue::Bool)
        .or_else(|_| value.parse().map(ShaderDefValue::Int))
        .or_else(|_| unsigned());
    parsed.map_err(|_| {
        Error::input(format!("naga_oil takes booleans and 32-bit integers, but `{name}` is {value}"))
    })
}

/// The shaders in a folder, and in those `depth` levels below it.
fn shaders_in(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let path = entry.path();
        if entry.file_type().is_ok_and(|kind| kind.is_dir())
            && depth > 0
            && !entry.file_name().as_encoded_bytes().starts_with(b".")
        {
            shaders_in(&path, depth - 1, found);
        } else if path.extension().is_some_and(|own| own.eq_ignore_ascii_case("wgsl")) && path.is_file() {
            found.push(path);
        }
    }
}

impl Modules {
    fn new(own_folder: &Path, settings: &Settings) -> Self {
        let folders: Vec<_> = settings.folders.iter().cloned().chain([own_folder.into()]).collect();
        let mut declared = HashMap::new();
        for (at, folder) in folders.iter().enumerate().rev() {
            let (mut paths, mut here) = (Vec::new(), HashMap::<_, Vec<_>>::new());
            // The shader's own folder may be a home folder, with everything below it.
            shaders_in(folder, if at < settings.folders.len() { usize::MAX } else { 0 }, &mut paths);
            for path in paths {
                let text = read_text(&path).unwrap_or_default();
                let name = text.split(['\n', '\r']).find_map(|line| {
                    line.trim().strip_prefix("#define_import_path")?.split_whitespace().next()
                });
                name.into_iter().for_each(|name| here.entry(name.to_owned()).or_default().push(path.clone()));
            }
            declared.extend(here);
        }
        let composer = Composer::non_validating().with_capabilities(naga::valid::Capabilities::all());
        Self { composer, folders, declared, files: Vec::new(), missing: Vec::new() }
    }

    fn find(&self, import: &str) -> Result<Option<PathBuf>> {
        let relative = match (import.strip_prefix('"'), self.declared.get(import).map(Vec::as_slice)) {
            (Some(quoted), _) => quoted.trim_end_matches('"').into(),
            (_, Some([only])) => return Ok(Some(only.clone())),
            (_, Some(several)) => {
                let names = list(several.iter().map(|path| path.display()));
                return Err(Error::input(format!("{names} have the same import path, `{import}`"))
                    .with_hint("include a folder that has only one of them"));
            }
            _ => import.replace("::", "/") + ".wgsl",
        };
        Ok(self.folders.iter().map(|folder| folder.join(&relative)).find(|path| path.is_file()))
    }

    /// Adds a module after those that it imports. `importers` are waiting for it.
    fn add(&mut self, import: &str, importers: &mut Vec<String>) -> Result<()> {
        if self.composer.contains_module(import) {
            return Ok(());
        }
        if importers.iter().any(|other| other == import) {
            return Err(Error::new(
                ErrorKind::Kernel,
                format!("the modules {} import each other in a circle", list(&*importers)),
            ));
        }
        let (file_path, source) = match self.find(import)? {
            Some(path) => {
                (path.display().to_string(), screened(&path.display().to_string(), &read_text(&path)?)?)
            }
            None => {
                self.missing.push(import.into());
                Default::default()
            }
        };
        importers.push(import.into());
        get_preprocessor_data(&source).1.iter().try_for_each(|inner| self.add(&inner.import, importers))?;
        importers.pop();
        let module = ComposableModuleDescriptor {
            source: &source,
            file_path: &file_path,
            as_name: Some(import.into()),
            ..Default::default()
        };
        let added = self.composer.add_composable_module(module).map(drop);
        self.files.push((file_path, source));
        added.map_err(|error| refusal(&error.emit_to_string(&self.composer)))
    }

    fn make(
        &mut self,
        file_path: &str,
        source: &str,
        defines: &Defines,
    ) -> Result<naga::Module, Box<ComposerError>> {
        let module =
            NagaModuleDescriptor { source, file_path, shader_defs: defines.clone(), ..Default::default() };
        Ok(self.composer.make_naga_module(module)?)
    }

    fn explain(&self, error: &ComposerError, text: &Text) -> Error {
        let file = self.files.iter().position(|(name, _)| name == error.source.path(&self.composer));
        let refusal = match (&error.inner, file) {
            (ComposerErrorInner::WgslParseError(cause), Some(file)) => {
                let range = cause.labels().find_map(|(span, _)| span.to_range()).unwrap_or_default();
                let [start, end] = [range.start, range.end].map(|at| ((file << MODULE_SHIFT) + at) as u32);
                text.error(ErrorKind::Kernel, naga::Span::new(start, end), cause.message())
            }
            _ => refusal(&error.emit_to_string(&self.composer)),
        };
        match &self.missing[..] {
            _ if refusal.message().contains("invalid field accessor") => {
                refusal.with_hint("naga_oil cannot import a member whose name ends with a digit")
            }
            [] if self.files.len() > 1 && refusal.message().contains("no definition in scope") => refusal
                .with_hint("naga_oil cannot import an alias, an override, or a constant without a type"),
            [] => refusal,
            missing => refusal.with_hint(format!(
                "no module was found for {}; include the folder that has it",
                list(missing)
            )),
        }
    }

    fn source_map(&mut self, defines: &Defines) -> SourceMap {
        let mut map = SourceMap { files: self.files.clone(), ..SourceMap::default() };
        for file in 0..map.files.len() {
            // A module's spans count a header that naga_oil has put before its text. Only an error tells the header's
            // length, and with it comes the preprocessed text, which has kept its lines.
            let text = map.files[file].1.clone();
            let Err(error) = self.make("", &format!("{text}\n?"), defines) else { continue };
            let (composed, mut start) = (error.source.source(&self.composer), 0);
            let mut rest = tokens(&composed).peekable();
            let line_ends = composed.match_indices('\n').map(|(at, _)| at);
            for (end, line) in line_ends.zip(text.split_inclusive('\n')) {
                let own = std::iter::from_fn(|| rest.next_if(|(at, _)| *at < end));
                let own: Vec<_> = own
                    .map(|(at, token)| ((file << MODULE_SHIFT) + error.source.offset() + at, token))
                    .collect();
                align(&mut map, &own, file, start..start + line.len());
                start += line.len();
            }
        }
        map
    }
}

/// naga_oil's own report, without its colours.
fn refusal(report: &str) -> Error {
    let mut parts = report.split("\x1b[");
    let first = parts.next().unwrap_or_default().to_owned();
    let plain = parts.fold(first, |text, part| text + part.split_once('m').map_or(part, |(_, rest)| rest));
    Error::new(ErrorKind::Kernel, plain.trim().trim_start_matches("error: "))
}
