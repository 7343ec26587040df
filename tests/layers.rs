//! Imports go one way: a module of the library names only those before it here.

use std::collections::HashMap;
use std::path::Path;

const LAYERS: &str = "out_of_bounds error util memo fault checkpoint texture device kernel disk_cache splitter plan data monitor cpu channel \
                      protocol client scheduler gpu engine job ops formats compose stream server wgpu30";

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty())
}

/// Without its comments and its tests.
fn code(path: &Path) -> String {
    if path.file_stem().is_some_and(|name| name == "tests") {
        return String::new();
    }
    if path.is_dir() {
        return path.read_dir().unwrap().map(|entry| code(&entry.unwrap().path())).collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    let lines = text.lines().take_while(|line| *line != "mod tests {");
    lines.flat_map(|line| [line.split("//").next().unwrap(), " "]).collect()
}

#[test]
fn a_module_names_only_those_below_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (front, layers): (_, Vec<_>) = (code(&root.join("lib.rs")), words(LAYERS).collect());
    let mut homes: HashMap<_, _> = layers.iter().map(|&layer| (layer, layer)).collect();
    for export in front.split(';').filter_map(|item| item.split_once("pub use ")?.1.split_once("::")) {
        homes.extend(words(export.1).map(|name| (name, export.0)).filter(|(_, home)| layers.contains(home)));
    }
    let declared = front.split("mod ").skip(1).filter_map(|rest| words(rest).next());
    assert_eq!(declared.filter(|name| !layers.contains(name)).collect::<Vec<_>>(), ["portability", "manual"]);

    for (at, layer) in layers.iter().enumerate() {
        let path =
            Some(root.join(layer)).filter(|path| path.is_dir()).unwrap_or(root.join(format!("{layer}.rs")));
        let text = code(&path);
        for rest in text.split("crate::").skip(1) {
            let named = if rest.starts_with('{') { rest.split('}').next() } else { words(rest).next() };
            for home in words(named.unwrap()).filter_map(|name| homes.get(name)) {
                assert!(layers[..=at].contains(home), "{layer} names {home}");
            }
        }
        assert!(["gpu", "wgpu30"].contains(layer) || !text.contains("wgpu::"), "{layer} names wgpu");
    }
}
