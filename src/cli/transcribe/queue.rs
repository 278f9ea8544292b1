//! The recordings that are still to be done, each claimed when its work begins.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use super::destination::Destination;
use super::folder::{Attempt, Claim, Request, ResultFolder, first_choices};
use super::layout::TranscriptFormat;
use super::recordings::Recordings;
use super::target::OutputTarget;
use crate::cli::terminal::shown;

/// How often a recording that another run holds is tried again.
const RETRY: Duration = Duration::from_millis(100);

/// It ends only when every recording has been given out or has its results, so a recording whose
/// run was killed is taken over.
pub struct Queue {
    folder: Option<ResultFolder>,
    waiting: VecDeque<Request>,
    /// Those that were busy when they were last tried.
    deferred: Vec<Request>,
    has_waited: bool,
}

pub struct Job {
    pub file: PathBuf,
    pub action: Action,
}

pub enum Action {
    /// In a folder, with the claim to its results.
    Transcribe(Option<Claim>),
    /// Another run has done it.
    Skip,
    Fail(anyhow::Error),
}

impl Queue {
    /// The recordings that lack a result, and the destination that they share unless each has its
    /// own in a folder.
    pub fn plan(
        recordings: Recordings,
        output: Option<&Path>,
        formats: Vec<TranscriptFormat>,
        skips_existing: bool,
    ) -> Result<(Self, Option<Destination>)> {
        let target = OutputTarget::of(output, &recordings, &formats, skips_existing)?;
        let (inputs, choices) = (recordings.files(), first_choices(&recordings));
        let request =
            |(recording, first_choice)| Request { recording, first_choice, outdated: Vec::new() };
        let waiting = recordings.list.into_iter().zip(choices).map(request).collect();
        let mut queue = Self { folder: None, waiting, deferred: Vec::new(), has_waited: false };
        match target {
            OutputTarget::Folder(folder) => {
                let folder = ResultFolder::create(folder, formats, skips_existing, inputs)?;
                drop_done(&mut queue.waiting, &folder);
                Ok((Self { folder: Some(folder), ..queue }, None))
            }
            OutputTarget::Shared(file) => {
                let is_done = || skips_existing && file.is_some_and(Path::is_file);
                let shared =
                    (!is_done()).then(|| Destination::open(file, formats[0])).transpose()?;
                // Opening may have waited for a run that has now written it.
                if is_done() {
                    queue.waiting.clear();
                }
                Ok((queue, shared))
            }
        }
    }

    pub fn files(&self) -> Vec<&Path> {
        self.waiting.iter().map(|request| request.recording.path.as_path()).collect()
    }

    /// Empties the queue, for a caller who chooses the order and gives each to [`Self::claim`].
    pub fn take_waiting(&mut self) -> impl Iterator<Item = Request> {
        self.waiting.drain(..)
    }

    /// Waits while another run holds the recording.
    pub fn claim(&mut self, request: Request) -> Option<Job> {
        self.waiting.push_front(request);
        self.next()
    }

    fn wait_for_deferred(&mut self) -> Option<()> {
        let first = shown(&self.deferred.first()?.recording.path);
        if !std::mem::replace(&mut self.has_waited, true) {
            tracing::debug!("Waiting for the work on {first} to end");
        }
        std::thread::sleep(RETRY);
        self.waiting.extend(self.deferred.drain(..));
        Some(())
    }
}

fn drop_done(requests: &mut VecDeque<Request>, folder: &ResultFolder) {
    let mut adopted = Vec::new();
    requests.retain_mut(|request| {
        // The error comes again when the recording is claimed, and is reported then.
        let Ok(review) = folder.review(request) else { return true };
        adopted.extend(review.adopted);
        !review.is_done
    });
    if let Some(first) = adopted.first() {
        tracing::warn!(
            "The results of {} recording(s) have no record of what they were made from, and are \
             kept by their names alone, such as {}",
            adopted.len(),
            shown(first)
        );
    }
}

impl Iterator for Queue {
    type Item = Job;

    fn next(&mut self) -> Option<Job> {
        loop {
            let Some(request) = self.waiting.pop_front() else {
                self.wait_for_deferred()?;
                continue;
            };
            let action = match self.folder.as_ref().map(|folder| folder.claim(&request)) {
                None => Action::Transcribe(None),
                Some(Ok(Attempt::Claimed(claim))) => Action::Transcribe(Some(claim)),
                Some(Ok(Attempt::Done)) => Action::Skip,
                Some(Err(error)) => Action::Fail(error),
                Some(Ok(Attempt::Busy)) => {
                    self.deferred.push(request);
                    continue;
                }
            };
            return Some(Job { file: request.recording.path, action });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_share_the_work_and_take_over_what_one_drops() {
        let folder = tempfile::tempdir().unwrap();
        let files = ["a.wav", "b.wav"].map(|name| folder.path().join(name));
        files.iter().for_each(|file| std::fs::write(file, "audio").unwrap());
        let start = || {
            let (recordings, formats) = (Recordings::find(&files, false), vec![<_>::default()]);
            Queue::plan(recordings.unwrap(), Some(folder.path()), formats, false).unwrap().0
        };
        let claim = |queue: &mut Queue, expected: &Path| match queue.next() {
            Some(Job { file, action: Action::Transcribe(Some(claim)) }) if file == expected => {
                claim
            }
            _ => panic!("{} was not claimed", expected.display()),
        };
        // The second time there are earlier results, which are to be replaced.
        for _ in 0..2 {
            let (mut one, mut other) = (start(), start());
            let dropped = claim(&mut one, &files[0]);
            claim(&mut other, &files[1]).publish().unwrap();
            drop(dropped);
            claim(&mut other, &files[0]).publish().unwrap();
            assert!(matches!(one.next(), Some(Job { action: Action::Skip, .. })));
            assert!(one.next().is_none() && other.next().is_none());
        }
    }
}
