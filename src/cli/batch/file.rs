//! Reads a batch file, one line at a time. Every line is checked before any is run, so the file is read twice.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use sandboxrun_api::RunSpec;
use sandboxrun_api::plan::content;
use sandboxrun_client::{Input, RunDraft, Source};
use serde_json::Value;
use tempfile::SpooledTempFile;

/// Limit: One line of a batch file.
const MAX_LINE_BYTES: u64 = 256 << 20;
/// Limit: A batch that comes from a pipe. Above 4 MiB it is kept in a temporary file.
const MAX_PIPED_BYTES: u64 = 16 << 30;

trait Rereadable: Read + Seek + Send {}
impl<T: Read + Seek + Send> Rereadable for T {}

pub struct BatchFile(Box<dyn Rereadable>);

pub struct BatchLine {
    pub number: usize,
    pub id: Option<Value>,
    pub draft: RunDraft,
}

impl BatchFile {
    /// The path `-` means standard input.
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

    /// Checks every line, and counts those that are not blank.
    pub fn check(&mut self, shared: &RunSpec) -> Result<u64> {
        let mut count = 0;
        for line in self.lines(shared)? {
            line?;
            count += 1;
        }

        ensure!(count > 0, r#"the batch is empty; put a spec such as {{"code": "print(1)"}} on each line"#);
        Ok(count)
    }

    /// Returns the lines that are not blank, each with `shared` filling in what it leaves out.
    pub fn lines(&mut self, shared: &RunSpec) -> Result<impl Iterator<Item = Result<BatchLine>>> {
        self.0.rewind()?;
        // UTF-8 passes through, so that an invalid byte is refused and not replaced.
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(&mut self.0);
        let mut reader = BufReader::new(decoded);
        let texts = std::iter::from_fn(move || read_line(&mut reader).transpose());

        let numbered = (1..).zip(texts).filter(|(_, text)| !text.as_ref().is_ok_and(String::is_empty));
        Ok(numbered.map(move |(number, text)| {
            text.and_then(|text| parse_line(number, &text, shared)).with_context(|| format!("line {number}"))
        }))
    }
}

/// Returns the next line without the white space at its end, or `None` at the end of the file.
fn read_line(reader: &mut impl BufRead) -> Result<Option<String>> {
    let mut bytes = Vec::new();
    let size = reader.take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut bytes)?;
    if size == 0 {
        return Ok(None);
    }
    ensure!(size as u64 <= MAX_LINE_BYTES, "it is over the limit of 256 MiB; give large files with --file");

    bytes.truncate(bytes.trim_ascii_end().len());
    let text = String::from_utf8(bytes).map_err(|_| anyhow!("it is not UTF-8; save the file as UTF-8"))?;
    Ok(Some(text))
}

fn parse_line(number: usize, text: &str, shared: &RunSpec) -> Result<BatchLine> {
    let value = serde_json::from_str(text)
        .map_err(|error| anyhow!("it is not JSON at column {}; put one whole object on each line", error.column()))?;
    let Value::Object(mut fields) = value else { bail!("it is not an object; put one run's spec on each line") };
    let id = fields.remove("id");

    let mut merged = serde_json::to_value(shared)?;
    merge(&mut merged, fields.into());

    let draft = into_draft(parse_spec(merged)?)?;
    Ok(BatchLine { number, id, draft })
}

fn parse_spec(value: Value) -> Result<RunSpec> {
    let mut unknown = None;
    let mut note_unknown = |path: serde_ignored::Path| unknown = Some(path.to_string());
    let spec: RunSpec = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(value, &mut note_unknown))
        .map_err(|error| anyhow!(sandboxrun_client::wrong_field(&error.path().to_string(), error.inner())))?;
    if let Some(field) = unknown {
        bail!("a run has no field {field:?}; `kubectl explain sandboxrun.spec` lists its fields");
    }

    let sources = [spec.code.is_some(), spec.code_base64.is_some(), spec.command.is_some()];
    let given = sources.into_iter().filter(|is_given| *is_given).count();
    ensure!(given == 1, "give exactly one of code, codeBase64 and command");
    Ok(spec)
}

