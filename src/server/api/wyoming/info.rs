//! The answer to `describe`.

use std::sync::Arc;

use serde_json::{Value, json};

use super::client::{Client, Outcome};
use crate::server::app::App;
use crate::server::error::Result;
use crate::server::models::served::ServedModel;
use crate::server::work::job::blocking;

pub async fn answer(app: &Arc<App>, client: &mut Client) -> anyhow::Result<Outcome> {
    let app = Arc::clone(app);
    match blocking(move || info(&app)).await {
        Ok(info) => client.send("info", info).await.map(Ok),
        Err(refusal) => client.refuse(refusal).await,
    }
}

/// It reads the folder of voices, so it may block.
fn info(app: &App) -> Result<Value> {
    let models = app.models()?;
    let recognisers = models.recognisers.iter().map(|model| {
        // A model that takes no language is taken to know those that it speaks.
        let listed = model.transcriber().map(|it| &it.languages).ok().filter(|it| !it.is_empty());
        entry(&model.name, model, listed.unwrap_or(&model.spoken_languages))
    });
    let own = models.synthesizers.iter().map(|model| {
        let mut voice = entry(&model.name, model, &model.spoken_languages);
        if model.speakers.len() > 1 {
            voice["speakers"] = model.speakers.iter().map(|name| json!({ "name": name })).collect();
        }
        voice
    });
    let mut voices = Vec::from_iter(own);
    if let Some(model) = models.synthesizers.iter().find(|model| model.clones()) {
        let stored = app.voices.ids(Some(&models))?;
        voices.extend(stored.iter().map(|name| entry(name, model, &model.spoken_languages)));
    }
    Ok(json!({
        "asr": program("models", recognisers.collect(), "supports_transcript_streaming"),
        "tts": program("voices", voices, "supports_synthesize_streaming"),
    }))
}

/// A list of one program, or of none if it has nothing to offer.
fn program(key: &str, entries: Vec<Value>, streaming: &str) -> Vec<Value> {
    Vec::from_iter((!entries.is_empty()).then(|| {
        json!({
            "name": "voxlet",
            "description": env!("CARGO_PKG_DESCRIPTION"),
            "version": env!("CARGO_PKG_VERSION"),
            "attribution": { "name": "voxlet", "url": "" },
            "installed": true,
            key: entries,
            streaming: true,
        })
    }))
}

fn entry(name: &str, model: &ServedModel, languages: &[String]) -> Value {
    json!({
        "name": name,
        "description": name,
        "version": null,
        "attribution": { "name": model.name, "url": "" },
        "installed": true,
        "languages": languages,
    })
}
