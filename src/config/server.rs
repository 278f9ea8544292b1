//! The `server:` section, which only `voxlet serve` reads.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserializer;

use super::section::{self, Section, section};
use super::{parse, value};

const LONGEST_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

section! {
    /// Each key is described in `docs/server.md`.
    pub struct ServerSettings {
        #[serde(deserialize_with = "address")]
        pub listen: SocketAddr = (Ipv4Addr::LOCALHOST, 8080).into(),
        #[serde(deserialize_with = "address_or_off")]
        pub wyoming: Option<SocketAddr> = None,
        /// Each is `MODEL` or `NAME=MODEL`.
        #[serde(deserialize_with = "value::list")]
        pub models: Vec<String> = Vec::new(),
        #[serde(deserialize_with = "value::list")]
        pub on_demand: Vec<String> = Vec::new(),
        #[serde(deserialize_with = "time_or_auto")]
        pub idle_unload: Option<Duration> = None,
        #[serde(deserialize_with = "value::text_or_auto")]
        pub transcription_model: Option<String> = None,
        #[serde(deserialize_with = "value::text_or_auto")]
        pub speech_model: Option<String> = None,
        #[serde(deserialize_with = "value::text_or_auto")]
        pub default_voice: Option<String> = None,
        #[serde(deserialize_with = "value::map")]
        pub voice_aliases: BTreeMap<String, String> = BTreeMap::new(),
        #[serde(deserialize_with = "value::text_or_auto")]
        pub voices_dir: Option<PathBuf> = None,
        #[serde(deserialize_with = "value::text_or_auto")]
        pub lexicon: Option<PathBuf> = None,
        #[serde(deserialize_with = "secrets")]
        pub api_keys: Vec<Secret> = Vec::new(),
        #[serde(deserialize_with = "origins")]
        pub cors_origins: Vec<String> = Vec::new(),
        #[serde(deserialize_with = "host_names")]
        pub allowed_hosts: Vec<String> = Vec::new(),
        #[serde(deserialize_with = "value::count_or_auto::<_, 1>")]
        pub max_streams: Option<usize> = None,
        #[serde(deserialize_with = "value::count_or_auto::<_, 1>")]
        pub max_sessions: Option<usize> = None,
        #[serde(deserialize_with = "value::count::<_, 0>")]
        pub max_queue: usize = 64,
        #[serde(deserialize_with = "value::bytes")]
        pub max_upload: u64 = 100 << 20,
        #[serde(deserialize_with = "time_limit")]
        pub max_audio: Duration = Duration::from_hours(4),
        /// In characters.
        #[serde(deserialize_with = "value::count::<_, 1>")]
        pub max_text: usize = 20_000,
        #[serde(deserialize_with = "value::count::<_, 0>")]
        pub max_voices: usize = 1000,
        #[serde(deserialize_with = "time_limit")]
        pub queue_timeout: Duration = Duration::from_secs(60),
        #[serde(deserialize_with = "time_limit")]
        pub request_timeout: Duration = Duration::from_hours(1),
        #[serde(deserialize_with = "time_limit")]
        pub client_timeout: Duration = Duration::from_secs(30),
        #[serde(deserialize_with = "time_limit")]
        pub idle_timeout: Duration = Duration::from_mins(5),
        #[serde(deserialize_with = "time")]
        pub drain_delay: Duration = Duration::ZERO,
        #[serde(deserialize_with = "time")]
        pub drain_timeout: Duration = Duration::from_secs(60),
    }
}

impl ServerSettings {
    /// The name, if one is given, and the source of each of `models`, and then of `on_demand`.
    pub fn entries(&self) -> impl Iterator<Item = (Option<&str>, &str)> {
        self.models.iter().chain(&self.on_demand).map(|entry| split_entry(entry))
    }
}

fn split_entry(entry: &str) -> (Option<&str>, &str) {
    let named = entry.split_once('=').filter(|(name, _)| !name.is_empty() && !name.contains('/'));
    named.map_or((None, entry), |(name, source)| (Some(name), source))
}

/// Text that must stay out of logs.
#[derive(Clone)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

fn secrets<'de, D: Deserializer<'de>>(d: D) -> Result<Vec<Secret>, D::Error> {
    value::list_of(d, |key| {
        ensure!(!key.eq_ignore_ascii_case("auto"), "`auto` doesn't make a key; give a secret one");
        Ok(Secret(key.to_owned()))
    })
}

