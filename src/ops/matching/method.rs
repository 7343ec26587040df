//! The ways in which a search finds the rows that it must measure.

/// They are tried in this order. Each that the device cannot use is passed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    /// Lower bounds choose a few groups to measure.
    Screen,
    /// Lower bounds flag every row that could beat those of a sample. It suits rows that are too close together for a screen.
    Sieve,
    Direct,
}

impl Method {
    /// The one for the queries that this one leaves unsettled.
    pub fn fallback(self) -> Self {
        if self == Self::Screen { Self::Sieve } else { Self::Direct }
    }
}
