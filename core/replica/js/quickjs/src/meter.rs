//! What a script has used. c/meter.h is the other side of this.

use std::ffi::{c_int, c_void};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Steps = 1,
    Memory = 2,
    /// In a recursion that QuickJS does not check. Others get a `RangeError`.
    Depth = 3,
    /// QuickJS gave up, or a function that the engine called has thrown.
    Broken = 4,
}

/// Those that a run has left.
#[repr(transparent)]
pub struct Steps(pub(crate) i64);

impl Steps {
    /// Call it before the work, and do that only if this succeeds.
    pub fn spend(&mut self, steps: usize) -> Result<(), String> {
        self.0 = self.0.saturating_sub(i64::try_from(steps).unwrap_or(i64::MAX));
        if self.0 < 0 { Err("There are no steps left.".into()) } else { Ok(()) }
    }
}

#[repr(C)]
pub struct Meter {
    pub steps_left: Steps,
    pub depth: u64,
    pub heap: usize,
    pub session: *mut c_void,
}

unsafe extern "C" {
    pub safe fn meter_of_thread() -> *mut Meter;
    fn meter_run(work: unsafe extern "C" fn()) -> c_int;
    fn meter_stop(why: c_int) -> !;
}

/// # Safety
/// `work` must own nothing with a destructor while it is in the interpreter.
pub unsafe fn run(work: unsafe extern "C" fn()) -> Result<(), Stop> {
    match unsafe { meter_run(work) } {
        0 => Ok(()),
        1 => Err(Stop::Steps),
        2 => Err(Stop::Memory),
        3 => Err(Stop::Depth),
        _ => Err(Stop::Broken),
    }
}

/// # Safety
/// Only below [`run`], and no frame since may own anything with a destructor.
pub unsafe fn stop(why: Stop) -> ! {
    unsafe { meter_stop(why as c_int) }
}

/// # Safety
/// As for [`stop`].
pub unsafe fn charge(steps: usize) {
    unsafe {
        let left = &mut (*meter_of_thread()).steps_left.0;
        *left = left.saturating_sub(steps as i64);
        if *left < 0 {
            stop(Stop::Steps);
        }
    }
}
