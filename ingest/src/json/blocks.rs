//! Skips strings and containers, and undoes escaped quotes, 64 bytes at a time, with the widest SIMD that the CPU has.

/// Turns a block into one bit a byte.
trait Lanes {
    /// The bytes that equal `byte` once the bits of `fold` are set in them.
    fn matching(block: &[u8; 64], fold: u8, byte: u8) -> u64;

    /// The bytes at these places.
    #[inline(always)]
    fn pick(bytes: &[u8; 8], places: &[u8; 8]) -> [u8; 8] {
        places.map(|place| bytes[usize::from(place & 7)])
    }
}

/// For each byte, the places of its clear bits.
static CLEAR_BITS: [[u8; 8]; 256] = {
    let (mut table, mut byte) = ([[0; 8]; 256], 0);
    while byte < 256 {
        let (mut clear, mut count) = (!(byte as u8), 0);
        while clear != 0 {
            table[byte][count] = clear.trailing_zeros() as u8;
            (clear, count) = (clear & (clear - 1), count + 1);
        }
        byte += 1;
    }
    table
};

/// The index after the closing quote of the string whose content starts at `start`.
pub(super) fn string_end(bytes: &[u8], start: usize) -> Option<usize> {
    dispatch!(find_string_end(bytes: &[u8], start: usize) -> Option<usize>)
}

/// The index after the bracket that closes the one at `start`.
pub(super) fn container_end(bytes: &[u8], start: usize) -> Option<usize> {
    dispatch!(find_container_end(bytes: &[u8], start: usize) -> Option<usize>)
}

/// Copies `escaped` without the backslashes of `\"` and `\\`, up to any other escape or to its end. Gives how many
/// bytes it has read and written. `out` must be 64 bytes longer than `escaped`.
pub(super) fn copy_unquoting(escaped: &[u8], out: &mut [u8]) -> (usize, usize) {
    dispatch!(drop_backslashes(escaped: &[u8], out: &mut [u8]) -> (usize, usize))
}

/// The index of each byte that is one of `wanted`, in order.
#[inline]
pub(crate) fn positions<const N: usize>(bytes: &[u8], wanted: [u8; N]) -> impl Iterator<Item = usize> {
    let (mut next_block, mut found) = (0, 0_u64);
    std::iter::from_fn(
        #[inline(always)]
        move || {
            while found == 0 {
                let length = bytes.len().checked_sub(next_block).filter(|&length| length > 0)?.min(64);
                let matching = |block: &_| wanted.iter().fold(0, |all, &byte| all | Baseline::matching(block, 0, byte));
                found = with_block(bytes, next_block, matching) & (u64::MAX >> (64 - length));
                next_block += 64;
            }
            let at = next_block - 64 + found.trailing_zeros() as usize;
            found &= found - 1;
            Some(at)
        },
    )
}

/// The index of the first quote or backslash among the 16 bytes at `at`.
#[inline]
pub(super) fn near_special(bytes: &[u8], at: usize) -> Option<usize> {
    let Some(near) = bytes[at..].first_chunk::<16>() else {
        return bytes[at..].iter().position(|byte| matches!(byte, b'"' | b'\\'));
    };
    const ONES: u128 = u128::MAX / 0xff;
    let word = u128::from_le_bytes(*near);
    let zeros = |byte: u8| {
        let difference = word ^ (ONES * u128::from(byte));
        difference.wrapping_sub(ONES) & !difference & (ONES << 7)
    };
    let found = zeros(b'"') | zeros(b'\\');
    (found != 0).then(|| found.trailing_zeros() as usize / 8)
}

#[inline(always)]
fn find_string_end<L: Lanes>(bytes: &[u8], start: usize) -> Option<usize> {
    let mut carry = 0;
    for at in (start..bytes.len()).step_by(64) {
        let quotes = with_block(
            bytes,
            at,
            #[inline(always)]
            |block| quotes::<L>(block, &mut carry),
        );
        if quotes != 0 {
            return Some(at + quotes.trailing_zeros() as usize + 1);
        }
    }
    None
}