fn address<'de, D: Deserializer<'de>>(d: D) -> Result<SocketAddr, D::Error> {
    value::scalar(d, socket_address)
}

fn address_or_off<'de, D: Deserializer<'de>>(d: D) -> Result<Option<SocketAddr>, D::Error> {
    value::scalar(d, |text| match text {
        "off" => Ok(None),
        _ => value::or_auto(text, socket_address),
    })
}

/// `HOST:PORT`, or a port on loopback. Wyoming's other servers write `tcp://` before it.
fn socket_address(text: &str) -> Result<SocketAddr> {
    let on_loopback = text.parse().ok().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    let address =
        on_loopback.or_else(|| text.trim_start_matches("tcp://").to_socket_addrs().ok()?.next());
    address.with_context(|| format!("`{text}` is not an address such as 127.0.0.1:8080"))
}

/// Parses CORS origins, each into the form that a browser sends in `Origin`, or `*`.
fn origins<'de, D: Deserializer<'de>>(d: D) -> Result<Vec<String>, D::Error> {
    let is_host = |host: &str| host.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/');
    value::list_of(d, |text| {
        let origin = text.trim_end_matches('/').to_ascii_lowercase();
        let valid = origin == "*" || origin.split_once("://").is_some_and(|(_, at)| is_host(at));
        ensure!(valid, "`{text}` is neither * nor an origin such as https://example.com");
        Ok(origin)
    })
}

/// Each is a name, `*.` and a domain, or `*`.
fn host_names<'de, D: Deserializer<'de>>(d: D) -> Result<Vec<String>, D::Error> {
    value::list_of(d, |text| {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        let name = text.trim_end_matches('.');
        let mut labels = name.strip_prefix("*.").unwrap_or(name).split('.');
        ensure!(
            name == "*" || labels.all(|label| !label.is_empty() && label.chars().all(is_plain)),
            "`{text}` is not a name such as speech.example.com or *.example.com, with no port"
        );
        Ok(name.to_ascii_lowercase())
    })
}

fn time<'de, D: Deserializer<'de>>(d: D) -> Result<Duration, D::Error> {
    value::scalar(d, duration)
}

fn time_or_auto<'de, D: Deserializer<'de>>(d: D) -> Result<Option<Duration>, D::Error> {
    value::scalar(d, |text| value::or_auto(text, duration))
}

fn time_limit<'de, D: Deserializer<'de>>(d: D) -> Result<Duration, D::Error> {
    value::scalar(d, |text| match duration(text)? {
        Duration::ZERO => bail!("a limit of 0 would refuse every request"),
        limit => Ok(limit),
    })
}

/// Seconds, or a number with `s`, `m` or `h`.
fn duration(text: &str) -> Result<Duration> {
    let units = [('s', 1.0), ('m', 60.0), ('h', 3600.0)];
    let split = |&(unit, seconds): &(char, f64)| Some((text.strip_suffix(unit)?, seconds));
    let (number, unit) = units.iter().find_map(split).unwrap_or((text, 1.0));
    let seconds = number.trim().parse().map_or(f64::NAN, |number: f64| number * unit);
    match Duration::try_from_secs_f64(seconds) {
        Ok(duration) if duration <= LONGEST_DURATION => Ok(duration),
        _ => bail!("`{text}` is not a time such as 30s, 5m or 2h, up to a year"),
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
            ("allowed_hosts", "Speech.example.com., *.example.org, *"),
        ];
        good.into_iter().for_each(|(key, value)| settings.set(key, value).unwrap());
        assert_eq!(settings.listen.to_string(), "127.0.0.1:9000");
        assert_eq!(settings.max_audio.as_secs(), 5400);
        assert_eq!(settings.api_keys[1].0, "second-key");
        assert_eq!(settings.cors_origins, ["https://example.com"]);
        assert_eq!(settings.allowed_hosts, ["speech.example.com", "*.example.org", "*"]);
        assert!(!format!("{settings:?}").contains("-key"));

        let bad = [
            ("listen", "127.0.0.1"),
            ("max_audio", "-1"),
            ("client_timeout", "0"),
            ("drain_timeout", "1e18"),
            ("api_keys", "a,,b"),
            ("cors_origins", "example.com"),
            ("allowed_hosts", "https://example.com"),
            ("allowed_hosts", "example.com:8080"),
            ("allowed_hosts", ".example.com"),
        ];
        for (key, value) in bad {
            assert!(settings.set(key, value).is_err(), "{key}: {value}");
        }
    }
}
