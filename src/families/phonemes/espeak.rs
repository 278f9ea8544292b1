//! espeak-ng, which turns words into phonemes. It is under the GPL, so it stays a separate
//! program: one process for each loaded voice, which takes lines of text and answers in IPA.

use std::fmt;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use unicode_normalization::UnicodeNormalization;

use super::parts::parts;
use crate::error::reject;

/// espeak-ng reads 1,000 bytes at a time, and would cut a longer line inside a character.
const MAX_LINE_BYTES: usize = 900;
/// espeak-ng silently cuts a clause off at about 1,000 phonemes, which 12 long numbers reach. So a
/// longer answer than this may be incomplete.
const MAX_TRUSTED_IPA_BYTES: usize = 800;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// espeak-ng synthesizes audio even with `-q`. A high speed (`-s`) shortens that wasted work.
const ARGUMENTS: [&str; 6] = ["-q", "--ipa", "-b", "1", "-s", "400"];

/// How a phoneme of several letters is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Notation {
    /// `tʃ`
    Plain,
    /// `t^ʃ`
    Tied,
}

pub struct Espeak {
    voice: String,
    notation: Notation,
    /// `None` after a failure, until the next text.
    process: Option<EspeakProcess>,
}

impl Espeak {
    pub fn start(voice: &str, notation: Notation) -> Result<Self> {
        let process = Some(EspeakProcess::start("espeak-ng", voice, notation)?);
        Ok(Self { voice: voice.to_owned(), notation, process })
    }

    /// The IPA for `text`, with spaces between words and no punctuation.
    pub fn phonemes(&mut self, text: &str) -> Result<String> {
        self.line_phonemes(&plain(text))
    }

    /// The same for text that another word will follow. By itself, a last "a" would be the letter.
    pub fn phonemes_before_word(&mut self, text: &str, starts_with_vowel: bool) -> Result<String> {
        let stand_in = if starts_with_vowel { "[['a]]" } else { "[[t'a]]" };
        let mut ipa = self.line_phonemes(&format!("{} {stand_in}", plain(text)))?;
        ipa.truncate(ipa.rfind(' ').unwrap_or(0));
        Ok(ipa)
    }

    fn line_phonemes(&mut self, line: &str) -> Result<String> {
        let mut ipa = String::new();
        self.add_phonemes(line, MAX_LINE_BYTES, &mut ipa)?;
        let mut ipa = without_language_marks(&ipa);
        // 1.51 has no IPA for the "ur" of German "Turm", and a voice would hear two question marks.
        if self.voice.rsplit('/').next() == Some("de") {
            ipa = ipa.replace("??", "ʊɐ");
        }
        Ok(ipa.split_whitespace().collect::<Vec<_>>().join(" "))
    }

    /// Asks for `text` in parts, and again in smaller ones where an answer may have been cut.
    fn add_phonemes(&mut self, text: &str, max_bytes: usize, ipa: &mut String) -> Result<()> {
        for part in parts(text, max_bytes) {
            let answer = self.ask(part)?;
            if answer.len() > MAX_TRUSTED_IPA_BYTES && part.len() >= 8 {
                self.add_phonemes(part, part.len() / 2, ipa)?;
            } else {
                ipa.push_str(&answer);
            }
        }
        Ok(())
    }

    fn ask(&mut self, line: &str) -> Result<String> {
        if let Some(mut process) = self.process.take() {
            match process.ask(line) {
                Ok(answer) => {
                    self.process = Some(process);
                    return Ok(answer);
                }
                // It may have died while it was idle, so a new one gets the same text.
                Err(cause) if cause.is::<Stopped>() => tracing::info!("Starting espeak-ng again"),
                Err(cause) => return Err(cause.context("espeak-ng failed on the text")),
            }
        }
        let mut process = EspeakProcess::start("espeak-ng", &self.voice, self.notation)?;
        let answer = process.ask(line).context("espeak-ng failed on the text")?;
        self.process = Some(process);
        Ok(answer)
    }
}

#[derive(Debug)]
struct Stopped;

impl fmt::Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("it has stopped")
    }
}

/// A line of text gives any number of lines of IPA. To find an answer's end, each question is
/// followed by a sentinel: a random string of phonemes, whose echo no user's text can imitate.
struct EspeakProcess {
    child: Child,
    lines: Receiver<String>,
    sentinel: String,
    echo: String,
}

