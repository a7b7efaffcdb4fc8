//! The objects that every system stores. They are the same in every run.

use std::fs::Permissions;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use fastrand::Rng;
use ninecell_geo::Point;
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::xxh3_64;

use crate::cities::{Cities, Position};
use crate::countries::{self, Country};

pub type Id = i32;

/// A generator that depends on nothing but `purpose`.
pub fn seeded(purpose: impl AsRef<[u8]>) -> Rng {
    Rng::with_seed(xxh3_64(purpose.as_ref()))
}

/// A whole row.
#[derive(Debug, Clone, Copy)]
pub struct Object {
    pub id: Id,
    pub point: Point,
    pub kind: i32,
    pub fare: f64,
}

impl Object {
    /// The attributes follow from the id, so a move can write them again without a table of them.
    pub fn new(id: Id, position: Position) -> Self {
        let mut rng = seeded(id.to_le_bytes());
        Self {
            id,
            point: position.point(),
            kind: rng.i32(0..50),
            fare: f64::from(rng.i32(0..=10_000)) / 100.0,
        }
    }
}

pub struct Dataset {
    pub cities: Cities,
    pub countries: Vec<Arc<Country>>,
    /// Where each id is before any move. The draws are independent, so ids are in no spatial order.
    pub positions: Vec<Position>,
}

impl Dataset {
    pub fn generate(folder: &Path, points: Id) -> Result<Self> {
        let (cities, countries) = (folder.join("cities.csv"), folder.join("countries.geojson"));
        let cities = Cities::read(&cities).with_context(|| format!("cannot read {}", cities.display()))?;
        let countries =
            countries::read(&countries).with_context(|| format!("cannot read {}", countries.display()))?;
        let mut rng = seeded("points");
        let positions = (0..points).map(|_| cities.draw(&mut rng)).collect();
        Ok(Self { cities, countries, positions })
    }

    pub fn ids(&self) -> Range<Id> {
        0..self.positions.len() as Id
    }

    pub fn object(&self, id: Id) -> Object {
        Object::new(id, self.positions[id as usize])
    }

    pub fn country(&self, code: &str) -> Result<Arc<Country>> {
        let country = self.countries.iter().find(|country| country.code == code);
        country.cloned().with_context(|| format!("countries.geojson lacks {code}"))
    }

    /// The objects as a CSV file in `folder`, which is written unless an earlier run left it there.
    pub fn csv(&self, folder: &Path) -> Result<PathBuf> {
        // The name depends on the first rows, so other cities or another generator get another file.
        let mut head = Vec::new();
        self.write_csv(self.ids().take(10_000), &mut head)?;
        let path = folder.join(format!("points-{}-{:016x}.csv", self.positions.len(), xxh3_64(&head)));
        if !path.exists() {
            let file = NamedTempFile::new_in(folder)?;
            self.write_csv(self.ids(), BufWriter::new(file.as_file()))?;
            // PostgreSQL reads the file itself, perhaps as another user.
            file.as_file().set_permissions(Permissions::from_mode(0o644))?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
        }
        // No import should pay for reading the disk on behalf of the next one.
        std::io::copy(&mut std::fs::File::open(&path)?, &mut std::io::sink())?;
        Ok(path.canonicalize()?)
    }

    fn write_csv(&self, ids: impl Iterator<Item = Id>, mut out: impl Write) -> std::io::Result<()> {
        writeln!(out, "id,lon,lat,kind,fare")?;
        for Object { id, point, kind, fare } in ids.map(|id| self.object(id)) {
            writeln!(out, "{id},{:.7},{:.7},{kind},{fare:.2}", point.lon(), point.lat())?;
        }
        out.flush()
    }
}
