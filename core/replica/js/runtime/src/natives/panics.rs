//! Catches panics in libraries. They parse untrusted input on every replica, so one panic would
//! stop all replicas.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Returns `None` if `work` panics. The process's panic hook, which aborts, is skipped.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_CATCHING.get() {
                earlier(panic);
            }
        }));
    });
    IS_CATCHING.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CATCHING.set(false);
    result.ok()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn the_panic_hook_runs_only_for_uncaught_panics() {
        static HOOK_CALLS: AtomicUsize = AtomicUsize::new(0);
        panic::set_hook(Box::new(|_| _ = HOOK_CALLS.fetch_add(1, Ordering::SeqCst)));
        assert_eq!([catch_panic(|| panic!()), catch_panic(|| 1)], [None, Some(1)]);
        assert_eq!(HOOK_CALLS.load(Ordering::SeqCst), 0);
        assert!(panic::catch_unwind(|| panic!()).is_err());
        assert_eq!(HOOK_CALLS.load(Ordering::SeqCst), 1);
    }
}
