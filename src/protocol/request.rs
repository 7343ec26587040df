//! What a client asks. A `usize` that is not a size is the number of one of the message's arrays, and a `u64` is a
//! handle, which the client chooses.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Map;

use super::{Element, Label};
use crate::{Error, Priority, Result, SamplerDescriptor, TextureDescriptor, Value};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn one<T: From<u8>>() -> T {
    1.into()
}

/// A request, with the fields that any job can have.
#[derive(Debug, Serialize)]
pub(crate) struct Envelope {
    #[serde(flatten)]
    pub request: Request,
    #[serde(skip_serializing_if = "is_default")]
    pub priority: WirePriority,
    #[serde(skip_serializing_if = "is_default")]
    pub progress: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub partials: bool,
}

impl From<Request> for Envelope {
    fn from(request: Request) -> Self {
        Self { request, priority: WirePriority::default(), progress: false, partials: false }
    }
}

impl super::Header {
    pub fn envelope(&mut self) -> Result<Envelope> {
        let (priority, progress, partials) =
            (self.take("priority")?, self.take("progress")?, self.take("partials")?);
        Ok(Envelope { request: self.body()?, priority, progress, partials })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct WirePriority(#[serde(with = "PriorityName")] pub Priority);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Priority", rename_all = "snake_case")]
enum PriorityName {
    RealTime,
    Normal,
    Background,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Request {
    Hello {
        version: u32,
        #[serde(default)]
        name: String,
    },
    // Without braces, these would take any field.
    Bye {},
    Status {},
    Free {
        handle: u64,
    },
    Pause {
        job: u64,
    },
    Resume {
        job: u64,
    },
    Cancel {
        job: u64,
    },
    Restore {
        instance: u64,
        state: Option<usize>,
    },

    Buffer {
        handle: u64,
        bytes: usize,
        #[serde(default, skip_serializing_if = "is_default")]
        volatile: bool,
    },
    Texture {
        handle: u64,
        texture: TextureDescriptor,
        #[serde(default, skip_serializing_if = "is_default")]
        volatile: bool,
    },
    Kernel {
        handle: u64,
        #[serde(default)]
        name: String,
        wgsl: usize,
    },
    Descriptors {
        handle: u64,
        width: usize,
        #[serde(default)]
        images: Vec<usize>,
        /// In place of those, a buffer with values of this type.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        buffer: Option<u64>,
        #[serde(rename = "type", default, skip_serializing_if = "Option::is_none")]
        element: Option<Element>,
    },
    SparseMatrix {
        handle: u64,
        shape: [usize; 2],
        pointers: usize,
        columns: usize,
        values: usize,
    },
    Procedure(Box<Procedure>),
    Fir {
        handle: u64,
        response: usize,
        #[serde(default = "one")]
        response_channels: usize,
        channels: usize,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        block: Option<usize>,
    },
    Biquads {
        handle: u64,
        sections: usize,
        channels: usize,
    },
    Instantiate {
        handle: u64,
        procedure: ProcedureName,
    },
    Deadline {
        handle: u64,
        slice_ms: f64,
    },

    Write {
        buffer: u64,
        from: Source,
    },
    Download {
        buffer: u64,
        #[serde(rename = "type", default)]
        element: Element,
    },
    Matmul(Box<Matmul>),
    Nearest(Nearest),
    Spmv(Box<Spmv>),
    Primitive(Box<Primitive>),
    Chain(Chain),
    Call(Call),
    Save {
        instance: u64,
    },
    Burn {
        ms: f64,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Source {
    Array(usize),
    Buffer(u64),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "a handle or a procedure's id is needed")]
pub(crate) enum ProcedureName {
    Handle(u64),
    Id(String),
}

/// JSON has no number for an infinity or a NaN, so those are text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "a number is needed")]
pub(crate) enum Real {
    Finite(f64),
    Text(String),
}

impl Real {
    pub fn of(value: impl Into<f64>) -> Option<Self> {
        let value = value.into();
        Some(if value.is_finite() { Self::Finite(value) } else { Self::Text(value.to_string()) })
    }

    pub fn get(given: &Option<Self>) -> Result<Option<f64>> {
        let value = |real: &Self| match real {
            Self::Finite(value) => Ok(*value),
            Self::Text(text) => text.parse().map_err(|_| Error::input(format!("{text:?} is not a number"))),
        };
        given.as_ref().map(value).transpose()
    }
}

/// Values for overrides and uniforms, in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Settings(Map<String, serde_json::Value>);

impl Settings {
    pub fn of(settings: &[(String, Value)]) -> Self {
        let mut map = Map::new();
        for (name, value) in settings {
            map.shift_remove(name);
            map.insert(
                name.clone(),
                value.0.iter().map(ToString::to_string).collect::<Vec<_>>().join(",").into(),
            );
        }
        Self(map)
    }

    pub fn get(&self) -> Result<Vec<(String, Value)>> {
        let parse = |(name, value): (&String, &serde_json::Value)| {
            let value = value.to_string().replace(['[', ']', '"'], "").parse();
            Ok((name.clone(), value.map_err(|error: Error| error.about(format_args!("`{name}`")))?))
        };
        self.0.iter().map(parse).collect()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Matrix {
    pub values: Source,
    #[serde(rename = "type")]
    pub element: Option<Element>,
    pub rows: usize,
    pub columns: usize,
    pub strides: Option<[usize; 2]>,
    #[serde(default)]
    pub offset: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Matmul {
    pub a: Matrix,
    pub b: Matrix,
    pub c: Option<Matrix>,
    pub precision: Option<String>,
    pub alpha: Option<Real>,
    pub beta: Option<Real>,
    pub to: Option<Matrix>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Nearest {
    pub pairs: Vec<[u64; 2]>,
    pub metric: Option<String>,
    pub k: Option<usize>,
    pub radius: Option<Real>,
    pub ratio: Option<f64>,
    #[serde(default)]
    pub cross_check: bool,
    pub mask: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<[u64; 2]>,
}

/// A reduction, a scan, a compaction or a sort.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Primitive {
    pub function: String,
    #[serde(rename = "type")]
    pub element: Option<String>,
    pub x: Source,
    pub y: Option<Source>,
    pub each_row: Option<[usize; 2]>,
    pub each_column: Option<[usize; 2]>,
    #[serde(default)]
    pub exclusive: bool,
    #[serde(default)]
    pub descending: bool,
    pub k: Option<usize>,
    #[serde(default)]
    pub to: Vec<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Spmv {
    pub matrix: u64,
    pub x: Source,
    pub y: Option<Source>,
    pub alpha: Option<Real>,
    pub beta: Option<Real>,
    #[serde(default)]
    pub transpose: bool,
    #[serde(default = "one")]
    pub iterations: u64,
    pub kernel: Option<String>,
    pub to: Option<u64>,
}

/// One of a chain's buffers, or a procedure's state or constant.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Slot {
    pub name: String,
    #[serde(rename = "type")]
    pub element: Element,
    /// It starts as zeros if it has a length, and otherwise from its source.
    pub length: Option<usize>,
    pub from: Option<Source>,
    #[serde(default)]
    pub returned: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub texture: Option<TextureDescriptor>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Chain {
    pub buffers: Vec<Slot>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub samplers: BTreeMap<String, SamplerDescriptor>,
    #[serde(default)]
    pub set: Settings,
    pub sections: Vec<Section>,
    pub snapshots: Option<Snapshots>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Section {
    pub stages: Vec<Stage>,
    #[serde(default = "one")]
    pub rounds: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Snapshots {
    pub every_ms: f64,
    pub buffers: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Grid {
    Workgroups(Vec<Size>),
    Count(Vec<Size>),
    Loops(Vec<Size>),
    WorkgroupsFrom(String),
    CountFrom(String),
}

/// A number, or in a procedure, the frames of the call.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", expecting = "a size is a whole number or \"frames\"")]
pub(crate) enum Size {
    Frames,
    #[serde(untagged)]
    Fixed(usize),
}

/// What a variable is given. A range is a start and an end, which is null for all the rest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a slot's name is needed, or a `slot` with `bytes` or with `mip_levels` and `layers`"
)]
pub(crate) enum Bound {
    Whole(String),
    Range { slot: String, bytes: (u64, Option<u64>) },
    View { slot: String, mip_levels: (u64, Option<u64>), layers: (u64, Option<u64>) },
}

/// It has a kernel and a grid, or one of the built-in operations.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Stage {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grid: Option<Grid>,
    #[serde(skip_serializing_if = "is_default")]
    pub entry: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub bind: BTreeMap<String, Bound>,
    #[serde(skip_serializing_if = "is_default")]
    pub set: Settings,
    #[serde(skip_serializing_if = "is_default")]
    pub steps: Option<Size>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_steps: Option<usize>,
    #[serde(skip_serializing_if = "is_default")]
    pub in_order: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub out_of_bounds: crate::OutOfBounds,
    #[serde(skip_serializing_if = "is_default")]
    pub final_rows: Option<(String, usize)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matmul: Option<Box<Matmul>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spmv: Option<Box<Spmv>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nearest: Option<Box<Nearest>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub primitive: Option<Box<Primitive>>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Procedure {
    pub handle: u64,
    pub type_id: String,
    /// Their lengths are those of one frame.
    #[serde(default)]
    pub inputs: Vec<Label>,
    #[serde(default)]
    pub outputs: Vec<Label>,
    #[serde(default)]
    pub state: Vec<Slot>,
    #[serde(default)]
    pub constants: Vec<Slot>,
    #[serde(default)]
    pub set: Settings,
    pub stages: Vec<Stage>,
}

/// Its inputs are the message's arrays, by their names.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Call {
    pub instance: u64,
    pub frames: Option<usize>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub set: Settings,
    /// In place of the procedure's own, for this call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stages: Option<Vec<Stage>>,
}
