//! Turns bytes and files into a spec, choosing text, base64 or the bucket for each.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use sandboxrun_api::text::{fits_spec, stored_json_len, stored_len};
use sandboxrun_api::{FromRun, InputFile, MAX_FILES, MAX_SPEC_BYTES, RunSpec};
use sandboxrun_storage::Content;

use super::Client;

/// Kept free for the requester and the policy's name, which are added last.
const RESERVED: usize = 1024;

/// A run before its content is encoded.
#[derive(Clone, Default)]
pub struct Draft {
    pub spec: RunSpec,
    pub code: Option<Vec<u8>>,
    pub stdin: Option<Vec<u8>>,
    pub inputs: Vec<Input>,
}

#[derive(Clone)]
pub struct Input {
    /// Relative to /work.
    pub path: String,
    pub source: Source,
    pub executable: bool,
}

#[derive(Clone)]
pub enum Source {
    Bytes(Bytes),
    /// An open file and its size, so that what was checked is what is read.
    File(Arc<File>, u64),
}

impl Source {
    pub fn size(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::File(_, size) => *size,
        }
    }

    pub fn read(&self) -> Content<anyhow::Error> {
        let (file, size) = match self {
            Self::Bytes(bytes) => return stream::iter([Ok(bytes.clone())]).boxed(),
            Self::File(file, size) => (file.clone(), *size),
        };
        let chunk = move |offset: u64| {
            let mut chunk = vec![0; usize::try_from(size - offset).unwrap_or(usize::MAX).min(1 << 20)];
            file.read_exact_at(&mut chunk, offset).map_err(|error| anyhow!("it could not be read in full: {error}"))?;
            Ok(chunk.into())
        };
        stream::iter((0..size).step_by(1 << 20)).map(chunk).boxed()
    }
}

impl Client {
    /// Encodes the draft. Files go in the spec, smallest first, while they fit; the others go to the policy's bucket.
    pub async fn pack(&self, draft: Draft) -> Result<RunSpec> {
        let (mut spec, left) = inline(draft).await?;
        for (index, input) in left.into_iter().rev() {
            let sha256 = self.backend.upload(spec.policy(), &input.source).await.with_context(|| {
                format!(
                    "{:?} has {} bytes, and a run's code and inputs may take {} KiB together (about {} KiB of binary data)",
                    input.path,
                    input.source.size(),
                    MAX_SPEC_BYTES >> 10,
                    (MAX_SPEC_BYTES >> 10) * 3 / 4,
                )
            })?;
            spec.files[index].sha256 = Some(sha256);
        }
        Ok(spec)
    }

    /// Inputs that pass on the output `path` of a finished run, or all of its outputs.
    pub async fn outputs_of(&self, name: &str, path: Option<&str>) -> Result<Vec<InputFile>> {
        let status = self.get(name).await?.status.filter(|status| status.phase.is_finished());
        let files = status.with_context(|| format!("run {name:?} has not finished; wait for it first"))?.files;
        let wanted =
            files.into_iter().filter(|file| file.skipped.is_none() && path.is_none_or(|path| path == file.path));
        let from_run = Some(FromRun { name: name.to_owned(), path: None });
        let inputs: Vec<_> = wanted
            .map(|file| InputFile {
                path: file.path,
                sha256: file.sha256,
                from_run: from_run.clone(),
                ..InputFile::default()
            })
            .collect();
        let which = path.map(|path| format!(" {path:?}")).unwrap_or_default();
        ensure!(!inputs.is_empty(), "run {name:?} returned no file{which}; its status.files lists what it did");
        Ok(inputs)
    }
}

/// The spec with all that fits in it, and each input that does not, by its index in `spec.files`.
async fn inline(Draft { mut spec, code, stdin, inputs }: Draft) -> Result<(RunSpec, Vec<(usize, Input)>)> {
    if let Some(code) = code {
        (spec.code, spec.code_base64) = encode(code);
    }
    if let Some(stdin) = stdin {
        (spec.stdin, spec.stdin_base64) = encode(stdin);
    }
    let mut inputs: Vec<_> = (spec.files.len()..).zip(inputs).collect();
    // Each starts as a hash, so that the room for one is counted.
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
    let taken = stored_json_len(&serde_json::to_value(&spec)?) + RESERVED;
    let mut room = MAX_SPEC_BYTES.checked_sub(taken).with_context(|| {
        format!(
            "the code, stdin and arguments take over the {} KiB that a run may hold; pass data as a file",
            MAX_SPEC_BYTES >> 10
        )
    })?;
    inputs.sort_by_key(|(_, input)| input.source.size());
    let mut left = Vec::new();
    for (index, input) in inputs {
        if input.source.size() <= room as u64 {
            let chunks: Vec<Bytes> =
                input.source.read().try_collect().await.map_err(|why| anyhow!("{:?}: {why}", input.path))?;
            let (text, base64) = encode(chunks.concat());
            if let Some(rest) = room.checked_sub(text.iter().chain(&base64).map(|text| stored_len(text)).sum()) {
                let file = &mut spec.files[index];
                (file.text, file.base64, file.sha256, room) = (text, base64, None, rest);
                continue;
            }
        }
        left.push((index, input));
    }
    Ok((spec, left))
}

/// Text, which a person can read in the object, unless admission would refuse it or base64 saves real room.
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

    fn input(path: &str, byte: u8, size: usize) -> Input {
        Input { path: path.to_owned(), source: Source::Bytes(vec![byte; size].into()), executable: false }
    }

    #[tokio::test]
    async fn small_files_stay_in_the_spec_and_the_rest_is_left_for_the_bucket() {
        let inputs = vec![input("large", b'a', 400_000), input("markup", b'<', 150_000), input("text", b'a', 9)];
        let (spec, left) = inline(Draft { inputs, ..Draft::default() }).await.unwrap();
        assert_eq!(left.iter().map(|(index, _)| *index).collect::<Vec<_>>(), [0]);
        assert_eq!(spec.files[1].base64.as_ref().unwrap().len(), 200_000);
        assert_eq!((spec.files[2].text.as_deref(), &spec.files[2].sha256), (Some("aaaaaaaaa"), &None));
    }

    #[tokio::test]
    async fn code_that_cannot_fit_is_refused_with_the_limit() {
        let draft = Draft { code: Some(vec![b'#'; MAX_SPEC_BYTES]), ..Draft::default() };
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
