//! What a load sends to a pod. The pod is a stand-in whose answers are given beforehand.

use futures::future::BoxFuture;
use sandboxrun_protocol::{Decoder, Facts, Hello, Request, VERSION};
use tokio::io::{AsyncReadExt, DuplexStream};

use super::*;
use crate::kube::Stream;
use crate::sandbox::{LinkError, Transport};

/// A transport that hands out one stream.
struct OneStream(Mutex<Option<Stream>>);

impl Transport for OneStream {
    fn open<'a>(&'a self, _pod: &'a str) -> BoxFuture<'a, Result<Stream, LinkError>> {
        Box::pin(async { self.0.lock().take().ok_or(LinkError::Closed) })
    }
}

struct Pod {
    link: Link,
    received: DuplexStream,
}

impl Pod {
    /// The pod answers each load in turn, with that error or with none.
    async fn answering(errors: &[Option<&str>]) -> Self {
        let hello = Hello { version: VERSION, build: String::new(), has_job: false, facts: Facts::default() };
        let mut answers = Vec::new();
        Frame::Message(Report::Hello(hello)).encode(&mut answers).unwrap();
        for error in errors {
            Frame::Message(Report::Loaded { error: error.map(str::to_owned) }).encode(&mut answers).unwrap();
        }

        let (input, received) = tokio::io::duplex(1 << 16);
        let stream = Stream { input: Box::new(input), output: Box::new(std::io::Cursor::new(answers)) };
        let (link, _) = Link::open(&OneStream(Mutex::new(Some(stream))), "pod").await.unwrap();
        Self { link, received }
    }

    /// Describes each load that was sent: whether it was `all` or the `changes`, and the files in it.
    async fn loads(mut self) -> Vec<String> {
        drop(self.link);
        let mut bytes = Vec::new();
        self.received.read_to_end(&mut bytes).await.unwrap();
        let mut decoder = Decoder::default();
        decoder.feed(&bytes);

        let mut loads = Vec::<Vec<String>>::new();
        while let Some(frame) = decoder.next_frame().unwrap() {
            match frame {
                Frame::Message(Request::Load { from: None }) => loads.push(vec!["all".into()]),
                Frame::Message(Request::Load { from: Some(_) }) => loads.push(vec!["changes".into()]),
                Frame::Message(Request::Change(EntryChange::Put(path, Node { kind: NodeKind::File { .. }, .. }))) => {
                    loads.last_mut().unwrap().push(String::from_utf8(path.0).unwrap());
                }
                _ => {}
            }
        }
        loads.iter().map(|words| words.join(" ")).collect()
    }
}

/// Commits a new file, and gives a read-only run that is bound to the resulting snapshot.
async fn reader_after_writing(cluster: &Cluster, path: &str) -> (Handle, Claim) {
    let mut writer = cluster.create_run(1, false);
    writer.object.metadata.uid = Some(format!("writer-of-{path}"));
    let claim = writer.write(&[path]).await;
    assert_eq!(writer.commit(&claim).await.failure(), None);

    let mut reader = cluster.create_run(2, true);
    let claim = reader.bind().await.unwrap();
    (reader.handle, claim)
}

#[tokio::test]
async fn a_pod_gets_only_what_it_lacks_of_the_claimed_snapshot() {
    let cluster = Cluster::new();
    let mut pod = Pod::answering(&[None, None]).await;

    let (handle, claim) = reader_after_writing(&cluster, "a").await;
    handle.load(&mut pod.link, &claim).await.unwrap();
    let (handle, claim) = reader_after_writing(&cluster, "b").await;
    handle.load(&mut pod.link, &claim).await.unwrap();
    let job = handle.load(&mut pod.link, &claim).await.unwrap().unwrap();

    assert_eq!(job.snapshot, cluster.status()["snapshot"]);
    assert!(!job.save);
    assert_eq!(pod.loads().await, ["all /work/a", "changes /work/b"]);
}

#[tokio::test]
async fn a_load_that_fails_in_the_pod_is_an_error_and_the_next_one_sends_everything() {
    let cluster = Cluster::new();
    let mut pod = Pod::answering(&[None, Some("no space"), None]).await;

    let (handle, claim) = reader_after_writing(&cluster, "a").await;
    handle.load(&mut pod.link, &claim).await.unwrap();
    let (handle, claim) = reader_after_writing(&cluster, "b").await;
    let error = handle.load(&mut pod.link, &claim).await.unwrap_err();
    assert!(matches!(error, LoadError::InPod(why) if why == "no space"));
    handle.load(&mut pod.link, &claim).await.unwrap();

    assert_eq!(pod.loads().await, ["all /work/a", "changes /work/b", "all /work/a /work/b"]);
}
