//! The files that a model gives to a run.

use anyhow::{Context, Result, bail};
use sandboxrun_api::RunSpec;
use sandboxrun_api::plan::content;
use sandboxrun_client::{Input, Source};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::tools::Tools;

/// Give the path and exactly one of the other fields.
#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(inline)]
pub struct FileArgument {
    /// The file's relative path in the working directory.
    path: String,
    /// Its content.
    text: Option<String>,
    /// Its content in base64.
    base64: Option<String>,
    /// A file of the user's, by its path relative to the folder that this server was given. Git must not ignore it.
    host_path: Option<String>,
    /// The run, as an earlier call named it, that returned a file with this same path.
    from_run: Option<String>,
}

impl FileArgument {
    /// A model that must fill in every field gives those that it does not mean as empty text. Empty text stays only if
    /// nothing else says what the file holds.
    fn without_empty_fields(mut self) -> Self {
        let has_other_source = self.host_path.is_some() || self.from_run.is_some();
        if self.base64.as_deref() == Some("") && (has_other_source || self.text.is_some()) {
            self.base64 = None;
        }
        if self.text.as_deref() == Some("") && (has_other_source || self.base64.is_some()) {
            self.text = None;
        }
        self
    }
}

impl Tools {
    /// Adds the files that other runs hold to `spec`, and gives the rest.
    pub(super) async fn inputs(&self, files: Vec<FileArgument>, spec: &mut RunSpec) -> Result<Vec<Input>> {
        let mut inputs = Vec::new();
        for file in files {
            let FileArgument { path, text, base64, host_path, from_run } = file.without_empty_fields();
            let path = path.trim_start_matches("/work/").trim_start_matches("./").to_owned();

            match (text, base64, host_path, from_run) {
                (text, base64, None, None) if text.is_some() != base64.is_some() => {
                    let bytes = content::bytes(text.as_deref(), base64.as_deref(), "base64")?.unwrap_or_default();
                    inputs.push(Input { path, source: Source::Bytes(bytes.into()), executable: false });
                }
                (None, None, Some(host_path), None) => inputs.push(self.host_input(path, &host_path)?),
                (None, None, None, Some(run)) => spec.files.extend(self.client.outputs_of(&run, Some(&path)).await?),
                _ => bail!("give file {path:?} exactly one of text, base64, hostPath and fromRun"),
            }
        }
        Ok(inputs)
    }

    fn host_input(&self, path: String, host_path: &str) -> Result<Input> {
        let root = self.root.as_ref();
        let root = root.context("hostPath needs a server on your machine that was started with --root; use text")?;
        Input::of_file(path, root.read_shared(host_path.trim_start_matches("./"))?)
    }
}
