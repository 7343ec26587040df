//! Rows to match, and the pieces in which devices keep them.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use super::values::{Component, Kind, Values};
use crate::plan::{Cached, Resident};
use crate::util::{even, lock, pieces};
use crate::{Data, Error, Result};

const MAX_WIDTH: usize = 16_384;
/// Indices are `u32`s, and the last one means no row.
const MAX_ROWS: usize = u32::MAX as usize - 1;
/// Rows are padded to a multiple of this on the device.
const ROW_ALIGNMENT: usize = 16;
/// Added rows join the last piece while that is this small, at the price of uploading it again.
const SMALL_PIECE_BYTES: usize = 4 << 20;

#[derive(Clone)]
struct Image<'a> {
    values: Values<'a>,
    /// Its rows among those of all the images.
    rows: Range<usize>,
}

/// Rows that share a buffer on a device.
#[derive(Clone)]
pub(super) struct Piece {
    pub rows: Range<usize>,
    pub copy: Arc<Cached>,
}

/// What `sample.rs` keeps with a train set, first for its rows and then for their directions.
#[derive(Default)]
pub(super) struct Samples {
    pub centres: [OnceLock<Vec<f32>>; 2],
    pub probed: [OnceLock<Vec<f32>>; 2],
}

/// Feature vectors to match, as queries or as the train set that is searched. Each is a row, and all have the
/// same width and type. They may come from one or more images.
///
/// The values are checked once, on creation. An engine uploads them when it first needs them, and caches the
/// upload while they are alive and it has room, so create them once and search many times. Clones share the
/// values and the uploads.
///
/// ```
/// use gpuslice::{Descriptors, Engine};
///
/// let mut train = Descriptors::new(vec![0.0_f32, 0.0, 5.0, 5.0], 2)?;
/// train.add(&Descriptors::new(vec![9.0_f32, 9.0, 3.0, 4.0], 2)?)?;
/// let query = Descriptors::new(&[3.0_f32, 3.0], 2)?;
/// let best = Engine::new()?.nearest(&query, &train).run()?[0];
/// assert_eq!((best.image, best.train, best.distance), (1, 1, 1.0));
/// # Ok::<(), gpuslice::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Descriptors<'a> {
    images: Arc<Vec<Image<'a>>>,
    width: usize,
    pub(super) kind: Kind,
    /// The first row that is too small for its direction to be found.
    pub(super) faint: Option<usize>,
    /// By the most rows in a piece.
    pieces: Arc<Mutex<HashMap<usize, Vec<Piece>>>>,
    pub(super) on_servers: Arc<Cached>,
    pub(super) samples: Arc<Samples>,
}

impl<'a> Descriptors<'a> {
    /// Takes one image's descriptors, row after row. `width` is 1 to 16,384. Values must be finite, and no
    /// larger than 1e16.
    ///
    /// The values may be in a [`Buffer`](crate::Buffer). Each search then reads and checks the buffer's
    /// current contents.
    pub fn new<T: Component>(values: impl Into<Data<'a, T>>, width: usize) -> Result<Self> {
        let values = values.into();
        let len = values.len();
        if width > MAX_WIDTH || width == 0 && len > 0 {
            return Err(Error::input(format!("a descriptor has 1 to {MAX_WIDTH} values, not {width}")));
        }
        if !len.is_multiple_of(width) {
            return Err(Error::input(format!("{len} values are not whole rows of {width}")));
        }
        let (values, rows) = (T::erase(values), 0..checked_rows(len / width.max(1))?);
        let (kind, faint) = (values.kind(), values.check(width)?);
        Ok(Self {
            images: Arc::new(vec![Image { values, rows }]),
            width,
            kind,
            faint,
            pieces: Arc::default(),
            on_servers: Arc::default(),
            samples: Arc::default(),
        })
    }

