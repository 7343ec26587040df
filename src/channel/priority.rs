/// How much of a device's time a job gets, as set by [`Engine::priority`](crate::Engine::priority).
///
/// Jobs that run together share the time in the ratio 256 : 16 : 1, in the order of the variants, so none
/// starves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// For work with a deadline.
    RealTime,
    /// The default.
    #[default]
    Normal,
    /// For work that nobody is waiting for.
    Background,
}

impl Priority {
    /// The highest first.
    pub(crate) const ALL: [Self; 3] = [Self::RealTime, Self::Normal, Self::Background];

    pub(crate) fn weight(self) -> f64 {
        match self {
            Self::RealTime => 256.0,
            Self::Normal => 16.0,
            Self::Background => 1.0,
        }
    }
}
