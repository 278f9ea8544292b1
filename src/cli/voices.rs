//! `voxlet voices`.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::hints::with_encoding_flag;
use super::settings::{ModelArgs, read_config};
use super::terminal;
use crate::engine::Engine;
use crate::options::SpeakOptions;
use crate::plan::Task;
use crate::store::{Voice, Voices};
use crate::text::Encoding;
use crate::warning::Warnings;

#[derive(clap::Subcommand)]
pub enum VoicesCommand {
    /// Store a recording as a voice; with -m, also encode it for that model now
    Add {
        name: String,
        /// A few seconds of one speaker
        audio: PathBuf,
        /// What is said in the recording; S2-Pro needs it
        #[arg(long, alias = "reference-text")]
        text: Option<String>,
        /// Replace a voice of this name
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        model: Box<ModelArgs>,
    },
    /// Print the stored voices' names
    List {
        #[command(flatten)]
        folder: Folder,
    },
    /// Remove a voice and all that was computed from it
    Remove {
        name: String,
        #[command(flatten)]
        folder: Folder,
    },
    /// Store voices from GPA or Fish Speech: a .npy file, one voice's folder, or a folder of voices
    Import {
        path: PathBuf,
        /// The name for a single voice
        #[arg(long)]
        name: Option<String>,
        /// The transcript for a single voice
        #[arg(long, alias = "reference-text")]
        text: Option<String>,
        /// The encoding of .lab transcripts that have no byte order mark [default: utf-8]
        #[arg(long, value_name = "LABEL")]
        encoding: Option<Encoding>,
        /// Replace voices of the same names
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        folder: Folder,
    },
}

/// Where the voices are, for the commands that load no model.
#[derive(clap::Args)]
pub struct Folder {
    /// A YAML file of settings, for its server.voices_dir; VOXLET_VOICES_DIR beats it [default: VOXLET_CONFIG]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Folder {
    fn open(self) -> Result<Voices> {
        Ok(Voices::for_config(&read_config(self.config.as_deref())?)?)
    }
}

impl VoicesCommand {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Add { name, audio, text, force, model } => {
                let config = model.config()?;
                let voice =
                    text.into_iter().fold(Voice::from_file(&audio)?, Voice::with_transcript);
                voice.check().with_context(|| audio.display().to_string())?;
                voice.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
                let voice = Voices::for_config(&config)?.add(&name, &voice, force)?;
                tracing::info!("Stored the voice {name:?}");
                if let Some(name) = &model.model {
                    let engine = Engine::load_alone(Task::Speak, name, &config)?;
                    engine
                        .synthesizer()?
                        .begin(&SpeakOptions::new().voice(voice), &Warnings::default())?;
                }
                Ok(())
            }
            Self::List { folder } => {
                folder.open()?.list()?.iter().try_for_each(terminal::print_line)
            }
            Self::Remove { name, folder } => Ok(folder.open()?.remove(&name)?),
            Self::Import { path, name, text, encoding, force, folder } => {
                let (name, text) = (name.as_deref(), text.as_deref());
                let names = (folder.open()?)
                    .import_encoded(&path, name, text, force, encoding.unwrap_or_default())
                    .map_err(with_encoding_flag)?;
                names.iter().try_for_each(terminal::print_line)
            }
        }
    }
}
