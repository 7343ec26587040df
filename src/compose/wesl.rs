//! WESL's `import` and `@if`.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use wesl::syntax::{
    Attribute, CompoundStatement, GlobalDeclaration, Ident, PathOrigin, Statement, TranslationUnit,
};

use wesl::{CompileOptions, Diagnostic, Features, Mangler, ModulePath, ResolveError, Resolver};

use super::align::{Token, align};
use super::blocks::resolve_blocks;
use super::files::{digest, folder_of};
use super::hex_floats;
use super::settings::Settings;
use crate::formats::read_text;
use crate::kernel::{MARKERS, Source, SourceMap, Text, screen, tokens};
use crate::{Error, ErrorKind, Kernel, Result};

/// The module that has the values which are defined, as in Bevy.
const CONSTANTS: &str = "constants";

struct Modules<'s> {
    settings: &'s Settings,
    /// The folders to look in. The first is the root of the shader's own package.
    folders: Vec<PathBuf>,
    /// The name and the text of each file that has been read. The first is the shader.
    files: RefCell<Vec<(String, String)>>,
    /// Their numbers. Several paths of modules can lead to one file.
    by_file: RefCell<HashMap<PathBuf, usize>>,
    by_module: RefCell<HashMap<ModulePath, usize>>,
}

pub(super) fn load(path: &Path, text: &str, settings: &Settings) -> Result<Kernel> {
    let (name, whole) = (path.display().to_string(), path.canonicalize().unwrap_or(path.into()));
    let text = screen(&name, text)?;
    let within = |folder: &PathBuf| {
        Some((folder.clone(), whole.strip_prefix(folder.canonicalize().ok()?).ok()?.to_owned()))
    };
    let beside = (folder_of(path).into(), path.file_name().unwrap_or_default().into());
    let (package, relative) = settings
        .folders
        .iter()
        .filter_map(within)
        .min_by_key(|(_, rest)| rest.iter().count())
        .unwrap_or(beside);
    let root = ModulePath::new(
        PathOrigin::Absolute,
        relative.with_extension("").iter().map(|part| part.to_string_lossy().into()).collect(),
    );
    let modules = Modules {
        settings,
        folders: [package]
            .into_iter()
            .chain(settings.folders.iter().cloned())
            .chain([folder_of(path).into()])
            .collect(),
        files: RefCell::new(vec![(name.clone(), text.clone())]),
        by_file: RefCell::new([(whole, 0)].into()),
        by_module: RefCell::new([(root.clone(), 0)].into()),
    };

    let flags = settings.defines.keys().map(|name| (name.clone(), settings.is_on(name).into())).collect();
    let own = modules.prepared(0).parse::<TranslationUnit>().unwrap_or_default().global_declarations;
    let keep = own.iter().filter(|own| !is_of_another_stage(own)).filter_map(|own| name_of(own)).collect();
    // naga validates the result, and knows more of wgpu's extensions.
    let options = CompileOptions {
        validate: false,
        keep: Some(keep),
        features: Features { flags, ..Default::default() },
        ..Default::default()
    };
    let mut unit = wesl::compile_sourcemap(&root, &modules, &modules, &options)
        .map_err(|error| modules.explain(error))?
        .syntax;
    // The shader's own names are not mangled, so one such as `step` would hide the built-in from the other modules too.
    for mut ident in unit.global_declarations.iter().filter_map(|own| ident_of(own)) {
        let name = ident.to_string();
        if naga::keywords::wgsl::BUILTIN_IDENTIFIERS.contains(&name.as_str()) {
            ident.rename(format!("{name}{}0", MARKERS[0]));
        }
    }
    let mut seen = HashSet::new();
    unit.global_declarations.retain(|own| seen.insert(own.to_string()));

    let (wgsl, mut map) =
        (unit.to_string(), SourceMap { files: modules.files.take(), ..SourceMap::default() });
    let composed: Vec<_> = tokens(&wgsl).collect();
    let mut rest = &composed[..];
    for declaration in &unit.global_declarations {
        let own = take(&mut rest, &declaration.to_string());
        let file = match name_of(declaration) {
            Some(name) => name.split_once(MARKERS[0]).and_then(|(_, file)| file.parse().ok()),
            None => map.files.iter().position(|(_, text)| {
                text.get(declaration.span().range())
                    .is_some_and(|text| text.contains("const_assert") && text.ends_with(';'))
            }),
        };
        let file = file.filter(|&file| file < map.files.len()).unwrap_or(0);
        align(&mut map, own, file, declaration.span().range());
        if let GlobalDeclaration::Function(function) = declaration.node() {
            let (mut parts, mut own) = (Vec::new(), own);
            list_parts(&function.body, &mut parts);
            for (text, range) in parts {
                // The next part may be inside this one, so the search goes on from just after its start.
                let found = take(&mut &own[..], &text);
                align(&mut map, found, file, range);
                own =
                    &own[found.first().map_or(0, |first| own.partition_point(|token| token.0 <= first.0))..];
            }
        }
    }
    let (digest, wgsl) = (digest(&map.files, settings), hex_floats::reveal(&wgsl));
    Ok(Kernel::composed(Source::parse_text(Text { file: name, wgsl, map: Some(Arc::new(map)) })?, digest))
}

