//! The engine: one heap and one stack, on which snapshots are restored and run one at a time.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::rc::Rc;

use crate::bridge::{self, Realm, RunContext};
use crate::heap::AllocatorState;
use crate::meter::{self, ScriptMeter, meter_of_thread};
use crate::{ScriptHost, StepBudget, StopReason};

pub const HEAP_BYTES: usize = 64 * 1024 * 1024;
/// 1.5 KiB for each frame that c/instrument.h allows, which is over twice what a build needs.
const STACK_BYTES: usize = 16 * 1024 * 1024;

/// Aligned for any type.
type Word = MaybeUninit<u128>;

/// Pages that were never touched take no memory.
pub(crate) struct Block(pub(crate) *mut [Word]);

impl Block {
    fn new(bytes: usize) -> Self {
        Self(Box::into_raw(Box::new_uninit_slice(bytes / size_of::<Word>())))
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the block came from a box, and no code runs in it any more.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

pub struct Engine {
    heap: Rc<Block>,
    pub(crate) stack: Block,
}

/// A copy of the heap. It contains addresses, so it runs only on the engine that made it.
pub struct HeapSnapshot {
    heap: Rc<Block>,
    words: Box<[Word]>,
    realm: Realm,
}

impl HeapSnapshot {
    pub fn size_bytes(&self) -> usize {
        size_of_val(&*self.words)
    }
}

pub struct RunResult<'a> {
    engine: &'a mut Engine,
    realm: Result<Realm, StopReason>,
    /// The steps used, at most the limit.
    pub steps: u64,
}

impl RunResult<'_> {
    pub fn result(&self) -> Result<(), StopReason> {
        self.realm.map(drop)
    }

    pub fn snapshot(self) -> Result<HeapSnapshot, StopReason> {
        let (realm, heap) = (self.realm?, self.engine.heap.clone());
        // SAFETY: the run initialized the allocator state, and has borrowed the engine since.
        let words = unsafe {
            &(&*heap.0)[..(*heap.0.cast::<AllocatorState>()).used_bytes / size_of::<Word>()]
        };
        Ok(HeapSnapshot { words: words.into(), heap, realm })
    }
}

impl Default for Engine {
    fn default() -> Self {
        Self { heap: Rc::new(Block::new(HEAP_BYTES)), stack: Block::new(STACK_BYTES) }
    }
}

impl Engine {
    /// Creates an interpreter and evaluates the module `main`. If that exports `onRejection`, it is
    /// called with each rejected promise, its reason, and whether it has a handler.
    pub fn boot(&mut self, main: &CStr, steps: u64, host: &mut dyn ScriptHost) -> RunResult<'_> {
        // SAFETY: the heap is large enough and aligned, and nothing runs in it.
        unsafe { self.heap.0.cast::<AllocatorState>().write(AllocatorState::NEW) };
        self.enter(RunContext::new(host, None, &[main]), steps, bridge::boot)
    }

    /// Calls these exports of the main module in order, running all pending jobs after each.
    pub fn run(
        &mut self,
        from: &HeapSnapshot,
        exports: &[&CStr],
        steps: u64,
        host: &mut dyn ScriptHost,
    ) -> RunResult<'_> {
        if !Rc::ptr_eq(&from.heap, &self.heap) {
            return RunResult { engine: self, realm: Err(StopReason::Internal), steps: 0 };
        }
        // SAFETY: the words came from this heap, and nothing runs in it.
        unsafe { (&mut *self.heap.0)[..from.words.len()].copy_from_slice(&from.words) };
        self.enter(RunContext::new(host, Some(from.realm), exports), steps, bridge::call_exports)
    }

    fn enter(
        &mut self,
        mut run_context: RunContext,
        steps: u64,
        work: unsafe extern "C" fn(),
    ) -> RunResult<'_> {
        let (meter, allowed) = (meter_of_thread(), i64::try_from(steps).unwrap_or(i64::MAX));
        // SAFETY: the meter belongs to this thread, and is in use only while it has a run context.
        // The context outlives `work`, which follows the rule for `longjmp` and cannot unwind.
        let (result, left) = unsafe {
            if !(*meter).run_context.is_null() {
                return RunResult { engine: self, realm: Err(StopReason::Internal), steps: 0 };
            }
            meter.write(ScriptMeter {
                steps_left: StepBudget(allowed),
                depth: 0,
                heap: self.heap.0.expose_provenance(),
                run_context: (&raw mut run_context).cast(),
            });
            let result = psm::on_stack(self.stack.0.cast(), STACK_BYTES, || meter::run(work));
            (*meter).run_context = std::ptr::null_mut();
            (result, (*meter).steps_left.0.max(0))
        };
        let realm = result.and(run_context.realm.ok_or(StopReason::Internal));
        RunResult { engine: self, realm, steps: allowed.abs_diff(left) }
    }
}
