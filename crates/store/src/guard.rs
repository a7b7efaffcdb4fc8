//! Stands between a node and its disk, and decides what each fault means.
//!
//! - A change that finds no room is tried again with space from the reserve. If that does
//!   not help, it fails, and may be tried again later.
//! - Any other failed change is final, and so is a failed sync whatever its cause: the system may have
//!   dropped the pages, and a second sync would succeed without them.
//! - A call that passes its deadline is final too, as a node whose disk hangs still looks alive.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::reserve::{Level, Reserve};
use crate::{Disk, DiskFile, FileId, Result, Space, StoreError};

/// A deadline is counted in steps that the watchdog is awake for, so a paused process does not run it out.
const DEADLINE_STEPS: u32 = 20;
const FOLDER: &str = "the data folder";

/// A disk under those rules. After a final fault, no change and no sync succeeds again.
#[derive(Clone)]
pub struct Guard(Arc<Shared>);

struct Shared {
    disk: Arc<dyn Disk>,
    reserve: Reserve,
    calls: Mutex<Calls>,
    failure: OnceLock<StoreError>,
    on_failure: Box<dyn Fn(StoreError) + Send + Sync>,
}

/// The calls that are under way, the oldest first, each with its file and the step at which it began.
#[derive(Default)]
struct Calls {
    open: BTreeMap<u64, (Arc<str>, u32)>,
    last: u64,
    step: u32,
}

struct GuardedFile {
    shared: Arc<Shared>,
    name: Arc<str>,
    file: Box<dyn DiskFile>,
}

impl Guard {
    /// Guards `disk`, on which no call may take longer than `deadline`. The first final fault goes to `on_failure`.
    pub fn new(
        disk: Arc<dyn Disk>,
        deadline: Duration,
        on_failure: impl Fn(StoreError) + Send + Sync + 'static,
    ) -> Result<Self> {
        let shared = Arc::new(Shared {
            reserve: Reserve::new(disk.clone()),
            disk,
            calls: Mutex::default(),
            failure: OnceLock::new(),
            on_failure: Box::new(on_failure),
        });
        let watched = Arc::downgrade(&shared);
        let watchdog =
            std::thread::Builder::new().name("disk".into()).spawn(move || watch(watched, deadline));
        watchdog.map_err(|error| StoreError::Failed(format!("cannot start the disk's watchdog: {error}")))?;
        Ok(Self(shared))
    }

    /// Looks at the free space, and tops up the reserve from it.
    pub fn survey(&self) -> Result<()> {
        self.0.finally(&FOLDER.into(), || self.0.reserve.survey())
    }

    /// How full the disk is. This does not wait for it.
    pub fn level(&self) -> Level {
        self.0.reserve.level()
    }

    fn file(&self, name: Arc<str>, file: Box<dyn DiskFile>) -> Box<dyn DiskFile> {
        Box::new(GuardedFile { shared: self.0.clone(), name, file })
    }
}

fn watch(shared: Weak<Shared>, deadline: Duration) {
    loop {
        std::thread::sleep(deadline / DEADLINE_STEPS);
        let Some(shared) = shared.upgrade() else { return };
        let mut calls = shared.calls.lock();
        calls.step += 1;
        if let Some((name, _)) = calls.open.values().next().filter(|(_, at)| calls.step - at > DEADLINE_STEPS)
        {
            shared.fail(format!("the disk hangs: a call on {name} has taken over {deadline:?}"));
            return;
        }
    }
}

impl Shared {
    fn fail(&self, cause: String) -> StoreError {
        let error = StoreError::Failed(cause);
        if self.failure.set(error.clone()).is_ok() {
            (self.on_failure)(error.clone());
        }
        error
    }

    fn timed<T>(&self, name: &Arc<str>, call: impl FnOnce() -> T) -> T {
        let number = {
            let Calls { open, last, step } = &mut *self.calls.lock();
            *last += 1;
            open.insert(*last, (name.clone(), *step));
            *last
        };
        let result = call();
        self.calls.lock().open.remove(&number);
        result
    }

    /// Makes a call whose failure is final. It does not count if the disk has failed before it ends.
    fn finally<T>(&self, name: &Arc<str>, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let check = || self.failure.get().cloned().map_or(Ok(()), Err);
        check()?;
        let done = self.timed(name, call).map_err(|error| self.fail(error.to_string()))?;
        check().map(|()| done)
    }

    /// Makes a change that needs about `bytes` of room, and that can be repeated.
    fn change<T>(&self, name: &Arc<str>, bytes: usize, change: impl Fn() -> Result<T>) -> Result<T> {
        self.finally(name, || {
            loop {
                match change() {
                    Err(StoreError::Full(_))
                        if self.reserve.lend(bytes as u64, name.ends_with(FileId::SUFFIX))? => {}
                    Err(full @ StoreError::Full(_)) => return Ok(Err(full)),
                    done => return done.map(Ok),
                }
            }
        })?
    }
}

impl Disk for Guard {
    fn list(&self) -> Result<Vec<String>> {
        self.0.timed(&FOLDER.into(), || self.0.disk.list())
    }

    fn space(&self) -> Result<Space> {
        self.0.timed(&FOLDER.into(), || self.0.disk.space())
    }

    fn create(&self, name: &str) -> Result<Box<dyn DiskFile>> {
        let own = name.into();
        self.0.change(&own, 0, || self.0.disk.create(name)).map(|file| self.file(own, file))
    }

    fn open(&self, name: &str) -> Result<Box<dyn DiskFile>> {
        let own = name.into();
        self.0.timed(&own, || self.0.disk.open(name)).map(|file| self.file(own, file))
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.0.change(&from.into(), 0, || self.0.disk.rename(from, to))
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.0.change(&name.into(), 0, || self.0.disk.remove(name))
    }

    fn sync(&self) -> Result<()> {
        self.0.finally(&FOLDER.into(), || self.0.disk.sync())
    }
}

impl DiskFile for GuardedFile {
    fn size(&self) -> Result<u64> {
        self.shared.timed(&self.name, || self.file.size())
    }

    fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        self.shared.timed(&self.name, || self.file.read(offset, length))
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.shared.change(&self.name, bytes.len(), || self.file.write(offset, bytes))
    }

    fn allocate(&self, length: u64) -> Result<()> {
        self.shared.change(&self.name, 0, || self.file.allocate(length))
    }

    fn truncate(&self, length: u64) -> Result<()> {
        self.shared.change(&self.name, 0, || self.file.truncate(length))
    }

    fn sync(&self) -> Result<()> {
        self.shared.finally(&self.name, || self.file.sync())
    }
}
