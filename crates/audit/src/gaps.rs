//! The records that an export lacks, until a later record says that they were removed.

use std::collections::BTreeMap;

/// The last number of each gap, by its first.
#[derive(Default)]
pub(crate) struct Gaps(BTreeMap<u64, u64>);

impl Gaps {
    pub(crate) fn add(&mut self, first: u64, last: u64) {
        self.0.insert(first, last);
    }

    pub(crate) fn explain(&mut self, first: u64, last: u64) {
        let touched =
            |gaps: &Self| gaps.0.range(..=last).next_back().map(|(start, end)| (*start, *end));
        while let Some((start, end)) =
            touched(self).filter(|(_, end)| first <= last && *end >= first)
        {
            self.0.remove(&start);
            if start < first {
                self.add(start, first - 1);
            }
            if end > last {
                self.add(last + 1, end);
            }
        }
    }

    pub(crate) fn first(&self) -> Option<u64> {
        self.0.keys().next().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::Gaps;

    #[test]
    fn a_gap_stays_until_all_of_it_is_explained() {
        let mut gaps = Gaps::default();
        gaps.add(1, 9);
        gaps.add(20, 20);
        for ((first, last), left) in [
            ((3, 4), Some(1)),
            ((9, 2), Some(1)),
            ((1, 2), Some(5)),
            ((6, 30), Some(5)),
            ((5, 5), None),
        ] {
            gaps.explain(first, last);
            assert_eq!(gaps.first(), left);
        }
    }
}
