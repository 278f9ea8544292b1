//! `voxlet bench --url`: speech from a running server, as its clients get it.

use std::fmt;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use ureq::http::{Request, Response};
use ureq::{Agent, Body};

use super::report::Percentiles;
use super::{Args, run_requests, work};
use crate::measure::{Timing, Work};
use crate::options::SpeakOptions;
use crate::plan::Task;
use crate::store::{Reference, Voice};

/// The byte rate of the `pcm` format, which is 16-bit samples at 24 kHz.
const BYTES_PER_SECOND: f64 = 48_000.0;
const TIMEOUT: Duration = Duration::from_secs(900);

#[derive(Serialize)]
pub struct HttpReport {
    model: String,
    streams: usize,
    requests: usize,
    seconds: f64,
    audio_seconds: f64,
    /// Seconds of audio in each second, over all streams.
    throughput: f64,
    /// This and the time to first audio count from sending the request, so they include any wait in
    /// the queue.
    request_real_time_factor: Percentiles,
    first_output_ms: Percentiles,
    /// The plan that the server reports for the model.
    plan: Value,
}

/// What `/v1/models` says of one model.
#[derive(Deserialize)]
struct ModelCard {
    id: String,
    alias_of: Option<String>,
    token_rate: Option<f64>,
    plan: Value,
}

pub fn measure(args: &Args, url: &str) -> Result<HttpReport> {
    ensure!(args.task != Some(Task::Transcribe), "--url measures only speech");
    let (name, config) = args.model.resolve("tts-1")?;
    let key = config.server.api_keys.first().map(|key| key.0.as_str());
    let client = Client::new(url, key);
    let card = client.model(&name)?;
    let Work::Speak(text, options) = work::requested(args, Task::Speak, card.token_rate)? else {
        bail!("--url measures only speech");
    };
    let body = speech_request(&name, &text, &options).to_string();

    let streams = usize::from(args.streams);
    run_requests(streams, streams, |_| client.speak(&body))?;
    let (requests, began) = (usize::from(args.runs) * streams, Instant::now());
    let timings = run_requests(requests, streams, |_| client.speak(&body))?;
    let seconds = began.elapsed().as_secs_f64();

    let audio_seconds = timings.iter().map(|timing| timing.audio).sum();
    Ok(HttpReport {
        model: card.alias_of.unwrap_or(card.id),
        streams,
        requests,
        seconds,
        audio_seconds,
        throughput: audio_seconds / seconds,
        request_real_time_factor: Percentiles::of(timings.iter().map(Timing::real_time_factor)),
        first_output_ms: Percentiles::of(timings.iter().map(Timing::first_output_ms)),
        plan: card.plan,
    })
}

/// The reference goes with every request, so the benchmark stores nothing on the server.
fn speech_request(model: &str, text: &str, options: &SpeakOptions) -> Value {
    let references = options.voice.iter().flat_map(Voice::references);
    let references = references.map(|Reference { audio, text, .. }| {
        json!({ "audio": audio.as_ref().map(|audio| BASE64_STANDARD.encode(audio)), "text": text })
    });
    let decoding = &options.decoding;
    json!({
        "model": model,
        "input": text,
        "response_format": "pcm",
        "references": Value::from_iter(references),
        "pause_scale": options.pause_scale,
        "temperature": decoding.temperature,
        "top_k": decoding.top_k,
        "top_p": decoding.top_p,
        "repetition_penalty": decoding.repetition_penalty,
        "max_new_tokens": decoding.max_new_tokens,
        "seed": decoding.seed,
        "ignore_eos": decoding.ignore_end,
    })
}

struct Client<'a> {
    agent: Agent,
    url: &'a str,
    key: Option<&'a str>,
}

impl<'a> Client<'a> {
    fn new(url: &'a str, key: Option<&'a str>) -> Self {
        // Proxy settings are ignored, because a proxy's delay would be counted as the server's.
        let config = Agent::config_builder().proxy(None).max_redirects(0);
        let agent = config.http_status_as_error(false).timeout_global(Some(TIMEOUT)).build().into();
        Self { agent, url: url.trim_end_matches('/'), key }
    }

    fn model(&self, name: &str) -> Result<ModelCard> {
        #[derive(Deserialize)]
        struct List {
            data: Vec<ModelCard>,
        }

        let reply = self.call("GET", "/v1/models", ())?.into_body().into_reader();
        let List { data } =
            serde_json::from_reader(reply).context("this is not a voxlet server")?;
        let names: Vec<_> = data.iter().map(|card| card.id.clone()).collect();
        let found = data.into_iter().find(|card| card.id == name);
        found.with_context(|| format!("the server has no model {name:?}, only {names:?}"))
    }

    fn speak(&self, body: &str) -> Result<Timing> {
        let began = Instant::now();
        let mut audio = self.call("POST", "/v1/audio/speech", body)?.into_body().into_reader();
        audio.read_exact(&mut [0]).context("the reply has no audio")?;
        let first_output = began.elapsed().as_secs_f64();
        let bytes = 1 + io::copy(&mut audio, &mut io::sink()).context("a stream broke off")?;
        let total = began.elapsed().as_secs_f64();
        Ok(Timing { audio: bytes as f64 / BYTES_PER_SECOND, first_output, total })
    }

    fn call(
        &self,
        method: &str,
        path: &str,
        body: impl ureq::AsSendBody,
    ) -> Result<Response<Body>> {
        let url = format!("{}{path}", self.url);
        let mut request =
            Request::builder().method(method).uri(&url).header("content-type", "application/json");
        if let Some(key) = self.key {
            request = request.header("authorization", format!("Bearer {key}"));
        }
        let mut response =
            self.agent.run(request.body(body)?).with_context(|| format!("can't reach {url}"))?;
        let status = response.status();
        if !status.is_success() {
            bail!("{url} answered {status}: {}", response.body_mut().read_to_string()?);
        }
        Ok(response)
    }
}

impl fmt::Display for HttpReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { model, streams, requests, plan, .. } = self;
        let [machine, dtype, quantize] = ["gpu_name", "dtype", "quantize"]
            .map(|field| plan[field].as_str().unwrap_or("the CPU"));
        let slots = &plan["slots"];
        writeln!(f, "{model}, planned for {machine}: {dtype}, quantize {quantize}, {slots} slots")?;
        writeln!(f, "{requests} requests to speak over HTTP, {streams} at a time\n")?;
        writeln!(f, "audio             {:.1} s in {:.2} s", self.audio_seconds, self.seconds)?;
        writeln!(f, "throughput        {:.1} times real time", self.throughput)?;
        writeln!(f, "real-time factor  {:.4} for each stream", self.request_real_time_factor)?;
        write!(f, "first audio       {} ms", self.first_output_ms)
    }
}
