//! Stops the servers however the run ends.
//!
//! Destructors would not do, because a release build aborts on a panic without running them.

use anyhow::Result;
use parking_lot::Mutex;

type Step = Box<dyn FnOnce() -> Result<()> + Send>;

static STEPS: Mutex<Vec<Step>> = Mutex::new(Vec::new());

/// Leaves `step` for the end of the run.
pub fn defer(step: impl FnOnce() -> Result<()> + Send + 'static) {
    STEPS.lock().push(Box::new(step));
}

/// Takes every step, the latest first. One that fails does not hold up the others.
pub fn run() {
    let steps = std::mem::take(&mut *STEPS.lock());
    let errors: Vec<_> = steps.into_iter().rev().filter_map(|step| step().err()).collect();
    for error in errors {
        eprintln!("A server may still be running: {error:#}");
    }
}

/// Makes a panic on any thread clean up.
pub fn also_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        run();
    }));
}
