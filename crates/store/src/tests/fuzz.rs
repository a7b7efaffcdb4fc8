//! No file brings its decoder down, even with checksums that are right.

use fastrand::Rng;
use ninecell_model::{Key, RegionId, ReplicaId, Span};

use super::rows::{batch, meter, read, save, schema};
use crate::envelope::{HEADER_BYTES, seal, unseal};
use crate::log_file::header;
use crate::segment::Footer;
use crate::testing::{FragileDisk, fuzz_rounds, mutated};
use crate::{Compaction, Disk, Effort, Entry, Log, Position, RowSet, Store, Vote};

/// The valid files take some kilobytes. A chunk may claim more, up to the limit for one block.
const MEMORY_BYTES_MAX: u64 = 32 << 20;

/// For each seed, puts a mutant of the file `name` on a copy of `disk`, and uses that.
/// `use_disk` says whether it met no error.
fn fuzz(
    disk: &FragileDisk,
    name: &str,
    mutate: impl Fn(&[u8], &mut Rng) -> Vec<u8>,
    use_disk: impl Fn(&FragileDisk) -> bool,
) {
    let valid = disk.shared().read(name).unwrap();
    assert!(use_disk(&disk.after_cut(&mut Rng::with_seed(0))));
    let (rounds, mut taken) = (fuzz_rounds(3_000), 0);
    for seed in rounds.clone() {
        let mut random = Rng::with_seed(seed);
        let bytes =
            if random.u8(0..8) == 0 { mutated(&valid, &mut random) } else { mutate(&valid, &mut random) };
        let copy = disk.after_cut(&mut random);
        copy.create(name).unwrap().write(0, &bytes).unwrap();
        let used = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            allocation_counter::measure(|| taken += u64::from(use_disk(&copy))).bytes_max
        }));
        assert!(used.as_ref().is_ok_and(|&bytes| bytes < MEMORY_BYTES_MAX), "seed {seed}: {used:?}");
    }
    // Some mutants get past the checksums and the decoders, and some do not.
    assert!(rounds.end < 1_000 || (rounds.end / 100..rounds.end).contains(&taken), "{taken} were taken");
}

/// An envelope with mutated contents and their checksum.
fn resealed(envelope: &[u8], random: &mut Rng) -> Vec<u8> {
    let contents = mutated(&envelope[HEADER_BYTES..], random);
    [&envelope[..HEADER_BYTES - 4], &crc32fast::hash(&contents).to_le_bytes(), &contents].concat()
}

/// A store with one manifest, and two segments of which the first has several blocks and dead rows.
fn store() -> FragileDisk {
    let disk = FragileDisk::default();
    let (store, mut rows) = (Store::open(disk.shared(), 1 << 20).unwrap().0, RowSet::default());
    rows.insert(batch(&Vec::from_iter(0..2_100), 7), &schema(), &meter()).unwrap();
    save(&store, &mut rows, 0).unwrap();
    let newer = batch(&[5, 1_000, 3_000], 8);
    rows.remove(newer.keys(), &meter()).unwrap();
    rows.insert(newer, &schema(), &meter()).unwrap();
    let rows = Compaction::begin(&mut rows, Effort::Flush).run(&store, Some(&schema())).unwrap();
    store.save(RegionId(1), vec![1; 10].into(), &rows).unwrap();
    disk
}

/// Reads, searches, cuts and rewrites whatever opens.
fn use_store(disk: &FragileDisk) -> bool {
    let (store, replicas) = Store::open(disk.shared(), 1 << 20).unwrap();
    replicas.into_iter().any(|(_, mut rows)| {
        let span = Span { start: Key::first_of(0xc1 << 56), end: None };
        let outcomes = [
            rows.verify().is_ok(),
            read(&rows).is_ok(),
            rows.scan(&meter()).middle().is_ok(),
            rows.clipped(&span, &meter()).map(|clipped| clipped.live()).is_ok(),
            rows.remove(batch(&[0, 7, 2_099, 3_000], 0).keys(), &meter()).is_ok(),
            Compaction::begin(&mut rows, Effort::Regroup).run(&store, Some(&schema())).is_ok(),
        ];
        !outcomes.contains(&false)
    })
}

#[test]
fn mutants_of_a_segment_cause_no_panic_no_hang_and_no_huge_allocation() {
    let mutate = |valid: &[u8], random: &mut Rng| {
        let (rest, length) = valid.split_last_chunk().unwrap();
        let (chunks, sealed) = rest.split_at(rest.len() - u32::from_le_bytes(*length) as usize);
        let mut bytes = chunks.to_vec();
        let footer = if random.bool() {
            resealed(sealed, random)
        } else {
            let mut footer: Footer = unseal("the footer", sealed).unwrap();
            let place = random.usize(0..footer.chunks.len() + footer.filters.len());
            let chunk = footer.chunks.iter_mut().chain(&mut footer.filters).nth(place).unwrap();
            let mutant = mutated(&chunks[chunk.offset as usize..][..chunk.length as usize], random);
            (chunk.offset, chunk.length) = (bytes.len() as u64, mutant.len() as u32);
            chunk.checksum = crc32fast::hash(&mutant);
            bytes.extend(mutant);
            seal(&footer)
        };
        [&bytes[..], &footer, &(footer.len() as u32).to_le_bytes()].concat()
    };
    fuzz(&store(), "1.segment", mutate, use_store);
}

#[test]
fn mutants_of_a_manifest_cause_no_panic_no_hang_and_no_huge_allocation() {
    fuzz(&store(), "1.manifest", resealed, use_store);
}

#[test]
fn mutants_of_a_log_cause_no_panic_no_hang_and_no_huge_allocation() {
    let disk = FragileDisk::default();
    let log = Log::open(disk.shared(), 1 << 20, |_| ()).unwrap();
    let at = |index| Position { term: 2, index };
    for group in [1, 2, 1].map(RegionId) {
        let first = log.usage(group).last.map_or(0, |last| last.index + 1);
        log.save_vote(group, Vote { term: 2, candidate: ReplicaId(1), is_won: true }, Box::new(|| ()));
        let entries =
            (first..first + 6).map(|index| Entry { position: at(index), payload: vec![9; 3].into() });
        let _ = log.append(group, entries, Box::new(|| ()));
        log.purge(group, at(first + 1));
        assert!(super::log::durably(|done| log.truncate(group, first + 5, done)));
    }
    log.forget(RegionId(2), Box::new(|| ()));
    drop(log);
    // A bad frame at the very end would only be cut off.
    drop(Log::open(disk.shared(), 1 << 20, |_| ()).unwrap());

    let mutate = |mut valid: &[u8], random: &mut Rng| {
        let mut frames = Vec::new();
        while let Some((length, rest)) = valid.split_first_chunk::<4>() {
            let (frame, rest) = rest[4..].split_at(u32::from_le_bytes(*length) as usize);
            frames.push(frame.to_vec());
            valid = rest;
        }
        let victim = random.usize(0..frames.len());
        frames[victim] = resealed(&frames[victim], random);
        frames.into_iter().fold(Vec::new(), |bytes, frame| {
            [&bytes[..], &header(1, bytes.len() as u64, frame.len() as u32), &frame].concat()
        })
    };
    fuzz(&disk, "1.log", mutate, |disk| {
        let use_log = |log: Log| {
            log.groups()
                .into_iter()
                .for_each(|group| drop((log.usage(group), log.read(group, 0..u64::MAX, 1 << 20))))
        };
        Log::open(disk.shared(), 1 << 20, |_| ()).map(use_log).is_ok()
    });
}
