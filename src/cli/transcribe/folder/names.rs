//! The names that a recording's results may have in a folder.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use crate::cli::transcribe::recordings::{InputRecording, Recordings};

/// The stems for a recording's results, best first. For `/2024/may/call.wav` they are `call`,
/// `call.wav`, `may/call`, `may/call.wav`, `2024/may/call` and `2024/may/call.wav`.
pub fn stems(recording: &InputRecording) -> Vec<PathBuf> {
    let InputRecording { name, location, .. } = recording;
    let folders = location.ancestors().skip(name.components().count()).filter_map(Path::file_name);
    let mut names = vec![name.clone()];
    for folder in folders {
        names.push(Path::new(folder).join(&names[names.len() - 1]));
    }
    names.into_iter().flat_map(|name| [without_extension(&name), name]).collect()
}

/// `..wav` and `...wav` keep theirs, since the rest would name a folder.
fn without_extension(name: &Path) -> PathBuf {
    let is_dots = name.file_stem().is_some_and(|stem| stem == "." || stem == "..");
    if is_dots { name.to_owned() } else { name.with_extension("") }
}

/// Whether the stem at `rank` in [`stems`] has the recording's extension.
pub fn has_extension(rank: usize) -> bool {
    rank % 2 == 1
}

/// For each recording, the rank of its best stem that tells it from the others. This depends on
/// the arguments alone, so every run of a command agrees on it.
pub fn first_choices(recordings: &Recordings) -> Vec<usize> {
    let all: Vec<_> = recordings.list.iter().map(stems).collect();
    let mut choices = vec![None; all.len()];
    for rank in 0..all.iter().map(Vec::len).max().unwrap_or(0) {
        let mut owners = HashMap::<_, HashSet<_>>::new();
        for (stems, recording) in all.iter().zip(&recordings.list) {
            owners.entry(stems.get(rank)).or_default().insert(&recording.location);
        }
        for (stems, choice) in all.iter().zip(&mut choices) {
            let is_last = rank + 1 >= stems.len();
            *choice = choice.or((is_last || owners[&stems.get(rank)].len() == 1).then_some(rank));
        }
        if !choices.contains(&None) {
            break;
        }
    }
    let mut choices: Vec<_> = choices.into_iter().flatten().collect();
    // Files that were listed get names of one form. In a walked folder that would let a new file
    // rename all the results.
    if !recordings.from_folder && choices.iter().max() == Some(&1) {
        choices.fill(1);
    }
    choices
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(files: &[&str]) -> Vec<PathBuf> {
        let files = Vec::from_iter(files.iter().map(|file| Path::new("/absent").join(file)));
        let recordings = Recordings::find(&files, false).unwrap();
        let choices = recordings.list.iter().zip(first_choices(&recordings));
        choices.map(|(recording, rank)| stems(recording).swap_remove(rank)).collect()
    }

    #[test]
    fn a_name_has_as_much_of_its_path_as_tells_it_from_the_others() {
        for (files, expected) in [
            (["may/a.wav", "june/b.1.wav", "may/a.wav"], ["a", "b.1", "a"]),
            (["..wav", "...wav", "a...wav"], ["..wav", "...wav", "a.."]),
            (["a.wav", "a.mp3", "b.wav"], ["a.wav", "a.mp3", "b.wav"]),
            (["may/a.wav", "june/a.wav", "b.wav"], ["may/a", "june/a", "b"]),
            (["1/may/a.wav", "2/may/a.wav", "a.wav"], ["1/may/a", "2/may/a", "absent/a"]),
        ] {
            assert_eq!(names(&files), expected.map(PathBuf::from));
        }
    }
}
