//! Reads a batch file, one line at a time. Every line is checked before any is run, so the file is read twice.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs_io::DecodeReaderBytes;
use sandboxrun_api::RunSpec;
use sandboxrun_api::plan::content;
use sandboxrun_client::{Draft, Input, Source};
use serde_json::Value;
use tempfile::SpooledTempFile;

/// Limit: One line of a batch file.
const MAX_LINE_BYTES: u64 = 256 << 20;
/// Limit: A batch that comes from a pipe. Above 4 MiB it is kept in a temporary file.
const MAX_PIPED_BYTES: u64 = 16 << 30;

trait Rereadable: Read + Seek + Send {}
impl<T: Read + Seek + Send> Rereadable for T {}

pub struct BatchFile(Box<dyn Rereadable>);

pub struct Job {
    pub line: usize,
    pub id: Option<Value>,
    pub draft: Draft,
}

impl BatchFile {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        let cannot_read = || format!("cannot read {}", path.display());
        if path == Path::new("-") {
            return Self::spool(io::stdin()).with_context(cannot_read);
        }
        let file = File::open(path).with_context(cannot_read)?;
        if file.metadata()?.is_file() { Ok(Self(Box::new(file))) } else { Self::spool(file).with_context(cannot_read) }
    }

    fn spool(pipe: impl Read) -> Result<Self> {
        let mut copy = SpooledTempFile::new(4 << 20);
        let size = io::copy(&mut pipe.take(MAX_PIPED_BYTES + 1), &mut copy)?;
        ensure!(size <= MAX_PIPED_BYTES, "it is over the limit of 16 GiB for a pipe; save it as a file");
        Ok(Self(Box::new(copy)))
    }

    /// Checks every line, and counts the jobs.
    pub fn check(&mut self, shared: &RunSpec) -> Result<u64> {
        let count = self.jobs(shared)?.try_fold(0, |count, job| job.map(|_| count + 1))?;
        ensure!(count > 0, r#"the batch is empty; put a spec such as {{"code": "print(1)"}} on each line"#);
        Ok(count)
    }

    pub fn jobs(&mut self, shared: &RunSpec) -> Result<impl Iterator<Item = Result<Job>>> {
        self.0.rewind()?;
        let mut reader = BufReader::new(DecodeReaderBytes::new(&mut self.0));
        let lines = std::iter::from_fn(move || read_lines(&mut reader).transpose());
        let lines = lines
            .flat_map(|read| read.map_or_else(|error| vec![Err(error)], |lines| lines.into_iter().map(Ok).collect()));
        Ok((1..).zip(lines).filter_map(move |(line, text)| {
            let parse = |text: Vec<u8>| {
                // Files that were joined keep each one's byte order mark.
                let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text);
                (!text.trim_ascii().is_empty()).then(|| job(line, text, shared)).transpose()
            };
            text.and_then(parse).with_context(|| format!("line {line}")).transpose()
        }))
    }
}

/// Up to the next line feed. JSON has no raw carriage return in a string, so one of those ends a line too.
fn read_lines(reader: &mut impl BufRead) -> Result<Option<Vec<Vec<u8>>>> {
    let mut bytes = Vec::new();
    let size = reader.take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut bytes)?;
    ensure!(size as u64 <= MAX_LINE_BYTES, "it is over the limit of 256 MiB; give large files with --input");
    let text = bytes.strip_suffix(b"\r\n").or(bytes.strip_suffix(b"\n")).unwrap_or(&bytes);
    Ok((size > 0).then(|| text.split(|byte| *byte == b'\r').map(Vec::from).collect()))
}

