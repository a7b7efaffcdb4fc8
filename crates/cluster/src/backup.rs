//! Backups of all tables, and restoring them into any cluster.
//!
//! ```text
//! N.rows      (length:u32 batch)*, the whole rows of one table
//! manifest    "9BAK" version:u32 checksum:u64 contents; written last, so a folder that has it is whole
//! ```
//!
//! A backup knows nothing of nodes or regions, so the cluster that restores it can have any size.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use futures_util::{TryStreamExt, stream};
use ninecell_client::{Batch, Client, KeySample, Schema, Table, TableCopy};
use ninecell_model::{Packed, codec, same_name};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::{Context, Error, Result, fail, files};

const MANIFEST_NAME: &str = "manifest";
const MAGIC: [u8; 4] = *b"9BAK";
const FORMAT_VERSION: u32 = 1;
const ATTEMPTS_MAX: usize = 3;
const BATCHES_IN_FLIGHT: usize = 3;

/// Where the rows of a backup come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// One moment of a working cluster.
    Snapshot,
    /// Whatever the nodes that answer have, with or without a majority.
    Salvage,
}

/// What a backup holds.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    /// Where its rows came from.
    pub origin: Origin,
    /// Its tables.
    pub tables: Vec<SavedTable>,
}

/// One table of a backup.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SavedTable {
    /// Its name.
    pub name: String,
    /// The size of its file.
    pub bytes: u64,
    /// How many spans of ids a salvage found no replica for.
    pub gaps: usize,
    schema: Schema,
    checksum: u64,
    sample: KeySample,
}

impl SavedTable {
    /// How many rows it has.
    pub fn rows(&self) -> u64 {
        self.sample.rows()
    }
}

fn rows_file(folder: &Path, place: usize) -> PathBuf {
    folder.join(format!("{}.rows", place + 1))
}

/// Writes every table into `folder`, which must be empty or absent. It reports the rows so far.
pub async fn back_up(
    admin: &Client,
    folder: &Path,
    origin: Origin,
    mut progress: impl FnMut(u64),
) -> Result<Manifest> {
    files::create_folder(folder)?;
    let _lock = files::lock_folder(folder)?;
    if fs::read_dir(folder).context(format_args!("cannot read {}", folder.display()))?.next().is_some() {
        fail!("{} is not empty; a backup needs a folder of its own", folder.display());
    }
    let mut attempts = 1;
    let tables = loop {
        let saved = save_tables(admin, folder, origin, &mut progress).await;
        match saved.inspect_err(|_| files::empty(folder)) {
            // Every replica of some region has restarted or moved meanwhile.
            Err(ninecell_client::Error::Outdated) if attempts < ATTEMPTS_MAX => attempts += 1,
            saved => break saved?,
        }
    };
    let manifest = Manifest { origin, tables };
    let contents = codec::encode(&manifest);
    let bytes =
        [&MAGIC[..], &FORMAT_VERSION.to_le_bytes(), &xxh3_64(&contents).to_le_bytes(), &contents].concat();
    files::write(&folder.join(MANIFEST_NAME), bytes).map(|()| manifest)
}

async fn save_tables(
    admin: &Client,
    folder: &Path,
    origin: Origin,
    progress: &mut impl FnMut(u64),
) -> ninecell_client::Result<Vec<SavedTable>> {
    let copies = match origin {
        Origin::Snapshot => admin.copy_tables().await?,
        Origin::Salvage => admin.salvage_tables().await?,
    };
    let mut tables: Vec<SavedTable> = Vec::new();
    for copy in copies {
        let before: u64 = tables.iter().map(SavedTable::rows).sum();
        tables
            .push(save_table(copy, &rows_file(folder, tables.len()), |rows| progress(before + rows)).await?);
    }
    Ok(tables)
}

async fn save_table(
    mut copy: TableCopy,
    path: &Path,
    mut progress: impl FnMut(u64),
) -> ninecell_client::Result<SavedTable> {
    let failed = |error: io::Error| {
        ninecell_client::Error::Failed(format!("cannot write {}: {error}", path.display()))
    };
    let file =
        File::options().write(true).create_new(true).mode(files::FILE_MODE).open(path).map_err(failed)?;
    let (mut file, mut hasher) = (BufWriter::new(file), Xxh3::new());
    let (schema, mut sample, mut bytes) = (copy.schema().clone(), KeySample::default(), 0);
    while let Some(rows) = copy.next().await? {
        for row in 0..rows.len() {
            let keyed = || schema.with_row_keys(schema.with_id_keys(rows.slice(row..row + 1)));
            sample.offer(|| Some(keyed().ok()?.keys().get(0).to_key()));
        }
        let Packed(packed) = rows.pack();
        for piece in [&(packed.len() as u32).to_le_bytes(), &packed[..]] {
            file.write_all(piece).map_err(failed)?;
            hasher.update(piece);
            bytes += piece.len() as u64;
        }
        progress(sample.rows());
    }
    file.flush().and_then(|()| file.get_ref().sync_all()).map_err(failed)?;
    Ok(SavedTable {
        name: copy.name().into(),
        bytes,
        gaps: copy.gaps(),
        schema,
        checksum: hasher.digest(),
        sample,
    })
}

