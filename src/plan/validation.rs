//! Which kernels that need an optional feature may be used on a device.

use std::time::Instant;

use crate::disk_cache::DiskCache;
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
    /// It has an empty entry for each check that this build has seen pass. A failure is not kept there, so that no stale
    /// entry can turn a kernel off, and with that change the bits of a result.
    disk: DiskCache,
}

impl KernelValidation {
    pub fn new(optional: Optional) -> Self {
        Self { optional, ..Self::default() }
    }

    pub fn remembered_in(self, disk: DiskCache) -> Self {
        Self { disk, ..self }
    }

    pub fn wants(&self, is_faster: bool) -> bool {
        self.optional == Optional::Always || self.optional == Optional::WhereFaster && is_faster
    }

    /// The first time, this waits for `check`, which must not ask about the same kernel. A failure that is not the kernel's own
    /// is no verdict, as the bits of a result would then depend on chance.
    pub fn passes(&self, name: &str, check: impl FnOnce() -> Result<bool>) -> Result<bool> {
        self.verdicts.get_or_make(name.into(), || {
            let (key, started) = (("check", name), Instant::now());
            if self.disk.read(key).is_some() {
                log::debug!("{name}: its check has passed in an earlier process");
                return Ok(true);
            }
            let cause = match check() {
                Ok(true) => {
                    log::debug!("{name}: passed its check in {:.1?}", started.elapsed());
                    self.disk.write(key, Vec::new());
                    return Ok(true);
                }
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

    #[test]
    fn a_later_process_skips_only_the_checks_that_have_passed() {
        let folder = tempfile::tempdir().unwrap();
        let disk = DiskCache::in_folder(folder.path());
        let process = |answers: [bool; 2]| {
            let validation = KernelValidation::default().remembered_in(disk.clone());
            let verdicts = [0, 1].map(|at| validation.passes(["a", "b"][at], || Ok(answers[at])).unwrap());
            disk.finish(Instant::now() + std::time::Duration::from_secs(60));
            verdicts
        };
        assert_eq!(process([true, false]), [true, false]);
        assert_eq!(process([false, false]), [true, false]);
        assert_eq!(process([false, true]), [true, true]);
    }
}
