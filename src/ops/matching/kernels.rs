//! The kernels of a search, and which scan suits a shape and a device.

use std::sync::Arc;

pub(super) use super::cooperative::GROUP;
use super::cooperative::{BUNDLE, Cooperative};
use super::values::Kind;
use super::{Descriptors, Metric};
use crate::kernel::Program;
use crate::plan::DeviceContext;
use crate::{DeviceInfo, DeviceKind, Result};

macro_rules! shader {
    ($name:literal) => {
        include_str!(concat!("../../../shaders/matching/", $name, ".wgsl"))
    };
}

/// The largest k whose lists stay on the device.
pub(super) const MAX_LISTED: usize = 256;
/// Lists of up to this many entries have kernels of their own, of which a device runs more at once.
const SHORT_LIST: usize = 64;
/// The quads in one running sum.
const RUN_QUADS: usize = 64;
/// The workgroup memory of the largest tile.
const WIDE_TILE_BYTES: u32 = 26_240;

/// The invocations in a workgroup that keeps a list. With one for each row of a group, no group is measured needlessly.
pub(super) const LIST_INVOCATIONS: usize = GROUP;
/// The bundles of flags that an invocation of a sieve looks at in a round.
pub(super) const LOOKS: usize = 8;
/// The queries and the train rows of a workgroup of the scan for points.
const POINTS_TILE: [usize; 2] = [256, 512];

/// The groups that a screen passes on. Those beyond k leave a gap for its error.
pub(super) const fn screened_groups(k: usize) -> usize {
    k + k / 4 + 21
}

/// The invocations in a workgroup of any other kernel without tiles.
pub(super) fn invocations(device: &DeviceInfo) -> usize {
    if device.kind == DeviceKind::Software { 32 } else { 64 }
}

/// A kernel that finds the least key of each query in each group. Each shader describes its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scan {
    Tiled([usize; 2]),
    Points,
    Thin { rows: usize },
    Software { shuffles: bool },
    Cooperative(Cooperative),
}

impl Scan {
    /// The queries and the train rows of one workgroup.
    pub fn tile(self) -> [usize; 2] {
        match self {
            Self::Tiled(tile) => tile,
            Self::Points => POINTS_TILE,
            Self::Thin { rows } => [1, rows],
            Self::Software { .. } => [64, GROUP],
            Self::Cooperative(own) => own.tile(),
        }
    }
}

/// What the kernels that compute distances are compiled for.
#[derive(Clone, Copy, Debug)]
pub(super) struct ScanOptions {
    metric: Metric,
    kind: Kind,
    /// In a row, with its padding.
    pub quads: usize,
    /// The values in a row, if the scan for points is used.
    pub point_width: Option<usize>,
    pub masked: bool,
    pub screens: bool,
    pub cooperative: Option<Cooperative>,
}

impl ScanOptions {
    pub fn new(metric: Metric, train: &Descriptors, masked: bool) -> Self {
        let quad_bytes = if metric.is_binary() { 16 } else { 4 * train.kind.bytes() };
        Self {
            metric,
            kind: train.kind,
            quads: train.pitch() / quad_bytes,
            point_width: None,
            masked,
            screens: false,
            cooperative: None,
        }
    }

    /// From one query to the next in the minima.
    pub fn groups(self, rows: usize) -> usize {
        rows.next_multiple_of(if self.cooperative.is_some() || self.point_width.is_some() {
            BUNDLE
        } else {
            GROUP
        }) / GROUP
    }

    /// A screen sums in one run, as its bound allows for any order.
    fn is_long(self) -> bool {
        self.quads > RUN_QUADS && !self.screens
    }

    pub fn scan_for(self, queries: usize, rows: usize, device: &DeviceInfo, shuffles: bool) -> Scan {
        if let Some(own) = self.cooperative {
            return Scan::Cooperative(own);
        }
        if self.point_width.is_some() {
            return Scan::Points;
        }
        let fills_device =
            queries.div_ceil(128) * rows.div_ceil(128) >= device.saturating_workgroups() as usize / 8;
        let may_be_wide = fills_device && !self.is_long() && device.limits.workgroup_bytes >= WIDE_TILE_BYTES;
        match (device.kind, queries) {
            (DeviceKind::Software, ..=4) => Scan::Thin { rows: GROUP },
            (DeviceKind::Software, _) => Scan::Software { shuffles },
            (_, ..=2) => Scan::Thin { rows: 2 * GROUP },
            (_, 3..=16) => Scan::Tiled([16, 128]),
            (_, 17..=32) if may_be_wide && device.limits.workgroup_invocations >= 32 + 256 => {
                Scan::Tiled([32, 256])
            }
            (_, 17..=32) => Scan::Tiled([32, 128]),
            (_, 65..) if may_be_wide => Scan::Tiled([128, 128]),
            _ => Scan::Tiled([64, 64]),
        }
    }

