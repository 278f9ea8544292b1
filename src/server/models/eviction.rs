//! Chooses the loaded models that make room for another.

use std::time::{Duration, Instant};

/// New requests for a busy model are held back, so that it falls idle, only while its oldest
/// request is younger than this. Holding them behind a long one would help nobody.
pub const LONG_REQUEST: Duration = Duration::from_secs(10);

/// A loaded model that may be unloaded.
pub struct Candidate {
    pub bytes: u64,
    /// It goes only when no other can.
    pub is_resident: bool,
    pub last_used: Instant,
    /// How long its oldest request has run.
    pub busy_for: Option<Duration>,
}

/// The numbers are indices of candidates.
#[derive(Debug, PartialEq)]
pub enum Eviction {
    /// These are idle, and unloading them is enough.
    Now(Vec<usize>),
    /// These will be enough once their requests have ended.
    WhenIdle(Vec<usize>),
    NotYet,
}

pub fn choose_eviction(missing_bytes: u64, candidates: &[Candidate]) -> Eviction {
    let choose = |may_go: fn(&Candidate) -> bool| {
        let mut order = Vec::from_iter((0..candidates.len()).filter(|&at| may_go(&candidates[at])));
        order.sort_by_key(|&at| {
            let Candidate { busy_for, is_resident, last_used, .. } = candidates[at];
            std::cmp::Reverse((busy_for.is_some(), is_resident, last_used))
        });
        // Each is spared, starting with the last to go, if the rest free enough without it.
        let bytes: u64 = order.iter().map(|&at| candidates[at].bytes).sum();
        let mut spare = bytes.checked_sub(missing_bytes)?;
        order.retain(|&at| {
            spare.checked_sub(candidates[at].bytes).map(|left| spare = left).is_none()
        });
        Some(order)
    };
    let now = choose(|model| model.busy_for.is_none()).map(Eviction::Now);
    let soon = || choose(|model| model.busy_for < Some(LONG_REQUEST)).map(Eviction::WhenIdle);
    now.or_else(soon).unwrap_or(Eviction::NotYet)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each model is its bytes and the seconds that it has been busy, the least recent first.
    fn candidates(models: &[(u64, Option<u64>)]) -> Vec<Candidate> {
        let began = Instant::now();
        let candidate = |(&(bytes, busy), order): (&(u64, Option<u64>), u64)| Candidate {
            bytes,
            is_resident: false,
            last_used: began + Duration::from_secs(order),
            busy_for: busy.map(Duration::from_secs),
        };
        models.iter().zip(0..).map(candidate).collect()
    }

    #[test]
    fn the_least_recent_go_first_and_none_goes_needlessly() {
        let mut idle = candidates(&[(2, None), (5, None), (5, None)]);
        for (missing, expected) in [(2, vec![0]), (4, vec![1]), (7, vec![1, 0]), (9, vec![2, 1])] {
            assert_eq!(choose_eviction(missing, &idle), Eviction::Now(expected));
        }
        assert_eq!(choose_eviction(13, &idle), Eviction::NotYet);
        idle[1].is_resident = true;
        assert_eq!(choose_eviction(4, &idle), Eviction::Now(vec![2]));
    }

    #[test]
    fn a_busy_model_is_waited_for_unless_its_request_is_long() {
        let models = candidates(&[(5, Some(60)), (5, Some(1)), (5, None)]);
        assert_eq!(choose_eviction(5, &models), Eviction::Now(vec![2]));
        assert_eq!(choose_eviction(6, &models), Eviction::WhenIdle(vec![1, 2]));
        assert_eq!(choose_eviction(11, &models), Eviction::NotYet);
    }
}