#[inline(always)]
fn find_container_end<L: Lanes>(bytes: &[u8], start: usize) -> Option<usize> {
    let (mut carry, mut in_string, mut depth) = (0, 0, 0);
    for at in (start..bytes.len()).step_by(64) {
        // `[` and `]` differ from `{` and `}` in one bit.
        let (quotes, opens, closes) = with_block(
            bytes,
            at,
            #[inline(always)]
            |block| (quotes::<L>(block, &mut carry), L::matching(block, 0x20, b'{'), L::matching(block, 0x20, b'}')),
        );
        let strings = running_parity(quotes) ^ in_string;
        in_string = (strings.cast_signed() >> 63).cast_unsigned();
        let (opens, mut closes) = (opens & !strings, closes & !strings);
        let mut closed = 0;
        while closes != 0 {
            closed += 1;
            if depth + (opens & (closes - 1) & !closes).count_ones() == closed {
                return Some(at + closes.trailing_zeros() as usize + 1);
            }
            closes &= closes - 1;
        }
        depth += opens.count_ones();
        depth -= closed;
    }
    None
}

#[inline(always)]
fn drop_backslashes<L: Lanes>(text: &[u8], out: &mut [u8]) -> (usize, usize) {
    let (mut carry, mut written) = (0, 0);
    for at in (0..text.len()).step_by(64) {
        let others = with_block(
            text,
            at,
            #[inline(always)]
            |block| {
                let backslashes = L::matching(block, 0, b'\\');
                let escaped = escaped(backslashes, &mut carry);
                let others = escaped & !(backslashes | L::matching(block, 0, b'"'));
                let beyond = u64::MAX.unbounded_shl(others.trailing_zeros().min((text.len() - at).min(64) as u32));
                let dropped = (backslashes & !escaped) | beyond;
                let (out, mut kept) = (&mut out[written..written + 64], 0);
                for (eight, dropped) in block.as_chunks().0.iter().zip(dropped.to_le_bytes()) {
                    out[kept..kept + 8].copy_from_slice(&L::pick(eight, &CLEAR_BITS[usize::from(dropped)]));
                    kept += dropped.count_zeros() as usize;
                }
                written += kept;
                others
            },
        );
        if others != 0 {
            return (at + others.trailing_zeros() as usize - 1, written);
        }
    }
    (text.len() - carry as usize, written)
}

#[inline(always)]
fn with_block<T>(bytes: &[u8], at: usize, read: impl FnOnce(&[u8; 64]) -> T) -> T {
    let mut padded;
    read(match bytes[at..].first_chunk() {
        Some(block) => block,
        None => {
            padded = [b' '; 64];
            padded[..bytes.len() - at].copy_from_slice(&bytes[at..]);
            &padded
        }
    })
}

#[inline(always)]
fn quotes<L: Lanes>(block: &[u8; 64], carry: &mut u64) -> u64 {
    L::matching(block, 0, b'"') & !escaped(L::matching(block, 0, b'\\'), carry)
}

/// The bytes that a backslash escapes. `carry` is 1 when the last block ended in an open escape.
#[inline(always)]
fn escaped(backslashes: u64, carry: &mut u64) -> u64 {
    const EVEN: u64 = 0x5555_5555_5555_5555;
    let carried = *carry;
    let backslashes = backslashes & !carried;
    let run_starts = backslashes & !(backslashes << 1);
    // Adding a run's first bit clears the whole run, which picks out the runs that start on an even bit.
    let even_runs = backslashes & !backslashes.wrapping_add(run_starts & EVEN);
    let escaping = (even_runs & EVEN) | (backslashes & !even_runs & !EVEN);
    *carry = escaping >> 63;
    escaping << 1 | carried
}

/// Sets each bit that has an odd number of set bits at or below it.
#[inline(always)]
fn running_parity(bits: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].into_iter().fold(bits, |bits, shift| bits ^ (bits << shift))
}

#[cfg(any(test, not(target_arch = "x86_64")))]
struct Portable;

#[cfg(any(test, not(target_arch = "x86_64")))]
impl Lanes for Portable {
    #[inline(always)]
    fn matching(block: &[u8; 64], fold: u8, byte: u8) -> u64 {
        let flags = block.map(|found| u8::from(found | fold == byte));
        // The product gathers the low bit of each of eight bytes in the top byte.
        let gather = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        flags.as_chunks().0.iter().rev().fold(0, |mask, eight| mask << 8 | gather(eight))
    }
}

#[cfg(not(target_arch = "x86_64"))]
use Portable as Baseline;
#[cfg(target_arch = "x86_64")]
use x86::Sse2 as Baseline;

