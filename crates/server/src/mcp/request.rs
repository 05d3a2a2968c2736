//! The arguments of `run_code`. The comments are what the model reads.

use anyhow::{Context, Result, bail};
use sandboxrun_api::plan::content;
use sandboxrun_api::{Amount, Limits, Network, NetworkMode, RunSpec};
use sandboxrun_client::{Draft, Input, Source};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Tools;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RunCode {
    /// The whole script. Print what you want to see.
    code: String,
    /// A name from list_runtimes. Default: python.
    runtime: Option<String>,
    /// Files to place in the working directory.
    #[serde(default)]
    files: Vec<File>,
    /// Arguments for the script.
    #[serde(default)]
    args: Vec<String>,
    /// The script's standard input.
    stdin: Option<String>,
    /// Names of packages that list_runtimes offers for this runtime.
    #[serde(default)]
    packages: Vec<String>,
    /// How long the script may run, up to the maximum in list_runtimes.
    timeout_seconds: Option<u32>,
    /// Memory, such as 2Gi, if the default is too little.
    memory: Option<String>,
    /// The room for files, such as 1Gi, if the default is too little.
    scratch_size: Option<String>,
    /// A network mode from list_runtimes. Default: None.
    network: Option<NetworkMode>,
    /// A JSON Schema. The script must write result.json to meet it, and that value is returned as result.
    result_schema: Option<serde_json::Map<String, serde_json::Value>>,
}

/// Give exactly one of text, base64, hostPath and fromRun.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(inline)]
struct File {
    /// The file's relative path in the working directory.
    path: String,
    /// Its content.
    text: Option<String>,
    /// Its content in base64.
    base64: Option<String>,
    /// A file of the user's, by its path relative to the folder that this server was given.
    host_path: Option<String>,
    /// The run, as an earlier call named it, that returned a file with this same path.
    from_run: Option<String>,
}

impl RunCode {
    pub(super) async fn draft(self, tools: &Tools) -> Result<Draft> {
        let amount =
            |text: Option<String>| text.map(|text| text.parse::<Amount>()).transpose().map_err(anyhow::Error::msg);
        let mut spec = RunSpec {
            runtime: self.runtime.unwrap_or_else(|| "python".to_owned()),
            policy_name: Some(tools.policy.clone()),
            args: self.args,
            packages: self.packages,
            limits: Limits {
                timeout_seconds: self.timeout_seconds,
                memory: amount(self.memory)?,
                scratch_size: amount(self.scratch_size)?,
                ..Limits::default()
            },
            network: Network { mode: self.network.unwrap_or_default(), allow: Vec::new() },
            result_schema: self.result_schema.map(|schema| serde_json::Value::from(schema).to_string()),
            ..RunSpec::default()
        };
        let mut inputs = Vec::new();
        for File { path, text, base64, host_path, from_run } in self.files {
            match (text, base64, host_path, from_run) {
                (text, base64, None, None) if text.is_some() != base64.is_some() => {
                    let bytes = content::bytes(text.as_deref(), base64.as_deref(), "base64")?;
                    inputs.push(Input {
                        path,
                        source: Source::Bytes(bytes.unwrap_or_default().into()),
                        executable: false,
                    });
                }
                (None, None, Some(host_path), None) => {
                    let root =
                        tools.root.as_ref().context("hostPath needs the server to be started with --root; use text")?;
                    inputs.push(Input::of_file(path, root.read(host_path.trim_start_matches("./"))?)?);
                }
                (None, None, None, Some(run)) => spec.files.extend(tools.session.outputs_of(&run, Some(&path)).await?),
                _ => bail!("give file {path:?} exactly one of text, base64, hostPath and fromRun"),
            }
        }
        Ok(Draft { spec, code: Some(self.code.into_bytes()), stdin: self.stdin.map(String::into_bytes), inputs })
    }
}
