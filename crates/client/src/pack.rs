//! Turns a draft into a spec, and chooses text, base64 or the bucket for each piece of content.

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures::TryStreamExt;
use sandboxrun_api::text::{fits_spec, stored_json_len, stored_len};
use sandboxrun_api::{FromRun, InputFile, MAX_FILES, MAX_SPEC_BYTES, RunSpec};

use crate::client::Client;
use crate::draft::{Input, RunDraft};

/// This much of the spec is kept free for the requester and the policy's name, which are added last.
const RESERVED_BYTES: usize = 1024;
const MAX_SPEC_KIB: usize = MAX_SPEC_BYTES >> 10;

impl Client {
    /// Encodes the draft. Files go in the spec, smallest first, while they fit; the others go to the policy's bucket.
    pub async fn pack(&self, draft: RunDraft) -> Result<RunSpec> {
        let (mut spec, too_large) = inline(draft).await?;

        for (index, input) in too_large.into_iter().rev() {
            let sha256 = self.backend.upload(spec.policy(), &input.source).await.with_context(|| {
                format!(
                    "{:?} has {} bytes, and a run's code and inputs may take {MAX_SPEC_KIB} KiB together (about {} KiB \
                     of binary data)",
                    input.path,
                    input.source.size(),
                    MAX_SPEC_KIB * 3 / 4,
                )
            })?;
            spec.files[index].sha256 = Some(sha256);
        }
        Ok(spec)
    }

    /// Gives inputs that pass on the output `path` of a finished run, or all of its outputs.
    pub async fn outputs_of(&self, name: &str, path: Option<&str>) -> Result<Vec<InputFile>> {
        let status = self.get(name).await?.status.filter(|status| status.phase.is_finished());
        let status = status.with_context(|| format!("run {name:?} has not finished; wait for it first"))?;

        let mut inputs = Vec::new();
        for file in status.files {
            if file.skipped.is_none() && path.is_none_or(|path| path == file.path) {
                let from_run = Some(FromRun { name: name.to_owned(), path: None });
                inputs.push(InputFile { path: file.path, sha256: file.sha256, from_run, ..InputFile::default() });
            }
        }

        let which = path.map(|path| format!(" {path:?}")).unwrap_or_default();
        ensure!(!inputs.is_empty(), "run {name:?} returned no file{which}; its status.files lists what it did");
        Ok(inputs)
    }
}

/// Gives the spec with all that fits in it, and each input that does not, with its index in `spec.files`.
async fn inline(RunDraft { mut spec, code, stdin, inputs }: RunDraft) -> Result<(RunSpec, Vec<(usize, Input)>)> {
    if let Some(code) = code {
        (spec.code, spec.code_base64) = encode(code);
    }
    if let Some(stdin) = stdin {
        (spec.stdin, spec.stdin_base64) = encode(stdin);
    }

    let mut inputs: Vec<_> = (spec.files.len()..).zip(inputs).collect();
    // Each file starts with a placeholder for its hash, so that the room for one is counted.
    spec.files.extend(inputs.iter().map(|(_, input)| InputFile {
        path: input.path.clone(),
        sha256: Some("0".repeat(64)),
        executable: input.executable,
        ..InputFile::default()
    }));
    ensure!(
        spec.files.len() <= MAX_FILES,
        "a run takes at most {MAX_FILES} files; send an archive and unpack it in the code"
    );

    let taken = stored_json_len(&serde_json::to_value(&spec)?) + RESERVED_BYTES;
    let mut room = MAX_SPEC_BYTES.checked_sub(taken).with_context(|| {
        format!(
            "the code, stdin and arguments take over the {MAX_SPEC_KIB} KiB that a run may hold; pass data as a file"
        )
    })?;

    inputs.sort_by_key(|(_, input)| input.source.size());
    let mut too_large = Vec::new();
    for (index, input) in inputs {
        match inline_file(&input, &mut spec.files[index], room).await? {
            Some(size) => room -= size,
            None => too_large.push((index, input)),
        }
    }
    Ok((spec, too_large))
}

/// Puts the input's content in `file` if it fits in `room`, and then gives the room that it takes.
async fn inline_file(input: &Input, file: &mut InputFile, room: usize) -> Result<Option<usize>> {
    if input.source.size() > room as u64 {
        return Ok(None);
    }

    let chunks: Vec<Bytes> =
        input.source.read().try_collect().await.map_err(|why| anyhow!("{:?}: {why}", input.path))?;
    let (text, base64) = encode(chunks.concat());
    let size = stored_len(text.as_deref().or(base64.as_deref()).unwrap_or_default());
    if size > room {
        return Ok(None);
    }

    file.text = text;
    file.base64 = base64;
    file.sha256 = None;
    Ok(Some(size))
}

/// Gives either text or base64. It prefers text, which a person can read in the object, unless admission would refuse
/// that or base64 is much smaller.
fn encode(bytes: Vec<u8>) -> (Option<String>, Option<String>) {
    let as_base64 = bytes.len().div_ceil(3) * 4;
    match String::from_utf8(bytes) {
        Ok(text) if fits_spec(&text) && stored_len(&text) <= as_base64.max(4096) => (Some(text), None),
        Ok(text) => (None, Some(BASE64_STANDARD.encode(text))),
        Err(binary) => (None, Some(BASE64_STANDARD.encode(binary.as_bytes()))),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::draft::Source;

    fn input(path: &str, byte: u8, size: usize) -> Input {
        Input { path: path.to_owned(), source: Source::Bytes(vec![byte; size].into()), executable: false }
    }

    #[tokio::test]
    async fn small_files_stay_in_the_spec_and_the_rest_is_left_for_the_bucket() {
        let inputs = vec![input("large", b'a', 400_000), input("markup", b'<', 150_000), input("text", b'a', 9)];
        let (spec, left) = inline(RunDraft { inputs, ..RunDraft::default() }).await.unwrap();
        assert_eq!(left.iter().map(|(index, _)| *index).collect::<Vec<_>>(), [0]);
        assert_eq!(spec.files[1].base64.as_ref().unwrap().len(), 200_000);
        assert_eq!(spec.files[2].text.as_deref(), Some("aaaaaaaaa"));
        assert_eq!(spec.files[2].sha256, None);
    }

    #[tokio::test]
    async fn code_that_cannot_fit_is_refused_with_the_limit() {
        let draft = RunDraft { code: Some(vec![b'#'; MAX_SPEC_BYTES]), ..RunDraft::default() };
        assert!(inline(draft).await.err().unwrap().to_string().contains("512 KiB"));
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn any_bytes_come_back_from_what_admission_accepts(
            bytes in prop_oneof![any::<Vec<u8>>(), "(?s).*".prop_map(String::into_bytes)],
        ) {
            let decoded = match encode(bytes.clone()) {
                (Some(text), None) if fits_spec(&text) => text.into_bytes(),
                (None, Some(encoded)) => BASE64_STANDARD.decode(encoded).unwrap(),
                other => panic!("{other:?}"),
            };
            prop_assert_eq!(decoded, bytes);
        }
    }
}
