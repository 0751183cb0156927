//! Meters a script's steps and stack depth. c/meter.h is the C side.

use std::ffi::{c_int, c_void};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    Steps = 1,
    Memory = 2,
    /// A recursion that QuickJS does not check went too deep. Checked ones throw a `RangeError`.
    Depth = 3,
    /// QuickJS failed, or a function that the engine called threw an exception.
    Internal = 4,
}

/// The steps that a run has left.
#[repr(transparent)]
pub struct StepBudget(pub(crate) i64);

impl StepBudget {
    /// Call this before the work, and do the work only if it succeeds.
    pub fn spend(&mut self, steps: usize) -> Result<(), String> {
        self.0 = self.0.saturating_sub(i64::try_from(steps).unwrap_or(i64::MAX));
        if self.0 < 0 { Err("There are no steps left.".into()) } else { Ok(()) }
    }
}

#[repr(C)]
pub struct ScriptMeter {
    pub steps_left: StepBudget,
    pub depth: u64,
    pub heap: usize,
    pub run_context: *mut c_void,
}

unsafe extern "C" {
    pub safe fn meter_of_thread() -> *mut ScriptMeter;
    fn meter_run(work: unsafe extern "C" fn()) -> c_int;
    fn meter_stop(why: c_int) -> !;
}

/// # Safety
/// `work` must own nothing with a destructor while it is in the interpreter.
pub unsafe fn run(work: unsafe extern "C" fn()) -> Result<(), StopReason> {
    match unsafe { meter_run(work) } {
        0 => Ok(()),
        1 => Err(StopReason::Steps),
        2 => Err(StopReason::Memory),
        3 => Err(StopReason::Depth),
        _ => Err(StopReason::Internal),
    }
}

/// # Safety
/// Call only inside [`run`]. No frame in between may own anything with a destructor.
pub unsafe fn stop(why: StopReason) -> ! {
    unsafe { meter_stop(why as c_int) }
}

/// # Safety
/// As for [`stop`].
pub unsafe fn charge(steps: usize) {
    unsafe {
        let left = &mut (*meter_of_thread()).steps_left.0;
        *left = left.saturating_sub(steps as i64);
        if *left < 0 {
            stop(StopReason::Steps);
        }
    }
}
