//! A folder in memory that tells written from durable, and goes wrong at a chosen step.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::folder::{Folder, ReadFile, WriteFile};

/// Far smaller than a real page, so that small files tear in many places.
const PAGE_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    /// This many steps fail, and the process lives.
    Fail(usize),
    /// The process dies. The cache survives.
    Kill,
    /// One step fails, and the process dies at the next.
    FailThenKill,
    PowerLoss,
}

#[derive(Default)]
struct Inode {
    cache: Vec<u8>,
    disk: Vec<u8>,
    /// Bytes before this count as clean, whether or not they reached the disk.
    clean: usize,
    live: Option<u64>,
}

impl Inode {
    /// Writes back the dirty pages that `reaches_disk` picks. The others are lost for good.
    fn write_back(&mut self, mut reaches_disk: impl FnMut() -> bool) {
        while self.clean < self.cache.len() {
            let page = self.clean..(self.clean + 1).next_multiple_of(PAGE_BYTES).min(self.cache.len());
            if reaches_disk() {
                self.disk.resize(page.start, 0);
                self.disk.extend_from_slice(&self.cache[page.clone()]);
            }
            self.clean = page.end;
        }
    }

    fn drop_cache(&mut self) {
        self.cache.clone_from(&self.disk);
        self.clean = self.cache.len();
    }
}

type Names = BTreeMap<String, usize>;
/// A name that goes and a name that comes, together.
type NameChange = (Option<String>, Option<(String, usize)>);

pub struct Machine {
    rng: fastrand::Rng,
    inodes: Vec<Inode>,
    names: Names,
    durable_names: Names,
    /// Changes of names since the last sync, each of which power loss may keep or undo.
    unsynced_names: Vec<NameChange>,
    pub steps: usize,
    pub plan: Option<(usize, Mishap)>,
    pub dead: bool,
}

impl Machine {
    /// Counts a step that changes something, and fails it if the plan says so.
    fn step(&mut self) -> io::Result<()> {
        self.steps += 1;
        let Some((since, mishap)) =
            self.plan.and_then(|(at, mishap)| Some((self.steps.checked_sub(at)?, mishap)))
        else {
            return Ok(());
        };
        match mishap {
            Mishap::Fail(steps) if since >= steps => return Ok(()),
            Mishap::Fail(_) => {}
            Mishap::FailThenKill => self.dead = since > 0,
            Mishap::Kill | Mishap::PowerLoss => self.dead = true,
        }
        Err(io::Error::from_raw_os_error(5))
    }

    fn change_names(&mut self, gone: Option<&str>, added: Option<(&str, usize)>) {
        let change = (gone.map(String::from), added.map(|(name, inode)| (name.to_owned(), inode)));
        apply(&mut self.names, change.clone());
        self.unsynced_names.push(change);
    }

    fn inode(&self, name: &str) -> io::Result<usize> {
        self.names.get(name).copied().ok_or(ErrorKind::NotFound.into())
    }

    pub fn lose_power(&mut self) {
        let rng = &mut self.rng;
        for inode in &mut self.inodes {
            let length = rng.usize(inode.disk.len()..=inode.cache.len().max(inode.disk.len()));
            inode.write_back(|| rng.u8(..4) > 0);
            inode.disk.resize(length, 0);
            inode.drop_cache();
        }
        for change in self.unsynced_names.drain(..).filter(|_| rng.bool()) {
            apply(&mut self.durable_names, change);
        }
        self.names.clone_from(&self.durable_names);
    }
}

fn apply(names: &mut Names, (gone, added): NameChange) {
    names.retain(|name, _| Some(name) != gone.as_ref());
    names.extend(added);
}

#[derive(Clone)]
pub struct SimFolder {
    path: PathBuf,
    machine: Arc<Mutex<Machine>>,
}