/// Reads all of the backup in `folder`, and fails unless it is whole.
pub fn verify(folder: &Path) -> Result<Manifest> {
    let path = folder.join(MANIFEST_NAME);
    if folder.is_dir() && !path.exists() {
        fail!("{} has no manifest, so it is no backup, or one that was not finished", folder.display());
    }
    let bytes = fs::read(&path).context(format_args!("cannot read {}", path.display()))?;
    let damaged =
        |path: &Path| Error(format!("{} is damaged: it does not match its checksum", path.display()));
    let Some((version, rest)) = bytes.strip_prefix(&MAGIC).and_then(<[u8]>::split_first_chunk) else {
        fail!("{} is not the manifest of a Ninecell backup", path.display());
    };
    if u32::from_le_bytes(*version) != FORMAT_VERSION {
        let version = u32::from_le_bytes(*version);
        fail!("the backup has format version {version}, and this build reads version {FORMAT_VERSION}");
    }
    let sound = rest
        .split_first_chunk()
        .filter(|(checksum, contents)| u64::from_le_bytes(**checksum) == xxh3_64(contents));
    let manifest: Manifest = codec::decode(sound.ok_or_else(|| damaged(&path))?.1).context(path.display())?;
    for (place, table) in manifest.tables.iter().enumerate() {
        let (path, mut hasher) = (rows_file(folder, place), Xxh3::new());
        let read = File::open(&path).and_then(|mut file| io::copy(&mut file, &mut hasher));
        if (read.context(format_args!("cannot read {}", path.display()))?, hasher.digest())
            != (table.bytes, table.checksum)
        {
            return Err(damaged(&path));
        }
    }
    Ok(manifest)
}

/// Creates the tables of the backup in `folder`, none of which may exist. It reports the rows so far.
///
/// They are filled under other names, so a table under its own name is whole. After a failure, the same call
/// begins afresh.
pub async fn restore(admin: &Client, folder: &Path, mut progress: impl FnMut(u64)) -> Result<Manifest> {
    let (manifest, existing) = (verify(folder)?, admin.tables().await?);
    let exists = |name: &str| existing.iter().any(|(other, _)| same_name(other, name));
    let interim =
        |place: usize| format!("unfinished-restore-{}-{:016x}", place + 1, manifest.tables[place].checksum);
    let places = 0..manifest.tables.len();
    // An earlier call may have got as far as the renames, which go in order.
    let renamed = places
        .clone()
        .take_while(|&place| exists(&manifest.tables[place].name) && !exists(&interim(place)))
        .count();
    let is_resumed =
        (1..places.end).contains(&renamed) && (renamed..places.end).all(|place| exists(&interim(place)));
    let rest = manifest.tables.iter().enumerate().skip(if is_resumed { renamed } else { 0 });
    if let Some((_, table)) = rest.clone().find(|(_, table)| exists(&table.name)) {
        fail!("there is a table {:?} already, and a restore replaces nothing; rename or drop it", table.name);
    }
    let (mut filled, mut rows) = (Vec::new(), 0);
    for (place, saved) in rest.clone() {
        let name = interim(place);
        if exists(&name) {
            admin.drop_table(&name).await?;
        }
        let table = admin.create_table_for(&name, saved.schema.clone(), saved.sample.clone()).await?;
        let stored = fill(&table, &rows_file(folder, place), |stored| progress(rows + stored)).await?;
        if stored != saved.rows() {
            fail!("table {:?} should have {} rows, and its file has {stored}", saved.name, saved.rows());
        }
        rows += stored;
        filled.push(table);
    }
    for (table, (_, saved)) in filled.iter().zip(rest) {
        table.rename(&saved.name).await?;
    }
    Ok(manifest)
}

async fn fill(table: &Table, path: &Path, mut progress: impl FnMut(u64)) -> Result<u64> {
    let doing = || format!("cannot read {}", path.display());
    let mut file = BufReader::new(File::open(path).context(doing())?);
    let batches = std::iter::from_fn(|| next_batch(&mut file).context(doing()).transpose());
    let writes =
        stream::iter(batches).map_ok(async |rows| Ok::<_, Error>(table.put_copied(rows).await.all()?));
    let (mut writes, mut stored) = (std::pin::pin!(writes.try_buffer_unordered(BATCHES_IN_FLIGHT)), 0);
    while let Some(outcomes) = writes.try_next().await? {
        stored += outcomes.len() as u64;
        progress(stored);
    }
    Ok(stored)
}

fn next_batch(file: &mut impl io::BufRead) -> io::Result<Option<Batch>> {
    if file.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let (mut length, mut packed) = ([0; 4], Vec::new());
    file.read_exact(&mut length)?;
    file.take(u32::from_le_bytes(length).into()).read_to_end(&mut packed)?;
    Packed(packed.into()).unpack().map(Some).map_err(io::Error::other)
}