    /// Whether a scan reads norms that an earlier stage must find.
    pub fn needs_norms(self, scan: Scan) -> bool {
        self.metric == Metric::Cosine && matches!(scan, Scan::Tiled(_) | Scan::Software { .. })
    }

    pub fn scan(self, context: &DeviceContext, scan: Scan) -> Result<Arc<Program>> {
        let tiles = shader!("tiles");
        match scan {
            Scan::Tiled([queries, rows]) => {
                let ragged = !self.quads.is_multiple_of(4);
                let name = format!("tiled_{queries}x{rows}{}", if ragged { "r" } else { "" });
                self.program(context, (&name, true), || {
                    format!(
                        "{tiles}{} const TILE_Q = {queries}u; const TILE_T = {rows}u; const WIDE = {};
                        const RAGGED = {ragged};",
                        shader!("tiled"),
                        queries * rows > 64 * 64

                    )
                })
            }
            Scan::Points => {
                let (has_fourth, [queries, rows]) = (self.point_width == Some(4), POINTS_TILE);
                self.program(context, (if has_fourth { "points4" } else { "points3" }, true), || {
                    format!(
                        "{} const INVOCATIONS = {}u; const STRETCH = {rows}u; const HAS_FOURTH = {has_fourth};",
                        shader!("points"),
                        queries / 4
                    )
                })
            }
Scan::Thin { rows } => self.program(context, ("thin", true), || {
                format!("{}{} const INVOCATIONS = {rows}u;", pair(context), shader!("thin"))
            }),
            Scan::Cooperative(own) => context.trusted(format!("match_{}_screen", own.name()), || {
                own.fragments.wgsl(&self.wgsl(&[shader!("cooperative"), &own.definitions()].concat()), &own.constants())
            }),
            Scan::Software { shuffles } => self.program(context, ("software", true), || {
                let rows = if shuffles { "subgroupShuffle(own, lane)" } else { "row_block(row + 4u * lane, quad)[value]" };
                format!(
                    "{tiles}{}
                    fn four_rows(own: Quad, lane: u32, row: u32, quad: u32, value: u32) -> Quad {{ return {rows}; }}",
                    shader!("software")
                )
            }),
        }
    }

    pub fn norms(self, context: &DeviceContext) -> Result<Arc<Program>> {
        let plain = Self { masked: false, quads: 0, ..self };
        plain.program(context, ("norms", false), || sized(context, shader!("norms")))
    }

    pub fn pack(self, context: &DeviceContext, own: Cooperative) -> Result<Arc<Program>> {
        context.trusted(format!("match_pack{}_{}_{}", own.piece(), own.metric, self.kind.name()), || {
            let constants = [("WORDS", own.piece() / 8), ("INVOCATIONS", own.tile()[0])];
            own.fragments.wgsl(&self.wgsl(&[shader!("pack"), &own.definitions()].concat()), &constants)
        })
    }

    pub fn measure(self, context: &DeviceContext) -> Result<Arc<Program>> {
        self.exact()
            .program(context, ("measure", false), || sized(context, &(pair(context) + shader!("measure"))))
    }

    pub fn refine(self, context: &DeviceContext, k: usize) -> Result<Arc<Program>> {
        let capacity = capacity(k);
        self.exact().program(context, (&format!("refine{capacity}"), false), || {
            with_list(capacity, &(pair(context) + shader!("refine")))
        })
    }

    pub fn sieve(self, context: &DeviceContext, k: usize) -> Result<Arc<Program>> {
        let capacity = capacity(k);
        self.exact().program(context, (&format!("sieve{capacity}"), false), || {
            with_list(
                capacity,
                &format!(
                    "{}{}{} const LOOKS = {LOOKS}u;",
                    shader!("pair"),
                    shader!("direct"),
                    shader!("sieve")
                ),
            )
        })
    }

