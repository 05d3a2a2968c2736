//! The frame parser reads bytes that the code may have forged.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sandboxrun_protocol::{Decoder, Frame, FrameError, MAX_FRAME, OutputFile, Report, Stream};

fn frame() -> impl Strategy<Value = Frame<Report>> {
    let bytes = || vec(any::<u8>(), 0..80);
    let stream = prop_oneof![Just(Stream::Stdout), Just(Stream::Stderr)];
    let file =
        any::<(String, u64)>().prop_map(|(path, size)| OutputFile { path, size, skipped: None, preview_of: None });
    prop_oneof![
        Just(Frame::Message(Report::Heartbeat)),
        file.prop_map(|file| Frame::Message(Report::File(file))),
        bytes().prop_map(Frame::Data),
        (stream, any::<u64>(), bytes()).prop_map(|(stream, offset, bytes)| Frame::Output { stream, offset, bytes }),
    ]
}

fn encode(frames: &[Frame<Report>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for frame in frames {
        frame.encode(&mut bytes).expect("a small frame");
    }
    bytes
}

fn decode(bytes: &[u8], piece: usize) -> (Vec<Frame<Report>>, Option<FrameError>) {
    let mut decoder = Decoder::default();
    let mut frames = Vec::new();
    for piece in bytes.chunks(piece) {
        decoder.feed(piece);
        frames.extend(std::iter::from_fn(|| decoder.next_frame().ok().flatten()));
    }
    (frames, decoder.next_frame::<Report>().err())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn frames_survive_however_the_stream_is_cut(frames in vec(frame(), 0..8), piece in 1..200_usize) {
        prop_assert_eq!(decode(&encode(&frames), piece), (frames, None));
    }

    #[test]
    fn a_stream_that_ends_early_gives_only_whole_frames(frames in vec(frame(), 1..8), cut: prop::sample::Index) {
        let bytes = encode(&frames);
        let (decoded, error) = decode(&bytes[..cut.index(bytes.len())], 7);
        prop_assert!(error.is_none() && decoded.len() < frames.len() && frames.starts_with(&decoded));
    }

    #[test]
    fn a_damaged_stream_reads_the_same_in_any_pieces(
        frames in vec(frame(), 1..8),
        damage in vec(any::<(prop::sample::Index, u8)>(), 1..4),
        piece in 1..50_usize,
    ) {
        let mut bytes = encode(&frames);
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        prop_assert_eq!(decode(&bytes, piece), decode(&bytes, usize::MAX));
    }
}

#[test]
fn an_oversized_frame_is_refused_from_its_header_alone() {
    assert_eq!(decode(b"\xff\xff\xff\xffD", 5).1, Some(FrameError::TooLong(0xffff_ffff)));
    let largest = [Frame::Data(vec![0; MAX_FRAME])];
    assert_eq!(decode(&encode(&largest), 1 << 16).0, largest);
    let too_long = Frame::<Report>::Data(vec![0; MAX_FRAME + 1]);
    assert_eq!(too_long.encode(&mut Vec::new()), Err(FrameError::TooLong(MAX_FRAME + 1)));
}

#[test]
fn nothing_is_read_past_a_bad_frame() {
    let nested = [&100_000_u32.to_be_bytes()[..], b"M", &vec![b'['; 100_000]].concat();
    let cases = [
        (&b"\0\0\0\0?"[..], FrameError::UnknownKind(b'?')),
        (b"\0\0\0\x031abc", FrameError::Malformed),
        (b"\0\0\0\x07M\"Start\"", FrameError::Malformed),
        (&nested, FrameError::Malformed),
    ];
    for (bad, error) in cases {
        let bytes = [bad, &encode(&[Frame::Message(Report::Heartbeat)])].concat();
        assert_eq!(decode(&bytes, 1000), (vec![], Some(error)));
    }
}

#[test]
fn the_hello_of_an_earlier_release_is_read_and_names_no_build() {
    let facts = r#"{"boot_id":"b","seccomp":true,"queries_dns":true,"lists_packages":true,"has_workspaces":true}"#;
    let released = format!(r#"{{"Hello":{{"version":1,"has_job":true,"facts":{facts}}}}}"#);

    let Ok(Report::Hello(hello)) = serde_json::from_str(&released) else { panic!("the hello is not read") };

    assert_eq!(hello.version, sandboxrun_protocol::VERSION);
    assert!(hello.has_job && hello.facts.seccomp);
    assert_eq!(hello.build, "");
}