fn is_of_another_stage(declaration: &GlobalDeclaration) -> bool {
    let is_stage = |attribute: &Attribute| matches!(attribute, Attribute::Vertex | Attribute::Fragment);
    matches!(declaration, GlobalDeclaration::Function(own) if own.attributes.iter().any(|own| is_stage(own)))
}

fn ident_of(declaration: &GlobalDeclaration) -> Option<Ident> {
    match declaration {
        GlobalDeclaration::Declaration(own) => Some(own.ident.clone()),
        GlobalDeclaration::TypeAlias(own) => Some(own.ident.clone()),
        GlobalDeclaration::Struct(own) => Some(own.ident.clone()),
        GlobalDeclaration::Function(own) => Some(own.ident.clone()),
        _ => None,
    }
}

fn name_of(declaration: &GlobalDeclaration) -> Option<String> {
    ident_of(declaration).map(|ident| ident.to_string())
}

/// The first run of tokens that spells a text. `rest` then starts after it.
fn take<'c, 't>(rest: &mut &'c [Token<'t>], text: &str) -> &'c [Token<'t>] {
    let wanted: Vec<_> = tokens(text).map(|(_, token)| token).collect();
    let spells = |run: &[Token]| run.iter().map(|(_, token)| token).eq(&wanted);
    let Some(start) = rest.windows(wanted.len().max(1)).position(spells) else { return &[] };
    &rest.split_off(..start + wanted.len()).unwrap_or_default()[start..]
}

/// The statements that the conditions have left, and the expressions that follow an inner block. Each has its text and its
/// place in its file, and comes before those inside it.
fn list_parts(block: &CompoundStatement, parts: &mut Vec<(String, Range<usize>)>) {
    for statement in block.statements.iter().filter(|own| !matches!(own.node(), Statement::Void)) {
        parts.push((statement.to_string(), statement.span().range()));
        match statement.node() {
            Statement::Compound(inner) => list_parts(inner, parts),
            Statement::For(own) => list_parts(&own.body, parts),
            Statement::While(own) => list_parts(&own.body, parts),
            Statement::Switch(own) => own.clauses.iter().for_each(|clause| list_parts(&clause.body, parts)),
            Statement::If(own) => {
                list_parts(&own.if_clause.body, parts);
                for clause in &own.else_if_clauses {
                    parts.push((format!("{} {{", clause.expression), clause.expression.span().range()));
                    list_parts(&clause.body, parts);
                }
                own.else_clause.iter().for_each(|clause| list_parts(&clause.body, parts));
            }
            Statement::Loop(own) => {
                list_parts(&own.body, parts);
                if let Some(continuing) = &own.continuing {
                    list_parts(&continuing.body, parts);
                    let last = continuing.break_if.iter().map(|last| &last.expression);
                    parts.extend(last.map(|last| (format!("{last};"), last.span().range())));
                }
            }
            _ => {}
        }
    }
}

/// The package that a folder is the root of, as `my_lib` is of `my-lib`, `my_lib/shaders` and `my_lib-0.3.1/src`.
fn package_of(folder: &Path) -> Option<String> {
    let whole = folder.canonicalize().ok()?;
    let name = whole
        .iter()
        .rev()
        .filter_map(|part| part.to_str())
        .find(|part| !["src", "shader", "shaders"].contains(part))?;
    let words = name.split('-').take_while(|word| !word.contains('.'));
    Some(words.collect::<Vec<_>>().join("_"))
}

