use fastrand::Rng;

use super::for_seeds;
use crate::{Directory, Epoch, Key, Region, RegionId, RegionKind, Span, TableId};

/// A few keys in order, some of which share a head.
fn keys() -> Vec<Key> {
    let tails = [vec![], vec![0], vec![7]];
    [0, 1, 2, 3, u64::MAX].into_iter().flat_map(|head| tails.clone().map(|tail| Key { head, tail })).collect()
}

fn span(rng: &mut Rng) -> Span {
    let keys = keys();
    let start = rng.usize(..keys.len());
    Span { start: keys[start].clone(), end: keys.get(rng.usize(start + 1..=keys.len())).cloned() }
}

#[track_caller]
fn assert_tiles<'a>(pieces: impl IntoIterator<Item = &'a Span>, whole: &Span) {
    let mut next = Some(whole.start.clone());
    for piece in pieces {
        assert_eq!(Some(&piece.start), next.as_ref());
        assert!(piece.contains(piece.start.as_ref()), "{piece:?} is empty");
        next = piece.end.clone();
    }
    assert_eq!(next, whole.end);
}

/// Every description that some splits, merges and moves give rise to, and those that stand at the end.
fn history(rng: &mut Rng) -> (Vec<Region>, Vec<Region>) {
    let region = |id, span, epoch| Region {
        id,
        table: TableId(1),
        kind: RegionKind::Rows,
        span,
        epoch,
        replicas: vec![],
        moving: None,
        is_kept: false,
    };
    let mut current = vec![region(RegionId(1), Span::default(), Epoch(1))];
    let mut all = current.clone();
    for fresh in (2..rng.u64(2..40)).map(RegionId) {
        let place = rng.usize(..current.len());
        let Region { id, span, epoch, .. } = current[place].clone();
        let (replaced, news) = match (span.split(&rng.choice(keys()).unwrap()), current.get(place + 1)) {
            (Some((left, right)), _) => {
                (1, vec![region(id, left, epoch.next()), region(fresh, right, epoch.next())])
            }
            (None, Some(next)) if rng.u8(..4) == 0 => (
                2,
                vec![region(id, Span { end: next.span.end.clone(), ..span }, epoch.max(next.epoch).next())],
            ),
            _ => (1, vec![region(id, span, epoch.next())]),
        };
        all.extend(news.clone());
        current.splice(place..place + replaced, news);
    }
    (all, current)
}

#[test]
fn news_in_any_order_tiles_and_ends_with_the_latest_regions() {
    for_seeds(1_000, |rng| {
        let (mut all, current) = history(rng);
        let mut directory = Directory::new([all[0].clone()]);
        rng.shuffle(&mut all[1..]);
        for (place, region) in all.iter().enumerate() {
            let before = directory.clone();
            assert_eq!(directory.learn(region), directory != before);
            assert_tiles(directory.entries().iter().map(|(span, _)| span), &Span::default());
            for key in keys() {
                let holders = all[..=place].iter().filter(|known| known.span.contains(key.as_ref()));
                assert_eq!(Some(&*directory.locate(key.as_ref()).1), holders.max_by_key(|known| known.epoch));
            }
            let asked = span(rng);
            let pieces: Vec<_> = directory.cut(&asked).collect();
            assert_tiles(pieces.iter().map(|(piece, _)| piece), &asked);
            assert!(pieces.iter().all(|(piece, owner)| owner.span.covers(piece)));
        }
        assert_eq!(directory, Directory::new(current));
    });
}

#[test]
fn spans_combine_as_sets_of_keys() {
    for_seeds(2_000, |rng| {
        let (a, b) = (span(rng), span(rng));
        for key in keys().iter().map(Key::as_ref) {
            let shared = a.intersection(&b).is_some_and(|shared| shared.contains(key));
            assert_eq!(shared, a.contains(key) && b.contains(key), "{a:?} {b:?}");
            assert_eq!(
                a.without(&b).any(|rest| rest.contains(key)),
                a.contains(key) && !shared,
                "{a:?} {b:?}"
            );
        }
        assert_eq!(a.covers(&b), b.without(&a).next().is_none(), "{a:?} {b:?}");
    });
}