macro_rules! dispatch {
    ($work:ident($($argument:ident: $type:ty),*) -> $result:ty) => {{
        #[cfg(target_arch = "x86_64")]
        {
            #[target_feature(enable = "avx2,bmi1,popcnt")]
            fn wide($($argument: $type),*) -> $result {
                $work::<x86::Avx2>($($argument),*)
            }
            if is_x86_feature_detected!("avx2")
                && is_x86_feature_detected!("bmi1")
                && is_x86_feature_detected!("popcnt")
            {
                // SAFETY: the CPU has just been found to have these features.
                return unsafe { wide($($argument),*) };
            }
        }
        $work::<Baseline>($($argument),*)
    }};
}
use dispatch;

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    pub struct Sse2;
    /// Only for use where the CPU is known to have AVX2.
    pub struct Avx2;

    impl super::Lanes for Sse2 {
        #[inline(always)]
        fn matching(block: &[u8; 64], fold: u8, byte: u8) -> u64 {
            let mut mask = 0;
            for (at, part) in block.as_chunks::<16>().0.iter().enumerate() {
                // SAFETY: every x86-64 has SSE2, and the load reads the 16 bytes of `part`.
                let found = unsafe {
                    let folded = _mm_or_si128(_mm_loadu_si128(part.as_ptr().cast()), _mm_set1_epi8(fold as i8));
                    _mm_movemask_epi8(_mm_cmpeq_epi8(folded, _mm_set1_epi8(byte as i8)))
                };
                mask |= u64::from(found as u16) << (16 * at);
            }
            mask
        }
    }

    impl super::Lanes for Avx2 {
        #[inline(always)]
        fn matching(block: &[u8; 64], fold: u8, byte: u8) -> u64 {
            let mut mask = 0;
            for (at, part) in block.as_chunks::<32>().0.iter().enumerate() {
                // SAFETY: `dispatch` has checked for AVX2, and the load reads the 32 bytes of `part`.
                let found = unsafe {
                    let folded =
                        _mm256_or_si256(_mm256_loadu_si256(part.as_ptr().cast()), _mm256_set1_epi8(fold as i8));
                    _mm256_movemask_epi8(_mm256_cmpeq_epi8(folded, _mm256_set1_epi8(byte as i8)))
                };
                mask |= u64::from(found as u32) << (32 * at);
            }
            mask
        }

        #[inline(always)]
        fn pick(bytes: &[u8; 8], places: &[u8; 8]) -> [u8; 8] {
            let [bytes, places] = [bytes, places].map(|eight| i64::from_le_bytes(*eight));
            // SAFETY: `dispatch` has checked for AVX2, which includes this shuffle.
            unsafe { _mm_cvtsi128_si64(_mm_shuffle_epi8(_mm_cvtsi64_si128(bytes), _mm_cvtsi64_si128(places))) }
                .to_le_bytes()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Byte by byte: the end of the string or container that `bytes` starts with.
    fn plain_end(bytes: &[u8]) -> Option<usize> {
        let (mut depth, mut in_string, mut escaped) = (0, false, false);
        let closing = bytes.iter().position(|&byte| {
            match byte {
                b'"' if !escaped => in_string = !in_string,
                b'{' | b'[' if !in_string => depth += 1,
                b'}' | b']' if !in_string => depth -= 1,
                _ => {}
            }
            escaped = byte == b'\\' && !escaped;
            depth == 0 && !in_string
        });
        closing.map(|at| at + 1)
    }

    #[test]
    fn every_width_agrees_with_a_plain_scan() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3_000 {
            let alphabet = &b"xxxxxxxx\\\\\\\\\\\\{[[]}\""[random.usize(..16)..];
            let tail: Vec<u8> = (0..random.usize(..300)).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
            let (string, container) = ([b"\"", &tail[..]].concat(), [b"[[[", &tail[..]].concat());
            let ends = [
                string_end(&string, 1),
                find_string_end::<Baseline>(&string, 1),
                find_string_end::<Portable>(&string, 1),
            ];
            assert_eq!(ends, [plain_end(&string); 3]);
            let ends = [container_end(&container, 0), find_container_end::<Portable>(&container, 0)];
            assert_eq!(ends, [plain_end(&container); 2]);
            let (mut wide, mut narrow) = ([0; 400], [0; 400]);
            let (read, written) = copy_unquoting(&tail, &mut wide);
            assert_eq!(drop_backslashes::<Portable>(&tail, &mut narrow), (read, written));
            assert_eq!(wide[..written], narrow[..written]);
        }
    }
}
