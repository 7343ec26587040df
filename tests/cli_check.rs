//! `gpuslice check`.
#![cfg(feature = "cli")]

use serde_json::{Value, json};

use crate::common::command::{Folder, finish, stderr, stdout};

const KERNELS: &str = "enable f16;
struct List { head: vec4u, items: array<u32> }
@group(1) @binding(0) var<storage, read_write> list: List;
@group(0) @binding(2) var<uniform> scale: f16;
@group(0) @binding(3) var photo: texture_2d<f32>;
@group(0) @binding(4) var video: texture_external;
var<immediate> push: vec2u;
override width = 8;
override height: u32;
@compute @workgroup_size(width, 2) fn plain() { list.items[0] = 1; }
@compute @workgroup_size(4, height) fn fancy() { list.items[0] = subgroupAdd(u32(scale)); }
@compute @workgroup_size(1) fn textured() { list.head.x = textureDimensions(photo).x + push.x; }
@compute @workgroup_size(1) fn filmed() { list.head.x = textureDimensions(video).x; }
@fragment fn paint() -> @location(0) vec4f { return vec4f(); }";

/// Runs it with a choice of device that no machine has.
fn check(wgsl: &str, options: &str) -> std::process::Output {
    let folder = Folder::new().with("k.wgsl", wgsl);
    let mut command = folder.command(&format!("check k.wgsl {options}"));
    command.env("WGPU_BACKEND", "noop").env("GPUSLICE_DEVICE", "no such device");
    finish(command)
}

#[test]
fn each_entry_point_is_listed_and_one_that_cannot_run_fails_the_check() {
    let output = check(KERNELS, "");
    let expected = "plain: workgroup size 8 x 2 x 1
  @group(1) @binding(0) var<storage, read_write> list: List
  features: none
fancy: workgroup size 4 x (override) x 1
  @group(0) @binding(2) var<uniform> scale: f16
  @group(1) @binding(0) var<storage, read_write> list: List
  features: SHADER_F16, SUBGROUP
textured: workgroup size 1 x 1 x 1
  @group(0) @binding(3) var photo: texture_2d<f32>
  @group(1) @binding(0) var<storage, read_write> list: List
  var<immediate> push: vec2<u32>
  features: none
filmed: cannot run
";
    assert_eq!((output.status.code(), stdout(&output).as_str()), (Some(2), expected));
    assert!(stderr(&output).contains("k.wgsl:6: `video` is an external texture"), "{}", stderr(&output));
}

#[test]
fn json_has_the_same_facts() {
    let output = check(KERNELS, "--entry plain --json");
    let list = json!({ "name": "list", "group": 1, "binding": 0, "address_space": "storage, read_write", "type": "List", "min_bytes": 32 });
    let entry = json!({ "name": "plain", "workgroup_size": [8, 2, 1], "bindings": [list], "immediates": null, "features": [], "unsuspended_loops": [] });
    let expected = json!({ "file": "k.wgsl", "ok": true, "error": null, "entry_points": [entry] });
    assert_eq!(
        (output.status.code(), serde_json::from_slice::<Value>(&output.stdout).unwrap()),
        (Some(0), expected)
    );
}

#[test]
fn a_loops_body_passes_and_a_file_that_cannot_run_does_not() {
    let body = "@group(0) @binding(0) var<storage, read_write> y: u32; fn body(index: vec4u, count: vec4u) { y = 1; }";
    assert!(stdout(&check(body, "")).starts_with("body: workgroup size"));
    for (wgsl, options, cause) in [
        ("fn f() { oops; }", "", "k.wgsl:1:"),
        ("fn f() {}", "", "no @compute entry point"),
        (KERNELS, "--entry paint", "no entry point `paint`"),
        (
            "var<private> w: array<f32, 100000000>; @compute @workgroup_size(1) fn main() { w[0] = 1; }",
            "",
            "`w` takes",
        ),
        ("@compute @workgroup_size(64, 64) fn main() {}", "", "4096 invocations"),
    ] {
        let output = check(wgsl, &format!("{options} --json"));
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert!(output.status.code() == Some(2) && stderr(&output).contains(cause), "{}", stderr(&output));
        assert!(
            report["ok"] == false && report["error"]["message"].as_str().unwrap().contains(cause),
            "{report}"
        );
    }
}
