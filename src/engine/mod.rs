//! A loaded model and the requests made of it.

mod batch;
mod diarizer;
mod inner;
mod live;
mod planning;
mod pool;
mod scheduler;
mod speak;
mod transcribe;
mod waking;

use std::sync::Arc;
use std::time::Duration;

pub use batch::Batch;
pub use inner::Recogniser;
pub use live::{AudioInput, LiveEvent, LiveTranscription, SessionEvent, SessionThread, TurnText};
pub use planning::{LoadOptions, gpu_windows, loaders, plan_together};
pub use scheduler::activity::Activity;
pub use scheduler::vitals::Vitals;
pub use speak::pushed_text::{TextInput, TextQueue};
pub use speak::{Speech, SpeechProgress, TextSource};
pub use transcribe::options::normalize_options;
pub use transcribe::speakers::diarize;
pub use transcribe::{TranscriptUpdate, Transcription};

use self::diarizer::LazyDiarizer;
pub use self::diarizer::load_diarizer;
use self::inner::EngineInner;
use self::scheduler::worker::Worker;
use crate::audio::Audio;
use crate::config::Config;
use crate::error::Result;
use crate::families::{self, Synthesizer, Transcriber};
use crate::helpers::{Detector, Diarizer};
use crate::load::{self, Host, Loader, Reservation};
use crate::options::{LiveOptions, SpeakOptions, TranscribeOptions};
use crate::plan::{self, Footprint, Plan, Task, Workload};
use crate::store::{ResolvedModel, Voices};
use crate::text::Transcript;

/// A model that is loaded and ready.
///
/// Clones share the model. Requests from any number of threads are batched together, as many at a
/// time as [`Config::slots`] allows; the others wait in a queue.
#[derive(Clone)]
pub struct Engine(Arc<EngineInner>);

impl Engine {
    /// Loads a catalog name such as `whisper-base`, a Hugging Face id, a checkpoint folder or a
    /// bundle folder.
    ///
    /// The first time, this installs ONNX Runtime and downloads and exports the model, which it
    /// reports through [`tracing`] and on standard error. On a machine with a GPU it installs the
    /// CUDA build even for a model that runs on the CPU, since later models share it, unless the
    /// config's provider is `cpu`.
    ///
    /// [`Config::memory_limit`] covers this model together with all that the process has loaded on
    /// the same device. A model's share is free again once its engines and requests are dropped.
    pub fn load(model: &str, config: &Config) -> Result<Self> {
        Self::load_with(model, config, &LoadOptions::new())
    }

    /// Like [`Engine::load`], but with only the graphs that one task needs.
    pub fn load_for(task: Task, model: &str, config: &Config) -> Result<Self> {
        Self::load_with(model, config, &LoadOptions::new().task(task))
    }

    /// Like [`Engine::load`], for the work that `options` describe.
    pub fn load_with(model: &str, config: &Config, options: &LoadOptions) -> Result<Self> {
        let model = ResolvedModel::resolve(model, config.offline)?;
        load::keep_gpu_available(config, model.footprint());
        Self::load_workload(&model, config, |it, has_gpu| options.workload(it, has_gpu))
    }

    /// Like [`Engine::load_for`], in a process that will load no other model.
    pub(crate) fn load_alone(task: Task, model: &str, config: &Config) -> Result<Self> {
        let model = ResolvedModel::resolve(model, config.offline)?;
        Self::load_workload(&model, config, |_, _| Workload { tasks: vec![task], wanted_slots: 1 })
    }

    /// `workload` is given the model's footprint, and whether a GPU can run it.
    pub(crate) fn load_workload(
        model: &ResolvedModel,
        config: &Config,
        workload: impl FnOnce(&Footprint, bool) -> Workload,
    ) -> Result<Self> {
        let mut host = Host::for_running(config, &[model.footprint()])?;
        let workload = workload(model.footprint(), host.machine.gpu.is_ok());
        let diarizer = match workload.tasks[..] {
            [Task::Speak] => None,
            _ => load::configured_diarizer(config, std::slice::from_ref(model))?,
        };
        let diarizer = diarizer.map(|it| load_diarizer(&it, config, &mut host)).transpose()?;
        let plan = plan::plan(config, &host.machine, model.footprint(), &workload)?;
        let engine = Self::start(model, plan, &host, config)?;
        diarizer.iter().for_each(|diarizer| engine.share_diarizer(diarizer));
        Ok(engine)
    }

    /// Gives it speaker models that are loaded already, so that it never loads its own.
    pub(crate) fn share_diarizer(&self, diarizer: &Diarizer) {
        self.0.diarizer.set(diarizer);
    }

    /// Exports what the plan needs, if that hasn't been done, and loads it.
    pub(crate) fn start(
        model: &ResolvedModel,
        plan: Plan,
        host: &Host,
        config: &Config,
    ) -> anyhow::Result<Self> {
        Self::with_loader(model, host.loader(model, plan, config)?)
    }

    pub(crate) fn with_loader(model: &ResolvedModel, loader: Loader) -> anyhow::Result<Self> {
        Self::with_vitals(model, loader, Arc::default())
    }

    pub(crate) fn with_vitals(
        model: &ResolvedModel,
        loader: Loader,
        vitals: Arc<Vitals>,
    ) -> anyhow::Result<Self> {
        let reservation = Reservation::new(&loader.plan)?;
        loader.build_engines()?;
        let token_rate = model.footprint().speech_token_rate();
        let token_time = token_rate.and_then(|rate| Duration::try_from_secs_f64(rate.recip()).ok());
        let own = loader.clone();
        let detector = || Detector::open(&loader);
        let load = move || families::load(&own);
        let (worker, capabilities, detector) =
            Worker::spawn(&loader.plan, token_time, Arc::clone(&vitals), load, detector)?;
        let plan = loader.current_plan();
        Ok(Self(Arc::new(EngineInner {
            name: model.name().to_owned(),
            most_recordings: loader.config().slots.unwrap_or(batch::MOST_RECORDINGS),
            uses_pool: plan.provider.is_gpu(),
            plan,
            worker,
            capabilities,
            detector,
            diarizer: LazyDiarizer::new(model, loader.config()),
            vitals,
            live_sessions: Arc::default(),
            _reservation: reservation,
        })))
    }