fn job(line: usize, text: &[u8], shared: &RunSpec) -> Result<Job> {
    let text = str::from_utf8(text).map_err(|_| anyhow!("it is not UTF-8; save the file as UTF-8"))?;
    let value = serde_json::from_str(text)
        .map_err(|error| anyhow!("it is not JSON at column {}; put one whole object on each line", error.column()))?;
    let Value::Object(mut fields) = value else { bail!("it is not an object; put one run's spec on each line") };
    let id = fields.remove("id");
    let mut merged = serde_json::to_value(shared)?;
    merge(&mut merged, fields.into());
    let mut unknown = None;
    let mut note = |path: serde_ignored::Path| unknown = Some(path.to_string());
    let mut spec: RunSpec = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(merged, &mut note))
        .map_err(|error| anyhow!(sandboxrun_client::wrong_field(&error.path().to_string(), error.inner())))?;
    if let Some(field) = unknown {
        bail!("a run has no field {field:?}; `kubectl explain sandboxrun.spec` lists its fields");
    }
    let sources = [spec.code.is_some(), spec.code_base64.is_some(), spec.command.is_some()];
    ensure!(
        sources.into_iter().filter(|given| *given).count() == 1,
        "give exactly one of code, codeBase64 and command"
    );

    // Content is encoded afresh, so that a line need not know what admission takes or what goes to the bucket.
    let take = |text: &mut Option<String>, base64: &mut Option<String>, field| {
        ensure!(text.is_none() || base64.is_none(), "give the text or {field}, not both");
        Ok(content::bytes(text.take().as_deref(), base64.take().as_deref(), field)?)
    };
    let code = take(&mut spec.code, &mut spec.code_base64, "codeBase64")?;
    let stdin = take(&mut spec.stdin, &mut spec.stdin_base64, "stdinBase64")?;
    let mut inputs = Vec::new();
    for mut file in std::mem::take(&mut spec.files) {
        match take(&mut file.text, &mut file.base64, "a file's base64")? {
            Some(_) if file.sha256.is_some() => bail!("give file {:?} its content or a sha256, not both", file.path),
            Some(bytes) => {
                inputs.push(Input {
                    path: file.path,
                    source: Source::Bytes(bytes.into()),
                    executable: file.executable,
                });
            }
            None => spec.files.push(file),
        }
    }
    Ok(Job { line, id, draft: Draft { spec, code, stdin, inputs } })
}

/// Objects merge and lists add up; null leaves what is there, and anything else replaces it.
fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            for (key, value) in over.into_iter().filter(|(_, value)| !value.is_null()) {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(base), Value::Array(over)) => base.extend(over),
        (base, over) => *base = over,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn parse(bytes: Vec<u8>, shared: &RunSpec) -> Result<Vec<Job>> {
        let mut file = BatchFile(Box::new(io::Cursor::new(bytes)));
        file.check(shared)?;
        file.jobs(shared)?.collect()
    }

    #[test]
    fn the_file_is_read_no_further_than_the_jobs_that_are_taken() {
        let mut file = BatchFile::spool("{\"code\": \"x\"}\n".repeat(100_000).as_bytes()).unwrap();
        assert_eq!(file.jobs(&shared()).unwrap().take(8).flatten().count(), 8);
        assert!(file.0.stream_position().unwrap() <= 64 << 10);
    }

    fn shared() -> RunSpec {
        serde_json::from_value(json!({"runtime": "python", "limits": {"cpu": "2", "timeoutSeconds": 5}})).unwrap()
    }

    #[test]
    fn a_line_overrides_the_options_field_by_field() {
        let line = r#"{"id": 7, "code": "x", "args": null, "limits": {"timeoutSeconds": 9}, "files": [{"path": "a", "text": "b"}]}"#;
        let job = parse(format!("\n{line}").into_bytes(), &shared()).unwrap().remove(0);
        assert_eq!((job.line, job.id, job.draft.inputs.len()), (2, Some(json!(7)), 1));
        assert_eq!(json!(job.draft.spec), json!({"runtime": "python", "limits": {"cpu": "2", "timeoutSeconds": 9}}));
    }

    #[test]
    fn a_bad_line_is_named_with_its_fault() {
        for (bad, fault) in [
            (&br#"{"code": "x", "limits": {"timeout": 1}}"#[..], r#"no field "limits.timeout""#),
            (br#"{"code": "x""#, "not JSON at column 12"),
            (br#"[{"code": "x"}]"#, "not an object"),
            (br#"{"id": 1}"#, "exactly one of code"),
            (br#"{"code": "x", "limits": {"memory": "1GB"}}"#, "is not a quantity"),
            (b"{\"code\": \"\xe9\"}", "not UTF-8"),
        ] {
            let error =
                format!("{:#}", parse([br#"{"code": "x"}"#, &b"\n"[..], bad].concat(), &shared()).err().unwrap());
            assert!(error.starts_with("line 2: ") && error.contains(fault), "{error}");
        }
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn every_way_of_saving_gives_the_same_code(
            codes in prop::collection::vec("(?s).{0,9}", 1..4), end in "\n|\r\n|\r|\n \n", mark in "\u{feff}?", wide: bool,
        ) {
            let lines: Vec<_> = codes.iter().map(|code| json!({"code": code}).to_string()).collect();
            let bytes = if wide {
                format!("\u{feff}{}", lines.join(&end)).encode_utf16().flat_map(u16::to_le_bytes).collect()
            } else {
                (mark + &lines.join(&end)).into_bytes()
            };
            let read = parse(bytes, &shared()).unwrap().into_iter().map(|job| String::from_utf8(job.draft.code.unwrap()).unwrap());
            prop_assert_eq!(read.collect::<Vec<_>>(), codes);
        }
    }
}
