//! Which kernels that need an optional feature may be used on a device.

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock};

use crate::util::lock;
use crate::{Engine, ErrorKind, Result};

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

type Opener = Box<dyn Fn() -> Option<Engine> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Vetting {
    optional: Optional,
    /// Gives an engine whose jobs go to this device, unless it has closed.
    engine: OnceLock<Opener>,
    verdicts: Mutex<HashMap<String, bool>>,
}

impl Vetting {
    pub fn new(optional: Optional) -> Self {
        Self { optional, ..Self::default() }
    }

    pub fn run_on(&self, engine: impl Fn() -> Option<Engine> + Send + Sync + 'static) {
        self.engine.get_or_init(|| Box::new(engine));
    }

    pub fn wants(&self, is_faster: bool) -> bool {
        self.optional == Optional::Always || self.optional == Optional::WhereFaster && is_faster
    }

    /// The first time, this waits for `check`, which must not ask again. A failure that is not the kernel's own
    /// is no verdict, as the bits of a result would then depend on chance.
    pub fn passes(&self, name: &str, check: impl FnOnce(&Engine) -> Result<bool>) -> Result<bool> {
        let mut verdicts = lock(&self.verdicts);
        if let Some(&verdict) = verdicts.get(name) {
            return Ok(verdict);
        }
        let Some(engine) = self.engine.get().and_then(|open| open()) else { return Ok(false) };
        let cause = match check(&engine) {
            Ok(is_right) => (!is_right).then(|| "its answer was wrong".into()),
            Err(error) if matches!(error.kind(), ErrorKind::Kernel | ErrorKind::Internal) => {
                Some(error.message().to_owned())
            }
            Err(error) => return Err(error),
        };
        cause
            .iter()
            .for_each(|cause| log::warn!("{name} has failed its check, and will not be used: {cause}"));
        Ok(*verdicts.entry(name.into()).or_insert(cause.is_none()))
    }
}

#[cfg(test)]
mod tests {
    use crate::{Engine, Error, ErrorKind};

    #[test]
    fn only_a_kernels_own_failure_is_remembered() {
        let engine = Engine::new().unwrap();
        let vetting = &engine.gpu().unwrap().0.vetting;
        let failing = |kind| move |_: &Engine| Err(Error::new(kind, "no"));
        assert!(vetting.passes("a", failing(ErrorKind::DeviceLost)).is_err());
        assert!(vetting.passes("a", |_| Ok(true)).unwrap() && vetting.passes("a", |_| Ok(false)).unwrap());
        assert!(!vetting.passes("b", failing(ErrorKind::Kernel)).unwrap());
        assert!(!vetting.passes("b", |_| Ok(true)).unwrap() && !vetting.passes("c", |_| Ok(false)).unwrap());
    }
}
