//! One heap and one stack, on which snapshots take turns.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::rc::Rc;

use crate::bridge::{self, Realm, Session};
use crate::heap::Books;
use crate::meter::{self, Meter, meter_of_thread};
use crate::{Host, Steps, Stop};

pub const HEAP_BYTES: usize = 64 * 1024 * 1024;
/// 1.5 KiB for each frame that c/instrument.h allows, which is over twice what a build needs.
const STACK_BYTES: usize = 16 * 1024 * 1024;

/// Aligned for anything.
type Word = MaybeUninit<u128>;

/// Pages that were never touched take no memory.
struct Block(*mut [Word]);

impl Block {
    fn new(bytes: usize) -> Self {
        Self(Box::into_raw(Box::new_uninit_slice(bytes / size_of::<Word>())))
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and nothing runs in it any more.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

pub struct Engine {
    heap: Rc<Block>,
    stack: Block,
}

/// It is full of addresses, and so runs only on the engine that made it.
pub struct Snapshot {
    heap: Rc<Block>,
    words: Box<[Word]>,
    realm: Realm,
}

impl Snapshot {
    pub fn size_bytes(&self) -> usize {
        size_of_val(&*self.words)
    }
}

pub struct Run<'a> {
    engine: &'a mut Engine,
    realm: Result<Realm, Stop>,
    /// No more than it was allowed.
    pub steps: u64,
}

impl Run<'_> {
    pub fn ending(&self) -> Result<(), Stop> {
        self.realm.map(drop)
    }

    pub fn snapshot(self) -> Result<Snapshot, Stop> {
        let (realm, heap) = (self.realm?, self.engine.heap.clone());
        // SAFETY: the run has written the books, and it has had the engine since.
        let words =
            unsafe { &(&*heap.0)[..(*heap.0.cast::<Books>()).used_bytes / size_of::<Word>()] };
        Ok(Snapshot { words: words.into(), heap, realm })
    }
}

impl Default for Engine {
    fn default() -> Self {
        Self { heap: Rc::new(Block::new(HEAP_BYTES)), stack: Block::new(STACK_BYTES) }
    }
}

impl Engine {
    /// Makes an interpreter, and evaluates the module `main`. If that exports `onRejection`, it
    /// gets each promise that is rejected, its reason, and whether it has a handler.
    pub fn boot(&mut self, main: &CStr, steps: u64, host: &mut dyn Host) -> Run<'_> {
        // SAFETY: the heap is large enough and aligned, and nothing runs in it.
        unsafe { self.heap.0.cast::<Books>().write(Books::NEW) };
        self.enter(Session::new(host, None, &[main]), steps, bridge::boot)
    }

    /// Calls these exports of the main module, each when all jobs before it have run.
    pub fn run(
        &mut self,
        from: &Snapshot,
        exports: &[&CStr],
        steps: u64,
        host: &mut dyn Host,
    ) -> Run<'_> {
        if !Rc::ptr_eq(&from.heap, &self.heap) {
            return Run { engine: self, realm: Err(Stop::Broken), steps: 0 };
        }
        // SAFETY: the words came from this heap, and nothing runs in it.
        unsafe { (&mut *self.heap.0)[..from.words.len()].copy_from_slice(&from.words) };
        self.enter(Session::new(host, Some(from.realm), exports), steps, bridge::call_exports)
    }

    fn enter(&mut self, mut session: Session, steps: u64, work: unsafe extern "C" fn()) -> Run<'_> {
        let (meter, allowed) = (meter_of_thread(), i64::try_from(steps).unwrap_or(i64::MAX));
        // SAFETY: the meter is this thread's, and is in use only while it has a session. That
        // outlives the work, which keeps to the rule for `longjmp` and cannot unwind.
        let (ending, left) = unsafe {
            if !(*meter).session.is_null() {
                return Run { engine: self, realm: Err(Stop::Broken), steps: 0 };
            }
            meter.write(Meter {
                steps_left: Steps(allowed),
                depth: 0,
                heap: self.heap.0.expose_provenance(),
                session: (&raw mut session).cast(),
            });
            let ending = psm::on_stack(self.stack.0.cast(), STACK_BYTES, || meter::run(work));
            (*meter).session = std::ptr::null_mut();
            (ending, (*meter).steps_left.0.max(0))
        };
        let realm = ending.and(session.realm.ok_or(Stop::Broken));
        Run { engine: self, realm, steps: allowed.abs_diff(left) }
    }

    /// Fills the stack, runs `work`, and sees how much of it that has changed.
    #[cfg(test)]
    pub(crate) fn share_of_stack_used(&mut self, work: impl FnOnce(&mut Self)) -> f64 {
        const PAINT: u128 = u128::MAX / 3;
        unsafe { (*self.stack.0).fill(Word::new(PAINT)) };
        work(self);
        let stack = unsafe { &*self.stack.0 };
        let clean = stack.iter().take_while(|word| unsafe { word.assume_init() } == PAINT);
        1.0 - clean.count() as f64 / stack.len() as f64
    }
}
