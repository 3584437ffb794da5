//! Chooses a track for each slice, such that the slices of one track nest.
//!
//! Perfetto drops a slice that overlaps another on its track without nesting, and speedscope gets
//! its times wrong. Spans do overlap so, as do the calls of goroutines. A thread therefore gets
//! further tracks for those.
//!
//! Hits come as they end. So a new slice either follows the earlier ones or encloses some of them,
//! and a track need only remember its outermost slices.

use std::time::Duration;

/// The most tracks of one thread.
const MAX_TRACKS: usize = 64;

/// The most slices that a track remembers one by one.
const MAX_REMEMBERED: usize = 1024;

/// The time that a call or a span took.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Slice {
    pub(super) start: Duration,
    pub(super) end: Duration,
}

/// The tracks of one thread. Each has its outermost slices, in order.
#[derive(Debug, Default)]
pub(super) struct Tracks(Vec<Vec<Slice>>);

impl Tracks {
    /// Returns the index of the first track that has room for a slice, if any has.
    ///
    /// A slice that comes with slices inside it may not enclose others, which could cross those.
    pub(super) fn place(&mut self, slice: Slice, may_enclose: bool) -> Option<usize> {
        let has_room = |track: &Vec<Slice>| match enclosed_by(slice, track) {
            [] => true,
            enclosed @ [first, ..] => {
                let ends_inside = enclosed.last().is_some_and(|last| last.end < slice.end);
                may_enclose && first.start >= slice.start && ends_inside
            }
        };

        let index = self.0.iter().position(has_room).unwrap_or(self.0.len());
        if index == MAX_TRACKS {
            return None;
        }
        if index == self.0.len() {
            self.0.push(Vec::new());
        }

        remember(&mut self.0[index], slice);
        Some(index)
    }
}

/// The slices that a new one must enclose, since they have not ended before it starts.
fn enclosed_by(slice: Slice, track: &[Slice]) -> &[Slice] {
    &track[track.partition_point(|earlier| earlier.end < slice.start)..]
}

fn remember(track: &mut Vec<Slice>, slice: Slice) {
    track.truncate(track.len() - enclosed_by(slice, track).len());
    track.push(slice);

    // The older half becomes one slice. At worst, that sends a later one to another track.
    if track.len() > MAX_REMEMBERED {
        let half = MAX_REMEMBERED / 2;
        track[half].start = track[0].start;
        track.drain(..half);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place_all(slices: impl IntoIterator<Item = (u64, u64)>) -> Vec<Option<usize>> {
        let mut tracks = Tracks::default();
        let place = |(start, end)| {
            let start = Duration::from_nanos(start);
            let end = Duration::from_nanos(end);
            tracks.place(Slice { start, end }, true)
        };
        slices.into_iter().map(place).collect()
    }

    #[test]
    fn only_a_slice_that_crosses_another_leaves_the_first_track() {
        let tracks = place_all([(2, 3), (4, 5), (1, 7), (6, 9), (8, 10), (0, 11)]);

        assert_eq!(tracks, [0, 0, 0, 1, 0, 0].map(Some));
    }

    #[test]
    fn a_slice_is_not_forgotten_after_many_others() {
        let many = (0..5000).map(|index| (10 * index, 10 * index + 5));
        let tracks = place_all(many.chain([(3, 60_000)]));

        assert_eq!(tracks.last(), Some(&Some(1)));
    }

    #[test]
    fn a_thread_has_only_so_many_tracks() {
        let tracks = place_all((0..=MAX_TRACKS as u64).map(|start| (start, 1000 + start)));

        assert_eq!(tracks[MAX_TRACKS - 1..], [Some(MAX_TRACKS - 1), None]);
    }
}
