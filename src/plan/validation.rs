//! Which kernels that need an optional feature may be used on a device.

use crate::memo::Memo;
use crate::{ErrorKind, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Optional {
    Never,
    #[default]
    WhereFaster,
    /// For tests: on any shape, and on a software device too.
    Always,
}

impl Optional {
    pub fn from_env() -> Self {
        match std::env::var("GPUSLICE_OPTIONAL_KERNELS").as_deref() {
            Ok("0") => Self::Never,
            Ok("always") => Self::Always,
            _ => Self::WhereFaster,
        }
    }
}

#[derive(Default)]
pub(crate) struct KernelValidation {
    optional: Optional,
    verdicts: Memo<String, bool>,
}

impl KernelValidation {
    pub fn new(optional: Optional) -> Self {
        Self { optional, ..Self::default() }
    }

    pub fn wants(&self, is_faster: bool) -> bool {
        self.optional == Optional::Always || self.optional == Optional::WhereFaster && is_faster
    }

    /// The first time, this waits for `check`, which must not ask about the same kernel. A failure that is not the kernel's own
    /// is no verdict, as the bits of a result would then depend on chance.
    pub fn passes(&self, name: &str, check: impl FnOnce() -> Result<bool>) -> Result<bool> {
        self.verdicts.get_or_make(name.into(), || {
            let cause = match check() {
                Ok(true) => return Ok(true),
                Ok(false) => "its answer was wrong".into(),
                Err(error) if matches!(error.kind(), ErrorKind::Kernel | ErrorKind::Internal) => {
                    error.message().to_owned()
                }
                Err(error) => return Err(error),
            };
            log::warn!("{name} has failed its check, and will not be used: {cause}");
            Ok(false)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;

    #[test]
    fn only_a_kernels_own_failure_is_remembered() {
        let (validation, failing) = (KernelValidation::default(), |kind| move || Err(Error::new(kind, "no")));
        assert!(validation.passes("a", failing(ErrorKind::DeviceLost)).is_err());
        assert!(
            validation.passes("a", || Ok(true)).unwrap() && validation.passes("a", || Ok(false)).unwrap()
        );
        assert!(!validation.passes("b", failing(ErrorKind::Kernel)).unwrap());
        assert!(
            !validation.passes("b", || Ok(true)).unwrap() && !validation.passes("c", || Ok(false)).unwrap()
        );
    }
}
