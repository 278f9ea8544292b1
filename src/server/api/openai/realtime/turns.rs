//! The events that tell of each turn.

use std::collections::VecDeque;

use serde_json::{Value, json};

use super::settings::{Dialect, TurnDetection};
use crate::engine::{SessionEvent, TurnText};
use crate::server::error::{ApiError, Result};
use crate::server::live::Deltas;

const TRANSCRIPTION: &str = "conversation.item.input_audio_transcription";

/// Times are seconds from the start of the connection's audio.
#[derive(Default)]
pub struct Turns {
    /// What the ids of the current transcription's items start with, and when its audio began.
    id_prefix: u64,
    offset: f64,
    /// When the open turn's audio began, and whether the client was told.
    open: Option<(f64, bool)>,
    last_end: f64,
    last_item: Option<String>,
    /// The lengths of the turns that still lack their text, the oldest first.
    lengths: VecDeque<f64>,
    deltas: Deltas,
}

impl Turns {
    /// Prepares for another transcription, whose turns and times count from 0 again.
    pub fn restart(&mut self, offset: f64) {
        (self.id_prefix, self.offset, self.last_end) = (rand::random(), offset, offset);
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn last_end(&self) -> f64 {
        self.last_end
    }

    /// An error is one that ends the session.
    pub fn translate(
        &mut self,
        event: SessionEvent,
        dialect: Dialect,
        detection: Option<TurnDetection>,
    ) -> Result<Vec<Value>> {
        Ok(match event {
            SessionEvent::Began { turn, at } => {
                let padding = detection.unwrap_or_default().prefix_padding_ms as f64 / 1000.0;
                let start = (self.offset + at - padding).max(self.last_end);
                self.open = Some((start, detection.is_some()));
                Vec::from_iter(detection.map(|_| {
                    json!({
                        "type": "input_audio_buffer.speech_started",
                        "item_id": self.item_id(turn),
                        "audio_start_ms": milliseconds(start),
                    })
                }))
            }
            SessionEvent::Ended { turn, at } => self.ended(turn, self.offset + at, dialect),
            SessionEvent::Cleared => {
                self.open = None;
                if self.lengths.is_empty() {
                    self.deltas = Deltas::default();
                }
                vec![json!({ "type": "input_audio_buffer.cleared" })]
            }
            SessionEvent::Partial { turn, text } => Vec::from_iter(self.delta(turn, &text)),
            SessionEvent::Final { turn, text } => {
                let seconds = self.lengths.pop_front().unwrap_or_default();
                let delta = text.as_ref().ok().and_then(|text| self.delta(turn, text));
                self.deltas = Deltas::default();
                let last = match text {
                    Ok(text) => self.of_item(turn, "completed", completed(text, seconds)),
                    Err(error) => self.of_item(turn, "failed", ApiError::from(error).openai_body()),
                };
                delta.into_iter().chain([last]).collect()
            }
            SessionEvent::Failed(error) => return Err(error.into()),
        })
    }

    fn ended(&mut self, turn: u64, end: f64, dialect: Dialect) -> Vec<Value> {
        let (start, was_announced) = self.open.take().unwrap_or((self.last_end, false));
        self.lengths.push_back(end - if was_announced { start } else { self.last_end });
        self.last_end = end;
        let id = self.item_id(turn);
        let previous = self.last_item.replace(id.clone());
        let stopped = was_announced.then(|| {
            json!({
                "type": "input_audio_buffer.speech_stopped",
                "item_id": id,
                "audio_end_ms": milliseconds(end),
            })
        });
        let committed = json!({
            "type": "input_audio_buffer.committed",
            "item_id": id,
            "previous_item_id": previous,
        });
        let item = json!({
            "id": id,
            "object": "realtime.item",
            "type": "message",
            "status": "completed",
            "role": "user",
            "content": [{ "type": "input_audio", "transcript": null }],
        });
        let kinds: &[_] = match dialect {
            Dialect::Current => &["conversation.item.added", "conversation.item.done"],
            Dialect::Beta => &["conversation.item.created"],
        };
        let added = kinds
            .iter()
            .map(|kind| json!({ "type": kind, "previous_item_id": previous, "item": item }));
        stopped.into_iter().chain([committed]).chain(added).collect()
    }

    fn delta(&mut self, turn: u64, text: &TurnText) -> Option<Value> {
        let delta = self.deltas.next(&text.text)?;
        Some(self.of_item(turn, "delta", json!({ "delta": delta })))
    }

    fn of_item(&self, turn: u64, kind: &str, mut event: Value) -> Value {
        event["type"] = format!("{TRANSCRIPTION}.{kind}").into();
        (event["item_id"], event["content_index"]) = (self.item_id(turn).into(), 0.into());
        event
    }

    fn item_id(&self, turn: u64) -> String {
        format!("item_{:016x}_{turn}", self.id_prefix)
    }
}

fn completed(text: TurnText, seconds: f64) -> Value {
    let usage = json!({ "type": "duration", "seconds": milliseconds(seconds) as f64 / 1000.0 });
    let mut event = json!({ "transcript": text.text, "usage": usage });
    if let Some(code) = text.language {
        event["languages"] = json!([{ "code": code }]);
    }
    if text.cut_short {
        event["cut_short"] = true.into();
    }
    if !text.warnings.is_empty() {
        event["warnings"] = text.warnings.into_iter().map(|warning| warning.message).collect();
    }
    event
}

fn milliseconds(seconds: f64) -> u64 {
    (seconds * 1000.0).round() as u64
}
