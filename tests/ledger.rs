//! `memory_limit` covers a whole process, so this test has one to itself.

use std::process::Command;

use voxlet::{Config, Engine, ErrorKind, Provider, SpeakOptions};

#[test]
fn engines_share_the_memory_limit_until_they_are_dropped() {
    let release = tempfile::tempdir().unwrap();
    let mut tar = Command::new("tar");
    tar.args(["-xzf", "tests/stored_data/65880b9.tar.gz", "-C"]).arg(release.path());
    assert!(tar.status().unwrap().success());
    let load = |memory_limit| {
        let mut config = Config::default();
        (config.provider, config.memory_limit) = (vec![Provider::Cpu], memory_limit);
        Engine::load(release.path().join("piper").to_str().unwrap(), &config)
    };
    let limit = Some(load(None).unwrap().plan().total_bytes() * 5 / 2);

    // However their plans and their loads interleave, only two get in.
    let mut loaded = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| load(limit))).map(|thread| thread.join().unwrap())
    })
    .into_iter()
    .filter_map(|it| it.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::OutOfMemory)).ok())
    .collect::<Vec<_>>();
    assert_eq!(loaded.len(), 2);

    let speech = loaded.pop().unwrap().speak("ab", &SpeakOptions::new()).unwrap();
    let refusal = load(limit).unwrap_err().to_string();
    assert!(refusal.contains("the loaded models leave"), "{refusal}");
    drop(speech);
    load(limit).unwrap();
}
