use serde_json::Value;

use super::*;
use crate::store::bundles::bundle::tests::{VARIANT, write_bundle};

fn checkpoint(name: &str, home: &Path) -> Checkpoint {
    Checkpoint::new(CheckpointSource::parse(name).unwrap(), home.to_owned(), true)
}

#[test]
fn a_stored_bundle_needs_no_exporter() {
    let home = tempfile::tempdir().unwrap();
    let checkpoint = checkpoint("a/b", home.path());
    write_bundle(&checkpoint.stored(BUNDLES), |_| ());
    assert_eq!(checkpoint.describe().unwrap().family, "whisper");
    assert_eq!(checkpoint.store(&[VARIANT.into()]).unwrap().variants(), [VARIANT.to_string()]);
    assert_eq!(disk::entries(home.path()).collect::<Vec<_>>(), [home.path().join(BUNDLES)]);
}

#[test]
fn other_graphs_or_another_commit_than_the_catalogs_outdate_a_bundle() {
    let home = tempfile::tempdir().unwrap();
    let is_outdated = |name: &str, edit: &dyn Fn(&mut Value)| {
        let checkpoint = checkpoint(name, home.path());
        write_bundle(&checkpoint.stored(BUNDLES), edit);
        checkpoint.outdated_bundle().is_some()
    };
    assert!(!is_outdated("a/b", &|_| ()));
    assert!(is_outdated("a/b", &|m| m["graph_version"] = "0-other".into()));

    let pin = checkpoint("whisper-base", home.path()).source.pin();
    assert!(!is_outdated("whisper-base", &|m| m["source"]["revision"] = pin.into()));
    assert!(is_outdated("whisper-base", &|_| ()));
    assert!(!is_outdated("whisper-base@main", &|_| ()));
    assert_eq!(checkpoint("whisper-base@main", home.path()).pinned(), "openai/whisper-base@abc");
}

#[test]
fn only_the_same_source_is_superseded() {
    let home = tempfile::tempdir().unwrap();
    let [base, fork, tagged] = ["whisper-base", "someone/whisper-base", "whisper-base@v1"]
        .map(|name| checkpoint(name, home.path()));
    let earlier = home.path().join(BUNDLES).join(base.source.salted_name("earlier"));
    let dirs = [base.stored(BUNDLES), fork.stored(BUNDLES), tagged.stored(BUNDLES), earlier];
    dirs.iter().for_each(|dir| write_bundle(dir, |_| ()));
    base.remove_superseded(BUNDLES).unwrap();
    assert_eq!(dirs.map(|dir| dir.exists()), [true, true, true, false]);
}

#[test]
fn an_earlier_releases_bundle_is_not_found_for_a_local_checkpoint_that_has_changed() {
    let (home, folder) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let source = CheckpointSource::Local(folder.path().to_owned());
    fs::create_dir_all(home.path().join("exporter/earlier")).unwrap();
    write_bundle(&home.path().join(BUNDLES).join(source.salted_name("earlier")), |_| ());
    let found = || Checkpoint::new(source.clone(), home.path().into(), true).stored_bundle();
    assert!(found().is_some());
    fs::write(folder.path().join("model.safetensors"), "retrained").unwrap();
    assert!(found().is_none());
}
