//! The options with which `run` and `check` read a shader.

use std::path::{Path, PathBuf};

use gpuslice::{Composer, Kernel};

#[derive(clap::Args)]
#[command(next_help_heading = "Preprocessors")]
pub struct ShaderOptions {
    /// Set a flag or a value, for naga_oil's #ifdef or WESL's @if
    #[arg(long = "define", value_name = "NAME[=VALUE]")]
    defines: Vec<String>,
    /// A folder of modules, for naga_oil's #import or WESL's import
    #[arg(long = "include", value_name = "DIR")]
    folders: Vec<PathBuf>,
}

impl ShaderOptions {
    pub fn load(&self, path: &Path) -> gpuslice::Result<Kernel> {
        let define = |composer: Composer, text: &String| match text.split_once('=') {
            Some((name, value)) => composer.define_as(name.trim(), value.trim()),
            None => composer.define(text),
        };
        self.defines
            .iter()
            .fold(self.folders.iter().fold(Composer::new(), Composer::include), define)
            .load(path)
    }
}
