//! The raw arrays that follow a header. Every supported platform is little-endian, as they are.

use std::io::{self, Read};
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use serde::{Deserialize, Serialize};

use crate::data::Place;
use crate::{Data, Error, Result};

/// An array's memory starts at this many words, and doubles only as its bytes arrive.
const FIRST_WORDS: usize = 8 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Element {
    #[default]
    U8,
    F16,
    F32,
    F64,
    I32,
    U32,
    I64,
    U64,
}

/// Evaluates an expression with `$ty` as the Rust type of an element.
macro_rules! with_element {
    ($element:expr, $ty:ident => $body:expr) => {
        with_element!($element, $ty => $body; U8 u8, F16 half::f16, F32 f32, F64 f64, I32 i32, U32 u32, I64 i64, U64 u64)
    };
    ($element:expr, $ty:ident => $body:expr; $($variant:ident $own:ty),*) => {
        match $element {$(
            $crate::protocol::Element::$variant => {
                type $ty = $own;
                $body
            }
        )*}
    };
}
pub(crate) use with_element;

impl Element {
    pub fn bytes(self) -> usize {
        with_element!(self, T => size_of::<T>())
    }

    /// What values of a Rust type travel as: the scalar that they are made of, or else bytes.
    pub fn named(type_name: &str) -> Self {
        match crate::util::scalar_in(type_name) {
            Some("f16") => Self::F16,
            Some("f32") => Self::F32,
            Some("f64") => Self::F64,
            Some("i32") => Self::I32,
            Some("u32") => Self::U32,
            Some("i64") => Self::I64,
            Some("u64") => Self::U64,
            _ => Self::U8,
        }
    }

    pub fn of<T>() -> Self {
        Self::named(std::any::type_name::<T>())
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// How a header announces an array.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Label {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(rename = "type")]
    pub element: Element,
    pub length: usize,
}

impl Label {
    pub fn bytes(&self) -> u64 {
        (self.length as u64).saturating_mul(self.element.bytes() as u64)
    }
}

/// An array that has arrived, aligned for any element.
#[derive(Clone, Debug)]
pub(crate) struct Array {
    pub label: Label,
    words: Arc<Vec<u64>>,
}

struct Typed<T>(Array, PhantomData<T>);

impl<T: Pod> AsRef<[T]> for Typed<T> {
    fn as_ref(&self) -> &[T] {
        bytemuck::cast_slice(self.0.bytes())
    }
}

impl Array {
    pub(super) fn read(label: Label, from: &mut impl Read) -> io::Result<Self> {
        let (bytes, mut words) = (label.bytes(), Vec::<u64>::new());
        while 8 * (words.len() as u64) < bytes {
            let had = words.len();
            let grown = (bytes.div_ceil(8) as usize).min(FIRST_WORDS.max(2 * had));
            words.try_reserve_exact(grown - had)?;
            words.resize(grown, 0);
            from.read_exact(
                &mut bytemuck::cast_slice_mut(&mut words)[8 * had..(bytes as usize).min(8 * grown)],
            )?;
        }
        Ok(Self { label, words: Arc::new(words) })
    }

    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.label.bytes() as usize]
    }

    pub fn values<T: Pod>(&self) -> Result<&[T]> {
        let (own, wanted) = (self.label.element, Element::of::<T>());
        let values = bytemuck::try_cast_slice(self.bytes()).ok().filter(|_| own == wanted);
        values.ok_or_else(|| {
            let (length, whole) = (self.label.length, size_of::<T>() / wanted.bytes());
            let rows = if whole > 1 { format!(" in rows of {whole}") } else { String::new() };
            Error::input(format!(
                "an array has {length} of {}, where {}{rows} is needed",
                own.name(),
                wanted.name()
            ))
        })
    }

    /// Shares it with a job.
    pub fn data<T: Pod + Send + Sync>(&self) -> Result<Data<'static, T>> {
        self.values::<T>().map(|_| self.reinterpreted())
    }

    /// The same, whatever its type. Its bytes must be whole `T`s.
    pub fn reinterpreted<T: Pod + Send + Sync>(&self) -> Data<'static, T> {
        Data(Place::Shared(Arc::new(Typed(self.clone(), PhantomData))))
    }
}

struct AsBytes<V, T>(V, PhantomData<T>);

impl<T: Pod, V: AsRef<[T]>> AsRef<[u8]> for AsBytes<V, T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(self.0.as_ref())
    }
}

/// The arrays of a message that is to be sent.
#[derive(Default)]
pub(crate) struct Payload<'a> {
    pub(super) labels: Vec<Label>,
    pub(super) contents: Vec<Box<dyn AsRef<[u8]> + Send + 'a>>,
}

impl<'a> Payload<'a> {
    /// Returns the array's number. The name may be empty.
    pub fn add<T: Pod + Send>(&mut self, name: &str, values: impl AsRef<[T]> + Send + 'a) -> usize {
        self.add_as(name, Element::of::<T>(), values)
    }

    /// The same for values that hold the bits of another type.
    pub fn add_as<T: Pod + Send>(
        &mut self,
        name: &str,
        element: Element,
        values: impl AsRef<[T]> + Send + 'a,
    ) -> usize {
        self.add_bytes(name, element, AsBytes(values, PhantomData))
    }

    pub fn add_bytes(&mut self, name: &str, element: Element, bytes: impl AsRef<[u8]> + Send + 'a) -> usize {
        self.labels.push(Label {
            name: name.into(),
            element,
            length: bytes.as_ref().len() / element.bytes(),
        });
        self.contents.push(Box::new(bytes));
        self.labels.len() - 1
    }

    pub fn of<T: Pod + Send>(name: &str, values: impl AsRef<[T]> + Send + 'a) -> Self {
        let mut payload = Self::default();
        payload.add(name, values);
        payload
    }

    pub fn bytes(&self) -> u64 {
        self.labels.iter().map(Label::bytes).sum()
    }
}