    /// Appends the images of `more`, which are numbered after the existing ones. Images that were already
    /// uploaded stay on the device.
    pub fn add(&mut self, more: &Self) -> Result<()> {
        if self.buffer().or(more.buffer()).is_some() {
            return Err(Error::input(
                "descriptors in a buffer are one image, and cannot be joined with others",
            ));
        }
        self.check_alike(more, ["the set", "what is added"])?;
        let before = self.len();
        checked_rows(before + more.len())?;
        if before == 0 {
            (self.width, self.kind) = (more.width, more.kind);
        }
        self.faint = self.faint.or(more.faint.map(|row| before + row));
        let moved = |image: &Image<'a>| Image {
            values: image.values.clone(),
            rows: before + image.rows.start..before + image.rows.end,
        };
        Arc::make_mut(&mut self.images).extend(more.images.iter().map(moved));
        let pieces = lock(&self.pieces).clone();
        (self.pieces, self.on_servers, self.samples) =
            (Arc::new(Mutex::new(pieces)), Arc::default(), Arc::default());
        Ok(())
    }

    /// The number of rows in all its images.
    pub fn len(&self) -> usize {
        self.images.last().map_or(0, |image| image.rows.end)
    }

    /// Whether it has no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of values in a row.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The number of images.
    pub fn images(&self) -> usize {
        self.images.len()
    }

    /// Descriptors with no rows go with any others.
    pub(super) fn check_alike(&self, other: &Self, [own_name, other_name]: [&str; 2]) -> Result<()> {
        if self.is_empty() || other.is_empty() || (self.width, self.kind) == (other.width, other.kind) {
            return Ok(());
        }
        let [own, theirs] = [self, other].map(|set| format!("rows of {} {}", set.width, set.kind.name()));
        let what = if self.width == other.width { "types" } else { "widths" };
        Err(Error::input(format!(
            "{own_name} has {own} and {other_name} has {theirs}: the {what} must be equal"
        )))
    }

    /// The same for clones, and for no others that are alive.
    pub(super) fn identity(&self) -> usize {
        Arc::as_ptr(&self.pieces) as usize
    }

    /// The buffer that holds them, if they are not on the host.
    pub(in crate::ops) fn buffer(&self) -> Option<&Arc<Resident>> {
        self.images.first()?.values.on_device()
    }

    pub(super) fn is_on_a_device(&self) -> bool {
        lock(&self.pieces).values().flat_map(|pieces| pieces.first()).any(|piece| piece.copy.is_on_a_device())
    }

    pub(super) fn row_bytes(&self) -> usize {
        self.width * self.kind.bytes()
    }

    /// The bytes from one row to the next on the device.
    pub(super) fn pitch(&self) -> usize {
        self.row_bytes().next_multiple_of(ROW_ALIGNMENT)
    }

    /// The image that a row is in, and its place there.
    #[inline]
    pub(super) fn locate(&self, row: usize) -> (usize, usize) {
        if self.images.len() == 1 {
            return (0, row);
        }
        let image = self.images.partition_point(|image| image.rows.end <= row);
        (image, row - self.images[image].rows.start)
    }

    /// The bytes from a row to the end of its image.
    pub(super) fn onward(&self, row: usize) -> &[u8] {
        let (image, row) = self.locate(row);
        &self.images[image].values.bytes()[row * self.row_bytes()..]
    }

    pub(super) fn image_bytes(&self) -> impl Iterator<Item = &[u8]> {
        self.images.iter().map(|image| image.values.bytes())
    }

    /// All the rows, in pieces of at most `most_bytes` or one row. Later calls give the same pieces.
    pub(super) fn pieces(&self, most_bytes: usize) -> Vec<Piece> {
        let most = (most_bytes / self.pitch()).max(1);
        let mut known = lock(&self.pieces);
        let known = known.entry(most).or_default();
        let end = |known: &[Piece]| known.last().map_or(0, |piece| piece.rows.end);
        if end(known) < self.len() {
            known.pop_if(|last| last.rows.len() * self.pitch() < SMALL_PIECE_BYTES.min(most_bytes / 2));
            let new = end(known)..self.len();
            let size = even(new.len(), most);
            known.extend(pieces(new, size).map(|rows| Piece { rows, copy: Arc::default() }));
        }
        known.clone()
    }
}

fn checked_rows(rows: usize) -> Result<usize> {
    if rows > MAX_ROWS {
        return Err(Error::input(format!("{rows} descriptors are more than the limit of {MAX_ROWS}")));
    }
    Ok(rows)
}

impl fmt::Debug for Descriptors<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rows, kind) = (self.len(), self.kind.name());
        write!(f, "Descriptors {rows} x {} {kind}, images: {}", self.width, self.images())
    }
}
