//! Why an app gave no response.

use troika_quickjs::{HEAP_BYTES, StopReason};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InvocationError {
    Stopped(StopReason),
    /// A message written by Troika, which is safe to show to any client.
    Rejected(String),
    /// The message may contain the app's data, so it goes only to the log.
    Threw(String),
}

impl InvocationError {
    pub fn for_log(&self, steps_max: u64) -> String {
        match self {
            Self::Stopped(StopReason::Steps) => {
                format!("The app took more than {} million steps.", steps_max / 1_000_000)
            }
            Self::Stopped(StopReason::Memory) => {
                format!("The app took more than {} MiB of memory.", HEAP_BYTES >> 20)
            }
            Self::Stopped(StopReason::Depth) => "The app's stack grew too deep.".into(),
            Self::Stopped(StopReason::Internal) => "The app broke its interpreter.".into(),
            Self::Rejected(why) | Self::Threw(why) => why.clone(),
        }
    }

    pub fn for_client(&self, steps_max: u64) -> String {
        match self {
            Self::Threw(_) => "The app threw an exception. `troika app logs` has it.".into(),
            _ => self.for_log(steps_max),
        }
    }
}
