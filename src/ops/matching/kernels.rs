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
/// The quads in one running sum.
const RUN_QUADS: usize = 64;
/// The workgroup memory of the largest tile.
const WIDE_TILE_BYTES: u32 = 30_336;

/// The bundles of flags that an invocation of a sieve looks at in a round.
pub(super) const LOOKS: usize = 8;
/// The queries and the train rows of a workgroup of the scan for points.
const POINTS_TILE: [usize; 2] = [256, 512];

/// The groups that a screen passes on. Those beyond k leave a gap for its error.
pub(super) const fn screened_groups(k: usize) -> usize {
    k + k / 4 + 21
}

/// The invocations in a workgroup of any kernel without tiles.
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

    fn is_long(self) -> bool {
        self.quads > RUN_QUADS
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
                self.program(context, &name, || {
                    format!(
                        "{tiles}{} const TILE_Q = {queries}u; const TILE_T = {rows}u; const WIDE = {};
                        const RAGGED = {ragged};",
                        shader!("tiled"),
                        queries == 128
                    )
                })
            }
            Scan::Points => {
                let (has_fourth, [queries, rows]) = (self.point_width == Some(4), POINTS_TILE);
                self.program(context, if has_fourth { "points4" } else { "points3" }, || {
                    format!(
                        "{} const INVOCATIONS = {}u; const STRETCH = {rows}u; const HAS_FOURTH = {has_fourth};",
                        shader!("points"),
                        queries / 4
                    )
                })
            }
Scan::Thin { rows } => self.program(context, "thin", || {
                format!("{}{} const INVOCATIONS = {rows}u;", pair(context), shader!("thin"))
            }),
            Scan::Cooperative(own) => context.trusted(format!("match_{}_screen", own.name()), || {
                let rows = if own.is_long() { shader!("long_rows") } else { shader!("short_rows") };
own.fragments.wgsl(&self.wgsl(&[shader!("cooperative"), rows, &own.definitions()].concat()), &own.constants())
            }),
            Scan::Software { shuffles } => self.program(context, "software", || {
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
        plain.program(context, "norms", || sized(context, shader!("norms")))
    }

    pub fn pack(self, context: &DeviceContext, own: Cooperative) -> Result<Arc<Program>> {
        context.trusted(format!("match_pack{}_{}_{}", own.piece(), own.metric, self.kind.name()), || {
            let constants = [("WORDS", own.piece() / 8), ("INVOCATIONS", own.tile()[0])];
            own.fragments.wgsl(&self.wgsl(&[shader!("pack"), &own.definitions()].concat()), &constants)
        })
    }

    pub fn measure(self, context: &DeviceContext) -> Result<Arc<Program>> {
        self.exact().program(context, "measure", || sized(context, &(pair(context) + shader!("measure"))))
    }

    pub fn refine(self, context: &DeviceContext) -> Result<Arc<Program>> {
        self.exact().program(context, "refine", || {
            with_list(context, MAX_LISTED, &(pair(context) + shader!("refine")))
        })
    }

    pub fn sieve(self, context: &DeviceContext) -> Result<Arc<Program>> {
        self.exact().program(context, "sieve", || {
            with_list(
                context,
                MAX_LISTED,
                &format!("{}{} const LOOKS = {LOOKS}u;", walk(context), shader!("sieve")),
            )
        })
    }

    fn exact(self) -> Self {
        Self { screens: false, quads: 0, ..self }
    }

    fn program(
        self,
        context: &DeviceContext,
        name: &str,
        kernel: impl FnOnce() -> String,
    ) -> Result<Arc<Program>> {
        let [metric, stored] = self.words();
        let options = [(self.is_long(), "_long"), (self.masked, "_masked")];
        let options = options.map(|(is, word)| if is { word } else { "" }).concat();
        context.built_in(format!("match_{name}_{metric}_{stored}{options}"), || self.wgsl(&kernel()))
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

fn walk(context: &DeviceContext) -> String {
    let is_software = context.device.kind == DeviceKind::Software;
    String::from(shader!("pair")) + if is_software { shader!("direct") } else { shader!("staged") }
}

/// The same for invocations that have the rows of a group in order.
fn pair(context: &DeviceContext) -> String {
    walk(context)
        + "fn row_of(pair: Pair, lane: u32) -> u32 { return pair.row - pair.index % GROUP + lane; }\n"
}

fn with_list(context: &DeviceContext, capacity: usize, wgsl: &str) -> String {
    format!("{}{} const CAPACITY = {capacity}u;", shader!("list"), sized(context, wgsl))
}

fn sized(context: &DeviceContext, wgsl: &str) -> String {
    format!("{wgsl} const INVOCATIONS = {}u;", invocations(&context.device))
}

pub(super) fn select(context: &DeviceContext) -> Result<Arc<Program>> {
    context.built_in("match_select".into(), || {
        with_list(context, screened_groups(MAX_LISTED) + 1, shader!("select"))
    })
}

pub(super) fn flag(context: &DeviceContext) -> Result<Arc<Program>> {
    context.built_in("match_flag".into(), || sized(context, shader!("flag")))
}