    /// How the model runs, and why, with any graph that fell back as it loaded.
    pub fn plan(&self) -> &Plan {
        &self.0.plan
    }

    /// Transcribes a recording of any length.
    pub fn transcribe(&self, audio: Audio, options: &TranscribeOptions) -> Result<Transcript> {
        self.transcribe_stream(audio, options)?.into_transcript()
    }

    /// Like [`Engine::transcribe`], but gives each segment as soon as it is known.
    pub fn transcribe_stream(
        &self,
        audio: Audio,
        options: &TranscribeOptions,
    ) -> Result<Transcription> {
        Ok(Transcription::start(Arc::clone(&self.0), audio, options.clone())?)
    }

    /// Transcribes mono audio at `sample_rate` Hz while it is spoken, a turn at a time.
    ///
    /// The two halves may be used from one thread or from two.
    ///
    /// ```no_run
    /// # use voxlet::{Config, Engine, LiveEvent, LiveOptions};
    /// # let microphone = Vec::<Vec<f32>>::new();
    /// let engine = Engine::load("whisper-base", &Config::default())?;
    /// let (mut audio, events) = engine.transcribe_live(16_000, &LiveOptions::new())?;
    /// std::thread::spawn(move || microphone.iter().try_for_each(|block| audio.push(block)));
    /// for event in events {
    ///     if let LiveEvent::Final(turn) = event? {
    ///         println!("{}", turn.text);
    ///     }
    /// }
    /// # Ok::<(), voxlet::Error>(())
    /// ```
    pub fn transcribe_live(
        &self,
        sample_rate: u32,
        options: &LiveOptions,
    ) -> Result<(AudioInput, LiveTranscription)> {
        Ok(LiveTranscription::start(self, sample_rate, options)?)
    }

    /// Starts speaking a text of any length.
    pub fn speak(&self, text: &str, options: &SpeakOptions) -> Result<Speech> {
        Ok(Speech::start(&self.0, TextSource::Whole(text), options.clone(), usize::MAX)?)
    }

    /// Speaks a text while it is still being written, from its first whole sentence on.
    ///
    /// Iterating over the speech waits for text, so push from another thread, or finish first.
    ///
    /// ```no_run
    /// # use voxlet::{Config, Engine, SpeakOptions};
    /// # let tokens = Vec::<String>::new();
    /// let engine = Engine::load("piper-ljspeech", &Config::default())?;
    /// let (mut text, mut speech) = engine.speak_live(&SpeakOptions::new())?;
    /// std::thread::spawn(move || tokens.iter().try_for_each(|token| text.push(token)));
    /// speech.save("reply.wav")?;
    /// # Ok::<(), voxlet::Error>(())
    /// ```
    pub fn speak_live(&self, options: &SpeakOptions) -> Result<(TextInput, Speech)> {
        let (input, queue) = TextQueue::new();
        Ok((input, Speech::start(&self.0, TextSource::Pushed(queue), options.clone(), usize::MAX)?))
    }

    /// Sets the voice as `voxlet speak --voice` does. For a model that clones, `name` is one of
    /// [the config's](Voices::for_config) stored voices; for any other, one of its own speakers,
    /// or the path of a Kokoro voice's `.bin` file.
    pub fn with_named_voice(
        &self,
        options: SpeakOptions,
        name: &str,
        config: &Config,
    ) -> Result<SpeakOptions> {
        Ok(match self.synthesizer()?.clones() {
            true => options.voice(Voices::for_config(config)?.get(name)?),
            false if name.ends_with(".bin") => options.speaker_file(name),
            false => options.speaker(name),
        })
    }

    /// Speaks a piece of the text at a time, so that the model can be given back between any two.
    pub(crate) fn speak_by_piece(
        &self,
        text: TextSource<'_>,
        options: &SpeakOptions,
    ) -> Result<Speech> {
        Ok(Speech::start(&self.0, text, options.clone(), 1)?)
    }

    /// Gives the error that any transcription with these options would get, if there is one.
    pub(crate) fn check_transcription(&self, options: &TranscribeOptions) -> anyhow::Result<()> {
        transcribe::options::normalize_options(
            &mut options.clone(),
            self.transcriber()?,
            self.name(),
        )
    }

    /// Like [`Engine::transcribe_live`], but hands every event to `report`, on the session's thread.
    pub(crate) fn start_session(
        &self,
        sample_rate: u32,
        options: &LiveOptions,
        report: impl FnMut(SessionEvent) + Send + 'static,
    ) -> anyhow::Result<(AudioInput, SessionThread)> {
        let engine = self.clone();
        self.recogniser()?.start_session(
            sample_rate,
            options,
            move || Ok((engine.clone(), ())),
            report,
        )
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn activity(&self) -> Activity {
        self.0.worker.activity()
    }

    pub(crate) fn recogniser(&self) -> anyhow::Result<Recogniser> {
        self.0.recogniser()
    }

    pub(crate) fn transcriber(&self) -> anyhow::Result<&Transcriber> {
        self.0.transcriber()
    }

    pub(crate) fn synthesizer(&self) -> anyhow::Result<&dyn Synthesizer> {
        self.0.synthesizer()
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Engine").field("model", &self.name()).finish_non_exhaustive()
    }
}
