use std::sync::mpsc;

use fastrand::Rng;
use ninecell_model::{RegionId, ReplicaId};

use crate::testing::FragileDisk;
use crate::{Disk, Durable, Entry, Log, Position, Vote};

const FILE_BYTES: usize = 1_500;

/// The vote, the purge mark and the entries of each of three groups.
type Contents = [(Option<Vote>, Option<Position>, Vec<Entry>); 3];

fn open(disk: &FragileDisk) -> crate::Result<Log> {
    Log::open(disk.shared(), FILE_BYTES, |_| ())
}

fn contents(log: &Log) -> Contents {
    [0, 1, 2]
        .map(RegionId)
        .map(|group| (log.vote(group), log.usage(group).purged, log.read(group, 0..u64::MAX, usize::MAX)))
}

/// Whether the change was acknowledged.
pub(super) fn durably(submit: impl FnOnce(Durable)) -> bool {
    let (sender, done) = mpsc::channel();
    submit(Box::new(move || sender.send(()).unwrap()));
    done.recv().is_ok()
}

fn append(log: &Log, group: RegionId, entries: impl IntoIterator<Item = Entry>) -> bool {
    durably(|done| {
        if log.append(group, entries, done) {
            log.write();
        }
    })
}

/// Makes one random change to both the log and a model of it. Returns whether it was acknowledged.
fn change(log: &Log, model: &mut Contents, term: u64, random: &mut Rng) -> bool {
    let group = RegionId(random.u64(0..3));
    let (vote, purged, entries) = &mut model[group.0 as usize];
    let next = purged.map_or(0, |purged| purged.index + 1) + entries.len() as u64;
    match random.u8(0..10) {
        0 => {
            let new =
                *vote.insert(Vote { term, candidate: ReplicaId(random.u64(0..3)), is_won: random.bool() });
            durably(|done| log.save_vote(group, new, done))
        }
        1 if !entries.is_empty() => {
            let first_cut = entries.split_off(random.usize(0..entries.len()))[0].position.index;
            durably(|done| log.truncate(group, first_cut, done))
        }
        2 | 3 if !entries.is_empty() => {
            *purged =
                entries.drain(..=random.usize(0..entries.len())).next_back().map(|entry| entry.position);
            log.purge(group, purged.unwrap());
            append(log, group, [])
        }
        _ => {
            let payload = (0..random.usize(0..300)).map(|_| random.u8(..)).collect();
            entries.push(Entry { position: Position { term, index: next }, payload });
            append(log, group, entries.last().cloned())
        }
    }
}

#[test]
fn a_power_cut_at_any_step_loses_nothing_that_was_acknowledged() {
    for seed in 0..150 {
        let mut random = Rng::with_seed(seed);
        let (mut disk, mut acknowledged, mut attempted) =
            (FragileDisk::default(), Contents::default(), Contents::default());
        for term in 0..4 {
            let log = open(&disk).unwrap();
            let recovered = contents(&log);
            assert!(recovered == acknowledged || recovered == attempted, "seed {seed}, term {term}");
            (acknowledged, attempted) = (recovered.clone(), recovered);
            disk.fail_after(random.usize(0..150));
            while change(&log, &mut attempted, term, &mut random) {
                acknowledged = attempted.clone();
                assert_eq!(contents(&log), acknowledged);
            }
            drop(log);
            disk = disk.after_cut(&mut random);
        }
    }
}

#[test]
fn files_go_once_their_entries_are_purged_and_votes_outlive_them() {
    let (disk, group) = (FragileDisk::default(), RegionId(1));
    let log = open(&disk).unwrap();
    let vote = Vote { term: 3, candidate: ReplicaId(2), is_won: true };
    assert!(durably(|done| log.save_vote(RegionId(0), vote, done)));
    let entries =
        (0..100).map(|index| Entry { position: Position { term: 1, index }, payload: vec![7; 500].into() });
    assert!(append(&log, group, entries));
    assert!(log.usage(group).files_behind > 30 && log.read(group, 0..100, 1_000).len() == 2);
    log.purge(group, Position { term: 1, index: 98 });
    drop(log);
    assert!(disk.list().unwrap().len() <= 2);
    let log = open(&disk).unwrap();
    assert_eq!((log.vote(RegionId(0)), log.read(group, 0..100, usize::MAX).len()), (Some(vote), 1));
}

#[test]
fn damage_before_the_last_frame_is_an_error_and_not_a_shorter_log() {
    let disk = FragileDisk::default();
    let log = open(&disk).unwrap();
    for index in 0..5 {
        let entry = Entry { position: Position { term: 1, index }, payload: vec![1; 100].into() };
        assert!(append(&log, RegionId(0), [entry]));
    }
    drop(log);
    for offset in 0..400 {
        let copy = disk.after_cut(&mut Rng::with_seed(0));
        let file = copy.open("1.log").unwrap();
        file.write(offset, &[file.read(offset, 1).unwrap()[0] ^ 0x10]).unwrap();
        assert!(open(&copy).is_err_and(|error| error.to_string().contains("1.log")), "byte {offset}");
    }
}

#[test]
fn the_first_failed_sync_is_final() {
    let disk = FragileDisk::default();
    let (sender, failed) = mpsc::channel();
    let log = Log::open(disk.shared(), FILE_BYTES, move |error| sender.send(error).unwrap()).unwrap();
    let vote = || {
        durably(|done| {
            log.save_vote(RegionId(0), Vote { term: 1, candidate: ReplicaId(1), is_won: false }, done)
        })
    };
    assert!(vote());
    disk.fail_after(1);
    assert!(!vote() && failed.recv().is_ok());
    disk.fail_after(usize::MAX);
    assert!(!vote());
}
