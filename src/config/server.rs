//! The `server:` section, which only `voxlet serve` reads.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::{ByteSize, Section, parse};
use crate::error::reject;

const LONGEST_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

/// Each key is described in `docs/server.md`.
#[derive(Clone, Debug)]
pub struct ServerSettings {
    pub listen: SocketAddr,
    /// Each is `MODEL` or `NAME=MODEL`.
    pub models: Vec<String>,
    pub transcription_model: Option<String>,
    pub speech_model: Option<String>,
    pub default_voice: Option<String>,
    pub voices_dir: Option<PathBuf>,
    pub api_keys: Vec<Secret>,
    pub cors_origins: Vec<String>,
    pub max_streams: Option<usize>,
    pub max_queue: usize,
    /// In bytes.
    pub max_upload: u64,
    pub max_audio: Duration,
    /// In characters.
    pub max_text: usize,
    pub max_voices: usize,
    pub queue_timeout: Duration,
    pub request_timeout: Duration,
    pub client_timeout: Duration,
    pub drain_delay: Duration,
    pub drain_timeout: Duration,
}

/// Text that must stay out of logs.
#[derive(Clone)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8080).into(),
            models: Vec::new(),
            transcription_model: None,
            speech_model: None,
            default_voice: None,
            voices_dir: None,
            api_keys: Vec::new(),
            cors_origins: Vec::new(),
            max_streams: None,
            max_queue: 64,
            max_upload: 100 << 20,
            max_audio: Duration::from_secs(4 * 3600),
            max_text: 20_000,
            max_voices: 1000,
            queue_timeout: Duration::from_secs(60),
            request_timeout: Duration::from_secs(3600),
            client_timeout: Duration::from_secs(30),
            drain_delay: Duration::ZERO,
            drain_timeout: Duration::from_secs(60),
        }
    }
}

impl Section for ServerSettings {
    fn keys(&self) -> &'static [&'static str] {
        &[
            "listen",
            "models",
            "transcription_model",
            "speech_model",
            "default_voice",
            "voices_dir",
            "api_keys",
            "cors_origins",
            "max_streams",
            "max_queue",
            "max_upload",
            "max_audio",
            "max_text",
            "max_voices",
            "queue_timeout",
            "request_timeout",
            "client_timeout",
            "drain_delay",
            "drain_timeout",
        ]
    }

    fn is_list(&self, key: &str) -> bool {
        matches!(key, "models" | "api_keys" | "cors_origins")
    }

    fn assign(&mut self, key: &'static str, value: &str) -> Result<()> {
        let text = |value: &str| Ok(value.to_owned());
        match key {
            "listen" => self.listen = address(value)?,
            "models" => self.models = items(value, text)?,
            "transcription_model" => self.transcription_model = parse::optional(value, text)?,
            "speech_model" => self.speech_model = parse::optional(value, text)?,
            "default_voice" => self.default_voice = parse::optional(value, text)?,
            "voices_dir" => self.voices_dir = parse::optional(value, |dir| Ok(dir.into()))?,
            "api_keys" => self.api_keys = items(value, secret)?,
            "cors_origins" => self.cors_origins = items(value, origin)?,
            "max_streams" => self.max_streams = parse::optional(value, |n| parse::count(n, 1))?,
            "max_queue" => self.max_queue = parse::count(value, 0)?,
            "max_upload" => self.max_upload = value.parse::<ByteSize>()?.0,
            "max_audio" => self.max_audio = limit(value)?,
            "max_text" => self.max_text = parse::count(value, 1)?,
            "max_voices" => self.max_voices = parse::count(value, 0)?,
            "queue_timeout" => self.queue_timeout = limit(value)?,
            "request_timeout" => self.request_timeout = limit(value)?,
            "client_timeout" => self.client_timeout = limit(value)?,
            "drain_delay" => self.drain_delay = duration(value)?,
            "drain_timeout" => self.drain_timeout = duration(value)?,
            _ => reject!(InvalidInput, "`{key}` is not a server setting"),
        }
        Ok(())
    }
}

fn items<T>(value: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Vec<T>> {
    value.split(',').map(|item| parse(parse::present(item)?)).collect()
}

fn secret(value: &str) -> Result<Secret> {
    if value.eq_ignore_ascii_case("auto") {
        reject!(InvalidInput, "`auto` doesn't make a key, and would be the key; give a secret one");
    }
    Ok(Secret(value.to_owned()))
}

/// `HOST:PORT`, or a port on loopback.
fn address(value: &str) -> Result<SocketAddr> {
    let on_loopback = value.parse().ok().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    match on_loopback.or_else(|| value.to_socket_addrs().ok()?.next()) {
        Some(address) => Ok(address),
        None => reject!(InvalidInput, "`{value}` is not an address such as 127.0.0.1:8080"),
    }
}

/// As a browser spells it in `Origin`, or `*`.
fn origin(value: &str) -> Result<String> {
    let origin = value.trim_end_matches('/').to_ascii_lowercase();
    let is_host = |host: &str| host.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/');
    if origin != "*" && !origin.split_once("://").is_some_and(|(_, host)| is_host(host)) {
        reject!(InvalidInput, "`{value}` is neither * nor an origin such as https://example.com");
    }
    Ok(origin)
}

/// Seconds, or a number with `s`, `m` or `h`.
fn duration(value: &str) -> Result<Duration> {
    let units = [('s', 1.0), ('m', 60.0), ('h', 3600.0)];
    let split = |&(unit, seconds): &(char, f64)| Some((value.strip_suffix(unit)?, seconds));
    let (number, unit) = units.iter().find_map(split).unwrap_or((value, 1.0));
    let seconds = number.trim().parse().map_or(f64::NAN, |number: f64| number * unit);
    match Duration::try_from_secs_f64(seconds) {
        Ok(duration) if duration <= LONGEST_DURATION => Ok(duration),
        _ => reject!(InvalidInput, "`{value}` is not a time such as 30s, 5m or 2h, up to a year"),
    }
}

fn limit(value: &str) -> Result<Duration> {
    match duration(value)? {
        Duration::ZERO => reject!(InvalidInput, "a limit of 0 would refuse every request"),
        limit => Ok(limit),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_parsed_and_checked() {
        let mut settings = ServerSettings::default();
        let good = [
            ("listen", "9000"),
            ("max_audio", "1.5h"),
            ("api_keys", "first-key, second-key"),
            ("cors_origins", "https://Example.com/"),
        ];
        good.into_iter().for_each(|(key, value)| settings.assign(key, value).unwrap());
        assert_eq!(settings.listen.to_string(), "127.0.0.1:9000");
        assert_eq!(settings.max_audio.as_secs(), 5400);
        assert_eq!(settings.api_keys[1].0, "second-key");
        assert_eq!(settings.cors_origins, ["https://example.com"]);
        assert!(!format!("{settings:?}").contains("-key"));

        let bad = [
            ("listen", "127.0.0.1"),
            ("max_audio", "-1"),
            ("client_timeout", "0"),
            ("drain_timeout", "1e18"),
            ("api_keys", "a,,b"),
            ("cors_origins", "example.com"),
        ];
        for (key, value) in bad {
            assert!(settings.assign(key, value).is_err(), "{key}: {value}");
        }
    }
}
