//! Which runs to merge. Only neighbours are merged, so that runs stay in order of arrival.

use std::ops::Range;

/// The fewest runs that are worth a merge.
const FAN_IN: usize = 8;
/// A run joins a merge once the newer ones weigh this many times as much, so a version is rewritten few times.
const GROWTH: u64 = 3;
/// Past this, runs are merged whatever their sizes.
pub const MOST_RUNS: usize = 24;

/// `sizes` are those of the runs, oldest first.
pub fn due(sizes: &[u64]) -> Option<Range<usize>> {
    let outgrown = |&first: &usize| sizes[first] * GROWTH <= sizes[first + 1..].iter().sum();
    let first = (0..(sizes.len() + 1).saturating_sub(FAN_IN)).find(outgrown);
    first.map(|first| first..sizes.len()).or_else(|| overdue(sizes))
}

/// The cheapest merge that brings the count well under the limit.
pub fn overdue(sizes: &[u64]) -> Option<Range<usize>> {
    let width = sizes.len().checked_sub(MOST_RUNS + 1)? + FAN_IN;
    let merges = (0..=sizes.len() - width).map(|first| first..first + width);
    merges.min_by_key(|runs| sizes[runs.clone()].iter().sum::<u64>())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The most runs at any time, and how often the average byte was rewritten.
    fn simulate(commits: impl Iterator<Item = u64>) -> (usize, u64) {
        let (mut sizes, mut most, mut rewritten) = (Vec::new(), 0, 0);
        for size in commits {
            sizes.push(size);
            while let Some(runs) = due(&sizes) {
                let merged = sizes[runs.clone()].iter().sum();
                rewritten += merged;
                sizes.splice(runs, [merged]);
            }
            most = most.max(sizes.len());
        }
        (most, rewritten / sizes.iter().sum::<u64>())
    }

    #[test]
    fn a_million_small_commits_stay_few_runs() {
        let (most, rewrites) = simulate(std::iter::repeat_n(100, 1_000_000));
        assert!(most <= MOST_RUNS && rewrites <= 12, "{most} runs, {rewrites} rewrites");
    }

    #[test]
    fn shrinking_commits_stay_few_runs() {
        assert_eq!(simulate((0..50).rev().map(|power| 1 << power)).0, MOST_RUNS);
    }
}