impl EspeakProcess {
    fn start(program: &str, voice: &str, notation: Notation) -> Result<Self> {
        let spawned = Command::new(program)
            .args(ARGUMENTS)
            .args((notation == Notation::Tied).then_some("--tie=^"))
            .args(["-v", voice])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            // Ctrl-C must not end it while a server finishes its requests.
            .process_group(0)
            .spawn();
        let child = match spawned {
            Err(error) if error.kind() == io::ErrorKind::NotFound => reject!(
                Unsupported,
                "this voice needs the program espeak-ng, which isn't installed: run \
                 `sudo apt install espeak-ng` (or `dnf install`, or `brew install`)"
            ),
            spawned => spawned.context("starting espeak-ng")?,
        };
        let mut rng = ChaCha8Rng::from_os_rng();
        let draw = |_| ['p', 't', 'k', 'f', 's', 'm'][rng.random_range(0..6)];
        let sentinel = format!("[[{}]]\n", (0..16).map(draw).collect::<String>());
        let (sender, lines) = channel();
        let mut process = Self { child, lines, sentinel, echo: String::new() };

        let stdout = process.child.stdout.take().context("espeak-ng has no output")?;
        std::thread::Builder::new().name("espeak-ng".to_owned()).spawn(move || {
            let lines = BufReader::new(stdout).split(b'\n').map_while(io::Result::ok);
            lines
                .map(|line| String::from_utf8_lossy(&line).into_owned())
                .try_for_each(|line| sender.send(line))
        })?;
        match process.send("").and_then(|()| process.receive()) {
            Ok(echo) => process.echo = echo,
            Err(error) => reject!(
                Unsupported,
                "espeak-ng can't speak {voice:?} ({error}); `espeak-ng --voices` lists its languages"
            ),
        }
        Ok(process)
    }

    fn ask(&mut self, line: &str) -> Result<String> {
        self.send(&format!("{line}\n"))?;
        let mut answer = String::new();
        loop {
            let line = self.receive()?;
            if line == self.echo {
                return Ok(answer);
            }
            answer.extend([&line, "\n"]);
        }
    }

    fn send(&mut self, lines: &str) -> Result<()> {
        let stdin = self.child.stdin.as_mut().context(Stopped)?;
        stdin.write_all([lines, &self.sentinel].concat().as_bytes()).context(Stopped)
    }

    fn receive(&self) -> Result<String> {
        match self.lines.recv_timeout(ANSWER_TIMEOUT) {
            Ok(line) => Ok(line),
            Err(RecvTimeoutError::Timeout) => bail!("it gave no answer in {ANSWER_TIMEOUT:?}"),
            Err(RecvTimeoutError::Disconnected) => bail!(Stopped),
        }
    }
}

impl Drop for EspeakProcess {
    fn drop(&mut self) {
        // Both fail only when the process has already ended and been reaped.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Control characters would be taken as commands, and double brackets as espeak-ng's own phonemes.
/// Full-width letters would be spelled out.
fn plain(text: &str) -> String {
    let plain = |c: char| match c {
        '[' => '(',
        ']' => ')',
        'Ａ'..='Ｚ' | 'ａ'..='ｚ' | '０'..='９' => c.nfkc().next().unwrap_or(c),
        _ if c.is_control() => ' ',
        _ => c,
    };
    text.chars().map(plain).collect()
}

/// Foreign words come between marks such as `(en)` and `(ru)`.
fn without_language_marks(ipa: &str) -> String {
    ipa.split(['(', ')']).step_by(2).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn a_missing_program_or_language_is_explained() {
        for (program, voice, remedy) in [
            ("espeak-ng-is-absent", "en", "apt install espeak-ng"),
            ("espeak-ng", "xx-none", "espeak-ng --voices"),
        ] {
            let error = EspeakProcess::start(program, voice, Notation::Plain).err().unwrap();
            assert_eq!(ErrorKind::of(&error), ErrorKind::Unsupported);
            assert!(error.to_string().contains(remedy), "{error}");
        }
    }

    #[test]
    fn any_text_stays_text_and_answers_stay_in_step() {
        let mut espeak = Espeak::start("en", Notation::Plain).unwrap();
        let cat = espeak.phonemes("cat").unwrap();
        assert_eq!(cat, "kˈat");
        for text in ["[[cat]]", "\0cat", "\n\ncat\r\n", "--cat", "ｃａｔ"] {
            assert_eq!(espeak.phonemes(text).unwrap(), cat, "{text:?}");
        }
        assert_eq!(espeak.phonemes("").unwrap(), "");
        assert_eq!(espeak.phonemes(&"cat ".repeat(300)).unwrap().matches(&cat).count(), 300);
        let numbers = espeak.phonemes(&"777777777 ".repeat(30)).unwrap();
        assert_eq!(numbers.matches("mˈɪliən").count(), 30);
        espeak.phonemes(&"é語".repeat(200)).unwrap();
        assert_eq!(espeak.phonemes("cat").unwrap(), cat);
    }

    #[test]
    fn foreign_words_lose_their_marks() {
        let ipa = Espeak::start("ru", Notation::Plain).unwrap().phonemes("да world").unwrap();
        assert!(ipa.ends_with(" wˈɜːld"), "{ipa}");
    }

    #[test]
    fn a_death_while_idle_fails_no_text() {
        let mut espeak = Espeak::start("en", Notation::Plain).unwrap();
        let child = &mut espeak.process.as_mut().unwrap().child;
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(espeak.phonemes("cat").unwrap(), "kˈat");
    }
}
