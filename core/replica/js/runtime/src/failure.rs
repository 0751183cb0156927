//! Why an app gave no response.

use troika_quickjs::{HEAP_BYTES, Stop};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    Stopped(Stop),
    /// Words of Troika's own, which anyone may see.
    Refused(String),
    /// It may hold the app's data, so only the log has it.
    Threw(String),
}

impl Failure {
    pub fn for_log(&self, steps_max: u64) -> String {
        match self {
            Self::Stopped(Stop::Steps) => {
                format!("The app took more than {} million steps.", steps_max / 1_000_000)
            }
            Self::Stopped(Stop::Memory) => {
                format!("The app took more than {} MiB of memory.", HEAP_BYTES >> 20)
            }
            Self::Stopped(Stop::Depth) => "The app's stack grew too deep.".into(),
            Self::Stopped(Stop::Broken) => "The app broke its interpreter.".into(),
            Self::Refused(why) | Self::Threw(why) => why.clone(),
        }
    }

    pub fn for_client(&self, steps_max: u64) -> String {
        match self {
            Self::Threw(_) => "The app threw an exception. `troika app logs` has it.".into(),
            _ => self.for_log(steps_max),
        }
    }
}