    fn exact(self) -> Self {
        Self { screens: false, quads: 0, ..self }
    }

    /// A scan's indices depend on shapes alone. The other kernels read theirs from lists.
    fn program(
        self,
        context: &DeviceContext,
        (name, is_scan): (&str, bool),
        kernel: impl FnOnce() -> String,
    ) -> Result<Arc<Program>> {
        let [metric, stored] = self.words();
        let options = [(self.is_long(), "_long"), (self.masked, "_masked")];
        let options = options.map(|(is, word)| if is { word } else { "" }).concat();
        let (name, wgsl) = (format!("match_{name}_{metric}_{stored}{options}"), || self.wgsl(&kernel()));
        if is_scan { context.trusted(name, wgsl) } else { context.built_in(name, wgsl) }
    }

    /// What the shaders call the metric and the type.
    fn words(self) -> [String; 2] {
        let metric = match self.metric {
            _ if self.screens => "screen".into(),
            Metric::L2 | Metric::SqEuclidean => "squares".into(),
            other => other.to_string(),
        };
        [metric, if self.metric.is_binary() { "bits" } else { self.kind.name() }.into()]
    }

    fn wgsl(self, kernel: &str) -> String {
        let ([metric, stored], masked, long) =
            (self.words().map(|word| word.to_uppercase()), self.masked, self.is_long());
        let (word, arithmetic) =
            if stored == "BITS" { ("u32", shader!("bits")) } else { ("f32", shader!("floats")) };
        let halves = if stored == "F16" { "unpack2x16float(word)" } else { "vec2f()" };
        let (quad, words) = match &*stored {
            "U8" => ("u32", "vec4u(quad)"),
            "F16" => ("vec2u", "quad.xyxy"),
            _ => ("vec4u", "quad"),
        };
        format!(
            "{}{arithmetic}{kernel}
            const METRIC = {metric}; const STORED = {stored}; const MASKED = {masked}; const LONG = {long};
            alias Word = {word}; alias Stored = {quad}; fn words_of(quad: Stored) -> vec4u {{ return {words}; }}
            fn two_halves(word: u32) -> vec2f {{ return {halves}; }}\n",
            shader!("common"),
        )
    }
}

/// Whether rows fit one quad, and their metric needs no norms.
pub(super) fn is_point(metric: Metric, train: &Descriptors) -> bool {
    train.width() <= 4 && !metric.is_binary() && metric != Metric::Cosine
}

fn pair(context: &DeviceContext) -> String {
    let is_software = context.device.kind == DeviceKind::Software;
    String::from(shader!("pair")) + if is_software { shader!("direct") } else { shader!("staged") }
}

fn with_list(capacity: usize, wgsl: &str) -> String {
    format!(
        "{}{wgsl} const CAPACITY = {capacity}u; const INVOCATIONS = {LIST_INVOCATIONS}u;",
        shader!("list")
    )
}

fn sized(context: &DeviceContext, wgsl: &str) -> String {
    format!("{wgsl} const INVOCATIONS = {}u;", invocations(&context.device))
}

/// The room for a list of so many entries.
fn capacity(entries: usize) -> usize {
    if entries <= SHORT_LIST { SHORT_LIST } else { screened_groups(MAX_LISTED) + 1 }
}

pub(super) fn select(context: &DeviceContext, entries: usize) -> Result<Arc<Program>> {
    let capacity = capacity(entries);
    context.built_in(format!("match_select{capacity}"), || with_list(capacity, shader!("select")))
}

pub(super) fn flag(context: &DeviceContext) -> Result<Arc<Program>> {
    context.built_in("match_flag".into(), || sized(context, shader!("flag")))
}

pub(super) fn gather(context: &DeviceContext) -> Result<Arc<Program>> {
    context.built_in("match_gather".into(), || sized(context, shader!("gather")))
}

pub(super) fn check(context: &DeviceContext) -> Result<Arc<Program>> {
    context.built_in("match_check".into(), || sized(context, shader!("check")))
}

pub(super) fn store(context: &DeviceContext) -> Result<Arc<Program>> {
    context.built_in("match_store".into(), || sized(context, shader!("store")))
}
