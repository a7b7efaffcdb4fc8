//! Input for decoders that is nearly right, or not at all.

use fastrand::Rng;

/// Lengths and counts at their limits, as fixed integers and as those of variable width.
const EXTREMES: [&[u8]; 9] = [
    &[0; 4],
    &[0xff; 4],
    &[0xff; 8],
    &[0xff, 0xff, 0xff, 0x01],
    &[0, 0, 0, 0, 0, 0, 0xf8, 0x7f],
    &[251, 0xff, 0xff],
    &[252, 0xff, 0xff, 0xff, 0x2f],
    &[253, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f],
    &[253, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff],
];

/// The seeds of a fuzz test: `NINECELL_FUZZ_ROUNDS` of them, or else as many as are `quick` to try.
pub fn fuzz_rounds(quick: u64) -> std::ops::Range<u64> {
    let asked = std::env::var("NINECELL_FUZZ_ROUNDS").ok();
    0..asked.map_or(quick, |rounds| rounds.parse().expect("NINECELL_FUZZ_ROUNDS is a number"))
}

/// `valid` with a few changes, or now and then random bytes.
pub fn mutated(valid: &[u8], random: &mut Rng) -> Vec<u8> {
    if random.u8(0..20) == 0 {
        return (0..random.usize(0..200)).map(|_| random.u8(..)).collect();
    }
    let mut bytes = valid.to_vec();
    for _ in 0..random.choice([1, 1, 1, 2, 4]).expect("there is a choice") {
        if bytes.is_empty() {
            break;
        }
        // Headers come first, and decide the most.
        let reach = if random.u8(0..3) == 0 { bytes.len().min(48) } else { bytes.len() };
        let at = random.usize(0..reach);
        let until = |length: usize| bytes.len().min(at + length);
        let extreme = EXTREMES[random.usize(0..EXTREMES.len())];
        match random.u8(0..12) {
            0 | 1 => bytes[at] ^= 1 << random.u8(0..8),
            2 => bytes[at] = random.u8(..),
            3 | 4 => bytes[at] = random.u8(0..12),
            5 => bytes[at] = bytes[at].wrapping_add_signed(if random.bool() { 1 } else { -1 }),
            6 | 7 => drop(bytes.splice(at..until(extreme.len()), extreme.iter().copied())),
            8 => drop(bytes.splice(at..=at, extreme.iter().copied())),
            9 => drop(bytes.drain(at..until(random.usize(1..16)))),
            10 => drop(bytes.splice(at..at, bytes[at..until(random.usize(1..32))].to_vec())),
            _ => bytes.truncate(at),
        }
    }
    bytes
}