impl SimFolder {
    pub fn new(path: &Path, seed: u64) -> Self {
        let machine = Machine {
            rng: fastrand::Rng::with_seed(seed),
            inodes: Vec::new(),
            names: Names::new(),
            durable_names: Names::new(),
            unsynced_names: Vec::new(),
            steps: 0,
            plan: None,
            dead: false,
        };
        Self { path: path.to_owned(), machine: Arc::new(Mutex::new(machine)) }
    }

    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.machine.lock().unwrap()
    }
}

impl Folder for SimFolder {
    fn path(&self) -> &Path {
        &self.path
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.machine().names.keys().cloned().collect())
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn ReadFile>> {
        let machine = self.machine();
        let inode = &machine.inodes[machine.inode(name)?];
        Ok(Box::new(Snapshot { bytes: io::Cursor::new(inode.cache.clone()), live: inode.live }))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn WriteFile>> {
        let mut machine = self.machine();
        machine.step()?;
        if machine.names.contains_key(name) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let inode = machine.inodes.len();
        machine.inodes.push(Inode { live: Some(0), ..Inode::default() });
        machine.change_names(None, Some((name, inode)));
        Ok(Box::new(SimFile { folder: self.clone(), inode }))
    }

    fn create_secret(&self, name: &str) -> io::Result<Box<dyn WriteFile>> {
        self.create(name)
    }

    fn erase(&self, name: &str) -> io::Result<()> {
        {
            let mut machine = self.machine();
            machine.step()?;
            let inode = machine.inode(name)?;
            machine.inodes[inode].disk.fill(0);
            machine.inodes[inode].drop_cache();
        }
        self.remove(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        assert!(!self.machine().names.contains_key(to), "{to} would be replaced");
        self.replace(from, to)
    }

    fn replace(&self, from: &str, to: &str) -> io::Result<()> {
        let mut machine = self.machine();
        machine.step()?;
        let inode = machine.inode(from)?;
        machine.change_names(Some(from), Some((to, inode)));
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut machine = self.machine();
        machine.step()?;
        machine.inode(name)?;
        machine.change_names(Some(name), None);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut machine = self.machine();
        machine.step()?;
        machine.durable_names = machine.names.clone();
        machine.unsynced_names.clear();
        Ok(())
    }

    fn settle(&self, name: &str) -> io::Result<()> {
        let mut machine = self.machine();
        let inode = machine.inode(name)?;
        machine.step()?;
        machine.inodes[inode].write_back(|| true);
        machine.inodes[inode].drop_cache();
        Ok(())
    }
}

struct SimFile {
    folder: SimFolder,
    inode: usize,
}

impl WriteFile for SimFile {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let machine = &mut *self.folder.machine();
        let (was_dead, result) = (machine.dead, machine.step());
        let written = match result {
            Ok(()) => bytes.len(),
            Err(_) if was_dead => 0,
            Err(_) => machine.rng.usize(..=bytes.len()),
        };
        machine.inodes[self.inode].cache.extend_from_slice(&bytes[..written]);
        result
    }

    fn sync(&self) -> io::Result<()> {
        let machine = &mut *self.folder.machine();
        let result = machine.step();
        if !machine.dead {
            machine.inodes[self.inode].write_back(|| result.is_ok() || machine.rng.bool());
        }
        result
    }

    fn announce(&self, bytes: u64) {
        self.folder.machine().inodes[self.inode].live = Some(bytes);
    }

    fn close(&self) {
        self.folder.machine().inodes[self.inode].live = None;
    }
}

impl Drop for SimFile {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.close();
        }
    }
}

struct Snapshot {
    bytes: io::Cursor<Vec<u8>>,
    live: Option<u64>,
}

impl Read for Snapshot {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.read(buffer)
    }
}

impl Seek for Snapshot {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.bytes.seek(to)
    }
}

impl ReadFile for Snapshot {
    fn size(&self) -> io::Result<Option<u64>> {
        Ok(Some(self.bytes.get_ref().len() as u64))
    }

    fn live(&self) -> io::Result<Option<u64>> {
        Ok(self.live)
    }
}