impl Modules<'_> {
    /// A file's text, in a form that the `wesl` crate reads correctly.
    fn prepared(&self, file: usize) -> String {
        hex_floats::hide(&resolve_blocks(&self.files.borrow()[file].1, self.settings))
    }

    fn explain(&self, error: wesl::Error) -> Error {
        let Diagnostic { error, detail } = error.into();
        let (files, message) = (self.files.borrow(), hex_floats::reveal(&error.to_string()));
        // The parser puts offsets before its message.
        let message = message
            .strip_prefix("chars ")
            .and_then(|rest| rest.split_once(": "))
            .map_or(&*message, |(_, rest)| rest);
        let (file, wgsl) = files
            .iter()
            .find(|(name, _)| Some(name) == detail.display_name.as_ref())
            .unwrap_or(&files[0])
            .clone();
        let last = wgsl.trim_end().char_indices().last().map_or(0..0, |(at, mark)| at..at + mark.len_utf8());
        let range = detail.span.map(|span| if span.start > last.start { last } else { span.range() });
        let range = range.filter(|range| wgsl.get(range.clone()).is_some());
        let explained = Text { file, wgsl, map: None }.error(
            ErrorKind::Kernel,
            range.map_or(naga::Span::UNDEFINED, Into::into),
            message,
        );
        match message.contains("has no declaration") {
            true => explained
                .with_hint("if it depends on a flag or a value that the application sets, define that"),
            false => explained,
        }
    }

    fn find(&self, module: &ModulePath) -> Option<PathBuf> {
        let roots = |folder: &PathBuf| match &module.origin {
            PathOrigin::Package(package) => {
                // A package that another imports is called `other/package`.
                let package = package.rsplit('/').next().unwrap_or_default();
                let own = (package_of(folder).as_deref() == Some(package)).then(|| folder.clone());
                own.into_iter()
                    .chain([folder.join(package)])
                    .flat_map(|root| [root.join("src"), root])
                    .collect()
            }
            _ => vec![folder.clone()],
        };
        let stems = self.folders.iter().flat_map(roots).flat_map(|root| match &module.components[..] {
            [] => vec![root.join("package"), root.join("lib"), root],
            components => vec![components.iter().fold(root, |path, part| path.join(part))],
        });
        stems
            .flat_map(|stem| ["wesl", "wgsl"].map(|extension| stem.with_extension(extension)))
            .find(|path| path.is_file())
    }

    /// The number of a module's file, which is read the first time.
    fn number(&self, module: &ModulePath) -> Result<usize, String> {
        if let Some(&known) = self.by_module.borrow().get(module) {
            return Ok(known);
        }
        let is_constants =
            matches!(&module.origin, PathOrigin::Package(own) if own.rsplit('/').next() == Some(CONSTANTS));
        let path =
            self.find(module).or((is_constants && module.components.is_empty()).then(|| CONSTANTS.into()));
        let path = path.ok_or("include the folder that has it")?;
        let (mut files, name) = (self.files.borrow_mut(), path.display().to_string());
        let number = *self
            .by_file
            .borrow_mut()
            .entry(path.canonicalize().unwrap_or(path.clone()))
            .or_insert(files.len());
        if number == files.len() {
            let text = match name == CONSTANTS {
                true => Ok(self
                    .settings
                    .defines
                    .iter()
                    .map(|(name, value)| format!("const {name} = {value};\n"))
                    .collect()),
                false => read_text(&path).and_then(|text| screen(&name, &text)),
            };
            files.push((name, text.clone().unwrap_or_default()));
            text.map_err(|error| error.to_string())?;
        }
        self.by_module.borrow_mut().insert(module.clone(), number);
        Ok(number)
    }
}

impl Resolver for Modules<'_> {
    fn resolve_source<'a>(&'a self, module: &ModulePath) -> Result<Cow<'a, str>, ResolveError> {
        let number =
            self.number(module).map_err(|cause| ResolveError::ModuleNotFound(module.clone(), cause))?;
        Ok(self.prepared(number).into())
    }

    fn display_name(&self, module: &ModulePath) -> Option<String> {
        let number = self.number(module).ok()?;
        Some(self.files.borrow()[number].0.clone())
    }
}

/// A name tells the file that its item is from.
impl Mangler for Modules<'_> {
    fn mangle(&self, module: &ModulePath, item: &str) -> String {
        match self.number(module).unwrap_or(0) {
            0 => item.into(),
            file => format!("{item}{}{file}", MARKERS[0]),
        }
    }
}