/// Moves the content out of the spec, for the client to encode again. A line therefore need not know which text
/// admission accepts, or which files must go to the bucket.
fn into_draft(mut spec: RunSpec) -> Result<RunDraft> {
    let code = take_content(&mut spec.code, &mut spec.code_base64, "codeBase64")?;
    let stdin = take_content(&mut spec.stdin, &mut spec.stdin_base64, "stdinBase64")?;

    let mut inputs = Vec::new();
    for mut file in std::mem::take(&mut spec.files) {
        let Some(bytes) = take_content(&mut file.text, &mut file.base64, "a file's base64")? else {
            spec.files.push(file);
            continue;
        };
        ensure!(file.sha256.is_none(), "give file {:?} its content or a sha256, not both", file.path);
        inputs.push(Input { path: file.path, source: Source::Bytes(bytes.into()), executable: file.executable });
    }

    Ok(RunDraft { spec, code, stdin, inputs })
}

fn take_content(text: &mut Option<String>, base64: &mut Option<String>, field: &str) -> Result<Option<Vec<u8>>> {
    ensure!(text.is_none() || base64.is_none(), "give the text or {field}, not both");
    Ok(content::bytes(text.take().as_deref(), base64.take().as_deref(), field)?)
}

/// Objects are merged and lists are joined. A null keeps the value in `base`, and anything else replaces it.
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

    fn parse(bytes: Vec<u8>, shared: &RunSpec) -> Result<Vec<BatchLine>> {
        let mut file = BatchFile(Box::new(io::Cursor::new(bytes)));
        file.check(shared)?;
        file.lines(shared)?.collect()
    }

    #[test]
    fn the_file_is_read_no_further_than_the_lines_that_are_taken() {
        let mut file = BatchFile::spool("{\"code\": \"x\"}\n".repeat(100_000).as_bytes()).unwrap();
        assert_eq!(file.lines(&shared()).unwrap().take(8).flatten().count(), 8);
        assert!(file.0.stream_position().unwrap() <= 64 << 10);
    }

    fn shared() -> RunSpec {
        serde_json::from_value(json!({"runtime": "python", "limits": {"cpu": "2", "timeoutSeconds": 5}})).unwrap()
    }

    #[test]
    fn a_line_overrides_the_options_field_by_field() {
        let line = r#"{"id": 7, "code": "x", "args": null, "limits": {"timeoutSeconds": 9}, "files": [{"path": "a", "text": "b"}]}"#;
        let line = parse(format!("\n{line}").into_bytes(), &shared()).unwrap().remove(0);

        assert_eq!(line.number, 2);
        assert_eq!(line.id, Some(json!(7)));
        assert_eq!(line.draft.inputs.len(), 1);
        assert_eq!(json!(line.draft.spec), json!({"runtime": "python", "limits": {"cpu": "2", "timeoutSeconds": 9}}));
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
            (b"{\"code\": \"x\"}\r{\"code\": \"y\"}", "one whole object on each line"),
        ] {
            let error =
                format!("{:#}", parse([br#"{"code": "x"}"#, &b"\n"[..], bad].concat(), &shared()).err().unwrap());
            assert!(error.starts_with("line 2: ") && error.contains(fault), "{error}");
        }
    }

    #[test]
    fn an_invalid_byte_is_refused_after_a_byte_order_mark_too() {
        let error = parse(b"\xef\xbb\xbf{\"code\": \"\xe9\"}".to_vec(), &shared()).err().unwrap();
        assert!(format!("{error:#}").contains("not UTF-8"), "{error:#}");
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn every_way_of_saving_gives_the_same_code(
            codes in prop::collection::vec("(?s).{0,9}", 1..4), end in "\n|\r\n|\n \n", mark in "\u{feff}?", wide: bool,
        ) {
            let lines: Vec<_> = codes.iter().map(|code| json!({"code": code}).to_string()).collect();
            let bytes = if wide {
                format!("\u{feff}{}", lines.join(&end)).encode_utf16().flat_map(u16::to_le_bytes).collect()
            } else {
                (mark + &lines.join(&end)).into_bytes()
            };
            let read = parse(bytes, &shared()).unwrap().into_iter().map(|line| String::from_utf8(line.draft.code.unwrap()).unwrap());
            prop_assert_eq!(read.collect::<Vec<_>>(), codes);
        }
    }
}
