//! The tools' arguments. The comments are what the model reads.

use anyhow::{Context, Result, anyhow, bail};
use sandboxrun_api::plan::content;
use sandboxrun_api::{Limits, Network, NetworkMode, Quantity, RunSpec};
use sandboxrun_client::{Draft, Input, Source};
use schemars::JsonSchema;
use serde::Deserialize;

use super::tools::Tools;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NamedRun {
    /// The run's name, as run_code gave it.
    pub run: String,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RunCode {
    /// The whole script. Python runs as a notebook cell, so its last expression's value is shown too.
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
    #[serde(default)]
    #[schemars(schema_with = "network_mode")]
    network: Option<NetworkMode>,
    /// A JSON Schema. The script must write result.json to meet it, and that value is returned as result.
    result_schema: Option<serde_json::Map<String, serde_json::Value>>,
    /// False runs Python as a plain script.
    notebook: Option<bool>,
}

/// Give the path and exactly one of the other fields.
#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(inline)]
pub struct File {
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

impl RunCode {
    pub(super) async fn draft(self, tools: &Tools) -> Result<Draft> {
        let (language, code) = unfenced(&self.code).unwrap_or(("", &self.code));
        let by_language = match &*language.to_ascii_lowercase() {
            "bash" | "sh" | "shell" => "bash",
            "javascript" | "js" | "node" => "node",
            "c" => "c",
            _ => "python",
        };
        let mut spec = RunSpec {
            runtime: self.runtime.unwrap_or_else(|| by_language.to_owned()),
            policy_name: Some(tools.policy.clone()),
            args: self.args,
            packages: self.packages,
            limits: limits(self.timeout_seconds, self.memory, self.scratch_size)?,
            network: Network { mode: self.network.unwrap_or_default(), allow: Vec::new() },
            result_schema: self.result_schema.map(|schema| serde_json::Value::from(schema).to_string()),
            ..RunSpec::default()
        };
        spec.notebook = match self.notebook {
            Some(asked) => asked,
            None => may_be_a_cell(code) && tools.is_python(&spec.runtime).await,
        };
        let inputs = tools.inputs(self.files, &mut spec).await?;
        Ok(Draft { spec, code: Some(code.into()), stdin: self.stdin.map(String::into_bytes), inputs })
    }
}

pub fn limits(timeout_seconds: Option<u32>, memory: Option<String>, scratch_size: Option<String>) -> Result<Limits> {
    let amount = |field: &str, text: Option<String>| {
        text.map(|text| text.parse::<Quantity>())
            .transpose()
            .map_err(|why| anyhow!("the field {field:?} is wrong: {why}"))
    };
    let (memory, scratch_size) = (amount("memory", memory)?, amount("scratchSize", scratch_size)?);
    Ok(Limits { timeout_seconds, memory, scratch_size, ..Limits::default() })
}

/// A script that tests whether `display` exists would take another branch as a cell.
fn may_be_a_cell(code: &str) -> bool {
    !(code.contains("display")
        && ["NameError", "ImportError", "ModuleNotFoundError"].iter().any(|error| code.contains(error)))
}

impl Tools {
    /// Adds the files that other runs hold to `spec`, and gives the rest.
    pub(super) async fn inputs(&self, files: Vec<File>, spec: &mut RunSpec) -> Result<Vec<Input>> {
        let mut inputs = Vec::new();
        for File { path, text, base64, host_path, from_run } in files {
            // A model that must fill in every field gives the others as empty text.
            let is_given = |content: &String| !content.is_empty() || (host_path.is_none() && from_run.is_none());
            let base64 = base64.filter(|base64| is_given(base64) && (!base64.is_empty() || text.is_none()));
            let text = text.filter(|text| is_given(text) && (!text.is_empty() || base64.is_none()));
            let path = path.trim_start_matches("/work/").trim_start_matches("./").to_owned();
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
                    let root = self
                        .root
                        .as_ref()
                        .context("hostPath needs a server on your machine that was started with --root; use text")?;
                    inputs.push(Input::of_file(path, root.read_shared(host_path.trim_start_matches("./"))?)?);
                }
                (None, None, None, Some(run)) => spec.files.extend(self.session.outputs_of(&run, Some(&path)).await?),
                _ => bail!("give file {path:?} exactly one of text, base64, hostPath and fromRun"),
            }
        }
        Ok(inputs)
    }
}

pub fn network_mode(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "string", "enum": [NetworkMode::None, NetworkMode::Loopback, NetworkMode::Proxy]})
}

/// The language and the code of text that is one Markdown code block and nothing else.
pub fn unfenced(text: &str) -> Option<(&str, &str)> {
    let (first, rest) = text.trim().split_once('\n')?;
    let language = first.trim_start_matches('`');
    let fence = Some(&first[..first.len() - language.len()]).filter(|fence| fence.len() >= 3)?;
    let code = rest.strip_suffix(fence)?;
    code.lines().all(|line| line.trim_end() != fence).then_some((language.trim(), code))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_a_fence_around_all_of_the_text_is_taken_off() {
        assert_eq!(unfenced("\n````py\r\na\n```\nb\r\n````\r\n"), Some(("py", "a\n```\nb\r\n")));
        for other in ["print(1)", "`date`\n`date`", "Run:\n```\n1\n```", "```\n1\n```\nand\n```\n2\n```"] {
            assert_eq!(unfenced(other), None, "{other}");
        }
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn fenced_code_comes_out_as_it_went_in(code in "([^`]*\n)?") {
            let fenced = format!("```python\n{code}```");
            prop_assert_eq!(unfenced(&fenced), Some(("python", &*code)));
        }
    }
}
